"""A fit judged against NUTS, under the accuracy promise."""

import logging
import time
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from scipy import special

from pymc_laplace.adapters.recognition import host_of
from pymc_laplace.analysis.fitted import Fitted
from pymc_laplace.analysis.pairing import Pairs, paired_draws, wanted_names
from pymc_laplace.analysis.reference import sample_reference
from pymc_laplace.checks.convergence import convergence
from pymc_laplace.errors import LaplaceWarning, quoted
from pymc_laplace.options import Seed, check_nuts_kwargs, generator
from pymc_laplace.result.fingerprint import laplace_group
from pymc_laplace.support.arrays import Array
from pymc_laplace.support.memory import explaining_memory_errors

logger = logging.getLogger("pymc_laplace")
LIMITS = {"mean": 0.1, "sd": 0.1, "q05": 0.25, "q95": 0.25}
"""The accuracy promise, in posterior sds."""
_TAILS = (0.05, 0.95)
_JUMP_ERRORS = 4
"""A jump within so many Monte Carlo errors of a quantile's level may fall on either side of it."""
_WRONG_VERDICT_RATE = 0.05
"""The most often that a row beyond its limit passes, and that a table within its limits has a row that fails."""


@explaining_memory_errors("Name fewer variables in `var_names`, or give the reference fewer `draws`.")
def validate(
    idata: xr.DataTree,
    reference: xr.DataTree | None = None,
    *,
    model: Any = None,
    var_names: Sequence[str] | None = None,
    random_seed: Seed = None,
    nuts_kwargs: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """Compare a fit's marginals with NUTS's, and say whether each keeps the accuracy promise.

    Parameters
    ----------
    idata : xarray.DataTree
        A result of :func:`fit_laplace`.
    reference : xarray.DataTree, optional
        A result of :func:`pymc.sample`. By default, four chains of 4,000 draws are run from starts spread over the
        prior.
    model : pymc.Model, bambi.Model or a pymc-marketing model, optional
        The model that was fitted. By default, the enclosing one. Not needed with a `reference`.
    var_names : list of str, optional
        The variables to compare, Deterministics included. By default, the free variables, or what Bambi stores.
    random_seed : int or numpy.random.Generator, optional
        The seed of the NUTS run.
    nuts_kwargs : dict, optional
        Passed to :func:`pymc.sample`: ``draws``, ``chains``, ``target_accept`` and so on.

    Returns
    -------
    pandas.DataFrame
        One row for each scalar: ``mean``, ``reference_mean``, ``sd``, ``reference_sd``; the fit's signed
        ``mean_error``, ``sd_error``, ``q05_error`` and ``q95_error`` in reference sds; their Monte Carlo errors,
        ``mean_mcse`` and so on; and a ``verdict``. That is ``"fail"`` if an error exceeds its limit by more than Monte
        Carlo error explains, ``"pass"`` if NUTS converged and every error is within its limit by more than that, and
        otherwise ``"inconclusive"``. ``attrs`` holds ``fit_time`` and ``reference_time`` in seconds,
        ``reference_converged``, ``reference_failure``, ``reference_ess``, and the variables ``skipped`` because a run
        lacks them.

    Raises
    ------
    ValueError
        If `idata` or `reference` belongs to another model.

    Warns
    -----
    LaplaceWarning
        If NUTS did not converge.
    """
    laplace, names = laplace_group(idata), wanted_names(idata, var_names)
    if reference is None:
        reference = _run_nuts(idata, model, names, generator(random_seed), {} if nuts_kwargs is None else nuts_kwargs)
    elif nuts_kwargs is not None:
        raise ValueError("`nuts_kwargs` has no effect with a `reference`. Pass one or the other.")
    elif model is not None or pm.Model.get_context(error_if_none=False) is not None:
        Fitted(idata, host_of(model), needs_rows=False)
    pairs = paired_draws(idata, reference, var_names)
    check = convergence(pairs.reference, reference)
    table = error_table(pairs, float(laplace["ess"]))
    table["verdict"] = _verdicts(
        table, check.passed, min(np.prod(run.shape[:2]) for run in (pairs.fit, pairs.reference))
    )
    table.attrs = {
        "fit_time": _run_time(idata),
        "reference_time": _run_time(reference),
        "reference_converged": check.passed,
        "reference_failure": check.failure,
        "reference_ess": check.ess,
        "skipped": pairs.skipped,
    }
    _report(table)
    return table


def _run_nuts(
    idata: xr.DataTree, model: Any, names: list[str], rng: np.random.Generator, nuts_kwargs: Any
) -> xr.DataTree:
    check_nuts_kwargs(nuts_kwargs, ("model", "var_names", "random_seed", "return_inferencedata"))
    bound, started = Fitted(idata, host_of(model)).bound, time.perf_counter()
    reference = sample_reference(bound, names, rng, nuts_kwargs)
    reference["posterior"].attrs["sampling_time"] = time.perf_counter() - started  # with compilation, as the fit's is
    return reference


def _run_time(run: xr.DataTree) -> float:
    return float(run["posterior"].attrs.get("sampling_time", np.nan))


def error_table(pairs: Pairs, most_effective: float) -> pd.DataFrame:
    """The numeric columns of `validate`."""
    ours, theirs = _statistics(pairs.fit), _statistics(pairs.reference)
    unit = np.maximum(theirs[1], 1e-9 * np.abs(theirs[0]) + 1e-100)  # a constant is only compared up to rounding
    noise = np.hypot(_monte_carlo_errors(pairs.fit, most_effective), _monte_carlo_errors(pairs.reference, np.nan))
    columns = {"mean": ours[0], "reference_mean": theirs[0], "sd": ours[1], "reference_sd": theirs[1]}
    for suffix, rows in (("error", ours - theirs), ("mcse", noise)):
        columns |= {f"{statistic}_{suffix}": row / unit for statistic, row in zip(LIMITS, rows, strict=True)}
    return pd.DataFrame(columns, pd.Index(pairs.labels, name="parameter"))


def _statistics(draws: Array) -> Array:
    """One row for each of `LIMITS`."""
    return np.vstack([draws.mean(axis=(0, 1)), draws.std(axis=(0, 1)), np.quantile(draws, _TAILS, axis=(0, 1))])


def _monte_carlo_errors(draws: Array, most_effective: float) -> Array:
    """As `_statistics`. Resampled draws look independent, so their effective size needs the cap."""
    from arviz_stats.base import array_stats  # slow to import

    kinds = [("mean", None), ("sd", None), *(("quantile", level) for level in _TAILS)]
    with np.errstate(all="ignore"):
        errors = np.array([array_stats.mcse(draws, 0, 1, method, level) for method, level in kinds])
        inflation = np.sqrt(np.fmax(1, array_stats.ess(draws, 0, 1, "mean") / most_effective))
    if (is_whole := ~(draws % 1).any(axis=(0, 1))).any():
        errors[:, is_whole] = np.fmax(errors[:, is_whole], _granularity(draws[..., is_whole]))
    return np.where(np.ptp(draws, axis=(0, 1)) == 0, 0, errors * inflation)


def _granularity(draws: Array) -> Array:
    """Whole numbers' statistics move in jumps: an sd by one rare value, and a quantile to the next value."""
    count = draws.shape[0] * draws.shape[1]
    reach = min(_JUMP_ERRORS * np.sqrt(_TAILS[0] / count), _TAILS[0])
    jumps = [np.ptp(np.quantile(draws, [level - reach, level + reach], axis=(0, 1)), axis=0) / 2 for level in _TAILS]
    return np.array(np.broadcast_arrays(0, count**-0.5, *jumps))


def in_limits(table: pd.DataFrame, suffix: str) -> Array:
    """The sizes of the errors or their Monte Carlo errors, as multiples of the promised limits."""
    return np.column_stack([table[f"{statistic}_{suffix}"].abs() / limit for statistic, limit in LIMITS.items()])


def _verdicts(table: pd.DataFrame, has_converged: bool, draws: int) -> Array:
    errors, noise = in_limits(table, "error"), in_limits(table, "mcse")
    freedom = _TAILS[0] * draws  # the Monte Carlo errors are estimates too, which rest on the draws in a tail
    # Any one error can fail the table, so that side takes Bonferroni's correction. To pass, all must be within.
    to_fail, to_pass = (-special.stdtrit(freedom, _WRONG_VERDICT_RATE / tests) for tests in (errors.size, 1))
    is_broken = (errors - to_fail * noise > 1).any(axis=1)
    is_within = (errors + to_pass * noise <= 1).all(axis=1)
    return np.select([is_broken, has_converged & is_within], ["fail", "pass"], "inconclusive")


def _report(table: pd.DataFrame) -> None:
    attrs = table.attrs
    counts = ", ".join(f"{count} {verdict}" for verdict, count in table["verdict"].value_counts().items())
    skipped = f" Not in both runs: {quoted(attrs['skipped'])}." if attrs["skipped"] else ""
    is_unresolved = attrs["reference_converged"] and "inconclusive" in set(table["verdict"])
    advice = " More draws, of the fit and of NUTS, would settle the inconclusive rows." * is_unresolved
    logger.info(
        f"Verdicts: {counts}. The fit took {attrs['fit_time']:.3g} s and NUTS {attrs['reference_time']:.3g} s. "
        f"{attrs['reference_failure'] or 'NUTS converged'}.{skipped}{advice}"
    )
    if not attrs["reference_converged"]:
        warnings.warn(
            f"The reference did not converge: {attrs['reference_failure']}. Chains that disagree may have found "
            "different modes. Otherwise, give it more `draws` or a higher `target_accept`.",
            LaplaceWarning,
            stacklevel=4,
        )
