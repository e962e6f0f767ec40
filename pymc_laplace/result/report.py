"""What was done and whether to trust it, in plain words, from the result alone."""

import math
import os
import re
import textwrap
from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr

from pymc_laplace.errors import quoted
from pymc_laplace.result.fingerprint import laplace_group, stored_fingerprint

_METHODS = {
    "gaussian": "a Gaussian at the posterior's mode",
    "corrected": "an approximation around the mode, corrected to fit the exact posterior",
    "nested": "the latent variables were integrated out, and the hyperparameters integrated over",
    "refined": "many short Markov chains on the exact posterior, started from an approximation",
    "enumerated": "each configuration of the discrete values was fitted and weighed",
    "nuts": "PyMC's own sampler",
}
_LABEL_WIDTH, _WIDTH = 16, 100
_SENTENCE_END = re.compile(r"(?<=\.) (?=[A-Z])")


class Printed(str):
    """Text that has been printed already, and that a prompt or a notebook should not show again."""

    def __repr__(self) -> str:
        return ""

    def _ipython_display_(self) -> None:
        pass


def report(idata: xr.DataTree | str | os.PathLike) -> str:
    """Print how a result was made, and whether to trust it.

    Parameters
    ----------
    idata : xarray.DataTree or path
        A result of :func:`fit_laplace`, or the file that one was saved to.

    Returns
    -------
    str
        The text that was printed.
    """
    if isinstance(idata, str | os.PathLike):
        with xr.open_datatree(idata) as saved:
            return report(saved)
    laplace = laplace_group(idata)
    attrs, method = laplace.attrs, laplace.attrs["method"]
    tried, notes = attrs.get("tried", "").splitlines(), _SENTENCE_END.split(attrs.get("note", ""))
    modes = [note for note in notes if note.startswith("Found ")]
    # Why NUTS ran, and the advice on it, stand among what was tried.
    others = [] if tried and method == "nuts" else [note for note in notes if note and note not in modes]
    parts = {
        "Method": [f"{method}: {_METHODS[method]}."],
        "Verdict": [_verdict(attrs)],
        "Accuracy": _accuracy(laplace),
        "Evidence": [f"{_evidence(laplace).capitalize()}. {attrs.get('evidence_note', '')}".strip()],
        "Integrated out": [f"{quoted(attrs['latent'].split(', '))}."] if "latent" in attrs else [],
        "Modes": modes or ["One was found."] * ("laplace_mode" in idata.children),
        "Notes": others,
        "Tried before" if attrs["passed"] else "Tried": tried,
    }
    text = "\n".join([_title(idata), *(line for part in parts.items() for line in _lines(*part))])
    print(text)
    return Printed(text)


def _lines(heading: str, sentences: list[str]) -> Iterator[str]:
    for place, sentence in enumerate(sentences):
        label, indent = ("" if place else heading).ljust(_LABEL_WIDTH), " " * _LABEL_WIDTH
        yield from textwrap.wrap(
            sentence, _WIDTH, initial_indent=label, subsequent_indent=indent, break_on_hyphens=False
        )


def headline(idata: xr.DataTree) -> str:
    laplace = laplace_group(idata)
    verdict = "check passed" if laplace.attrs["passed"] else "CHECK FAILED"
    seconds = idata["posterior"].attrs["sampling_time"]
    return f"fit_laplace: method {laplace.attrs['method']!r}, {verdict}, {_evidence(laplace)}, {seconds:.2f} s"


def _title(idata: xr.DataTree) -> str:
    size = sum(math.prod(shape) for shape in stored_fingerprint(idata)["variables"].values())
    title = f"A fit of {size:,} parameter{'s' * (size != 1)}"
    if "rows" in (attrs := idata["laplace"].attrs):
        title += f" to {attrs['rows']:,} sharded rows"
    if "posterior" not in idata.children:
        return title
    posterior = idata["posterior"]
    count = math.prod(posterior.sizes.get(dim, 1) for dim in ("chain", "draw"))
    seconds = posterior.attrs.get("sampling_time")
    return title + f", with {count:,} draws" * (count > 1) + (f", in {seconds:.2f} s" if seconds else "")


def _verdict(attrs: dict[Any, Any]) -> str:
    if not attrs["passed"]:
        return f"FAILED: {attrs['failure']}. Treat the draws as rough."
    if attrs["method"] == "nuts":
        return "Passed: no divergences, and R-hat and the effective sample size are in order."
    return "Passed: means are within 0.1 posterior sds, and sds within 10%."


def _accuracy(laplace: xr.Dataset) -> list[str]:
    mean, scale, ess = (float(laplace[name]) for name in ("mean_error", "scale_error", "ess"))
    sentences = []
    if np.isfinite([mean, scale]).all():
        sentences.append(f"The largest estimated errors are {mean:.3f} sd in a mean, and {scale:.1%} in an sd.")
    if "least_accurate" in laplace.attrs:
        sentences.append(f"The least accurate variable is `{laplace.attrs['least_accurate']}`.")
    return sentences + [f"The draws are worth {ess:,.0f} independent ones."] * bool(np.isfinite(ess))


def _evidence(laplace: xr.Dataset) -> str:
    value, se = float(laplace["log_evidence"]), float(laplace["log_evidence_se"])
    if not np.isfinite(value):
        return "no log evidence"
    return f"log evidence {value:.2f}" + f" ± {max(se, 0.01):.2f}" * bool(np.isfinite(se) and se > 0)
