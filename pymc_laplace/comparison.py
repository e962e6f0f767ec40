"""Models ranked by their evidence."""

import warnings
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from pymc_laplace.errors import LaplaceWarning, quoted
from pymc_laplace.result.fingerprint import laplace_group
from pymc_laplace.result.observations import difference
from pymc_laplace.support.arrays import Array

_STORED = ("log_evidence", "log_evidence_se", "log_occam_factor", "bic", "aic")


class Comparison(pd.DataFrame):
    """A DataFrame that is shown without its empty columns."""

    def __repr__(self) -> str:
        return repr(pd.DataFrame(self).dropna(axis="columns", how="all"))

    def _repr_html_(self) -> str | None:
        return pd.DataFrame(self).dropna(axis="columns", how="all")._repr_html_()

    @property
    def _constructor(self) -> type[pd.DataFrame]:
        return Comparison


def compare(
    results: Mapping[str, xr.DataTree], prior_probabilities: Mapping[str, float] | Sequence[float] | None = None
) -> pd.DataFrame:
    """Rank models of the same observations by their evidence.

    Parameters
    ----------
    results : dict of str to xarray.DataTree
        Results of :func:`fit_laplace`, by name.
    prior_probabilities : dict of str to float, or list of float, optional
        The models' prior weights, by name or in the order of `results`. They need not sum to 1. Equal by default.

    Returns
    -------
    pandas.DataFrame
        One row for each model, highest evidence first: ``log_evidence``, ``log_evidence_se``, ``log_bayes_factor``
        against the first row, the posterior ``probability`` of the model, ``log_occam_factor``, ``bic`` and ``aic``.
        The last three are NaN for a result without a joint mode, and a column that is wholly NaN is not printed.
        ``attrs["log_likelihood"]`` holds each model's
        log likelihood at its mode, for :func:`plot_compare`.

    Raises
    ------
    ValueError
        If the observations are not shown to be the same, or an evidence is undefined.

    Warns
    -----
    LaplaceWarning
        If a result failed its accuracy check.

    References
    ----------
    Bishop (2006), Pattern Recognition and Machine Learning, sections 3.4 and 4.4.1.
    """
    if not isinstance(results, Mapping) or isinstance(results, xr.DataTree):
        raise TypeError(f"`results` must be a dict from names to results, not {type(results).__name__}.")
    if not results:
        raise ValueError("`results` is empty. Pass a dict from names to results of `fit_laplace`.")
    groups = {name: laplace_group(idata, f"results[{name!r}]") for name, idata in results.items()}
    weights = _prior_weights(prior_probabilities, list(results))
    _require_same_observations(results)
    _require_evidence(groups)
    table = Comparison(
        [{field: float(group[field]) for field in _STORED} for group in groups.values()], pd.Index(list(groups))
    )
    evidence = table["log_evidence"].to_numpy()
    table.insert(2, "log_bayes_factor", evidence - evidence.max())
    table.insert(3, "probability", special.softmax(evidence + special.xlogy(1, weights)))
    table.attrs["log_likelihood"] = {name: float(group["log_likelihood"]) for name, group in groups.items()}
    return table.sort_values("log_evidence", ascending=False, kind="stable").rename_axis("model")


def _prior_weights(given: Mapping[str, float] | Sequence[float] | None, names: list[str]) -> Array:
    if given is None:
        return np.ones(len(names))
    if isinstance(given, Mapping | pd.Series):
        if odd := set(given.keys()) ^ set(names):
            raise ValueError(
                f"`prior_probabilities` must have the names of `results`; only one has {quoted(sorted(map(str, odd)))}."
            )
        given = [given[name] for name in names]
    weights = np.asarray(given)
    is_numbers = weights.dtype.kind in "fiu" and weights.shape == (len(names),)
    if not (is_numbers and np.isfinite(weights).all() and (weights >= 0).all() and weights.any()):
        raise ValueError(f"`prior_probabilities` must be {len(names)} non-negative numbers, not all 0; got {given!r}.")
    return weights


def _require_same_observations(results: Mapping[str, xr.DataTree]) -> None:
    first, *others = results
    for name in others:
        if how := difference(results[first], results[name]):
            raise ValueError(
                f"`{first}` and `{name}` were fitted to different observations, so their evidences cannot be "
                f"compared: {how}"
            )


def _require_evidence(groups: Mapping[str, xr.Dataset]) -> None:
    for name, group in groups.items():
        if not np.isfinite(group["log_evidence"]):
            raise ValueError(f"`{name}` has no evidence to compare. {group.attrs.get('evidence_note', '')}".strip())
    if failed := [name for name, group in groups.items() if not group.attrs["passed"]]:
        message = f"{quoted(failed)} failed the accuracy check, so the ranking may be wrong."
        warnings.warn(message, LaplaceWarning, stacklevel=3)
