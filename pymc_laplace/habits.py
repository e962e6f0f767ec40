"""The arguments that users bring from `pm.sample` and from Bambi's `fit`."""

import difflib
from collections.abc import Collection, Mapping
from typing import Any

from pymc_laplace.options import check_nuts_kwargs

_FOR_NUTS = ("target_accept", "tune", "cores", "blas_cores", "nuts", "nuts_sampler", "init", "max_treedepth")
_EQUIVALENTS = {
    "step": 'A fit chooses its own method. `method="nuts"` samples with NUTS.',
    "return_inferencedata": "A fit always returns a DataTree.",
    "inference_method": "Use `method`.",
    "omit_offsets": "Name the offsets in `var_names`.",
    "include_response_params": "Name those parameters in `var_names`, or call Bambi's `predict`.",
    "compute_convergence_checks": "A fit always checks itself, and `report` gives the verdict.",
    "discard_tuned_samples": "A result has no warm-up draws.",
    "quiet": "Use `progressbar=False`.",
    "log_prior": "Call `pm.stats.compute_log_prior` on the result.",
    "include_transformed": "A result holds the variables on your own scale. `laplace` has the unconstrained mode.",
    "coords": "Give the coords to `pm.Model`.",
    "dims": "Give the dims to the model's variables.",
}


def translated(
    habits: Mapping[str, Any], nuts_kwargs: Mapping[str, Any] | None, log_likelihood: bool, own: Collection[str]
) -> tuple[dict[str, Any], bool]:
    """`nuts_kwargs` and `log_likelihood`, with the habits folded in. `own` are the call's named arguments."""
    habits, nuts_kwargs = dict(habits), {} if nuts_kwargs is None else nuts_kwargs
    check_nuts_kwargs(nuts_kwargs, ())
    if not isinstance(extras := habits.pop("idata_kwargs", None) or {}, Mapping):
        raise TypeError(f"`idata_kwargs` must be a dict, not {extras!r}.")
    if habits.get("return_inferencedata"):
        del habits["return_inferencedata"]
    for name in extras.keys() - {"log_likelihood"}:
        raise TypeError(
            f"`idata_kwargs` takes only `log_likelihood`, not `{name}`. {_EQUIVALENTS.get(name, '')}".strip()
        )
    for name in habits:
        if name in nuts_kwargs:
            raise TypeError(f"`{name}` is given twice, by itself and in `nuts_kwargs`.")
        if name not in _FOR_NUTS:
            raise TypeError(f"A fit has no argument `{name}`. {_hint(name, own)}")
    return {**nuts_kwargs, **habits}, log_likelihood or bool(extras.get("log_likelihood"))


def _hint(name: str, own: Collection[str]) -> str:
    if name in _EQUIVALENTS:
        return _EQUIVALENTS[name]
    close = difflib.get_close_matches(name, [*own, *_FOR_NUTS], n=1)
    return f"Did you mean `{close[0]}`?" if close else "Other arguments of `pm.sample` go in `nuts_kwargs`."
