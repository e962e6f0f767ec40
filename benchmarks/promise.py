"""Compare draws with a reference posterior under the accuracy promise, allowing for Monte Carlo error.

An error counts as a share of its limit. The limit is the promised one, widened by enough standard errors (of the
draws and the reference together, Bonferroni-corrected over every comparison) that draws from a distribution which
keeps the promise score above 1 with probability at most `FALSE_ALARM_RATE`.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from arviz_stats.base import array_stats
from numpy.typing import ArrayLike
from scipy import stats

type Summary = dict[str, np.ndarray]  # each statistic, and its Monte Carlo error under "<statistic>_se"

LIMITS = {"mean": 0.1, "sd": 0.1, "q05": 0.25, "q95": 0.25}  # in posterior standard deviations
QUANTILES = {"q05": 0.05, "q95": 0.95}
CORRELATION_LIMIT = 0.05
EVIDENCE_LIMIT = 0.05
FALSE_ALARM_RATE = 0.05


class WorstError(NamedTuple):
    """The largest error of a posterior, and where it is."""

    share: float  # of the limit widened for Monte Carlo error: above 1 breaks the promise
    raw_share: float  # the same error as a share of the bare limit
    variable: str
    statistic: str


class _Comparison(NamedTuple):
    variable: str
    statistic: str
    error: np.ndarray
    limit: np.ndarray
    se: np.ndarray


def summarise(draws: ArrayLike, ess: float | None = None) -> Summary:
    """Mean, sd, q05 and q95 of chain × draw × ... draws, each with its Monte Carlo error.

    `ess` is the draws' effective size, capped at their number. None estimates it from their autocorrelation.
    """
    draws = np.asarray(draws, dtype=float)
    mean, sd = draws.mean(axis=(0, 1)), draws.std(axis=(0, 1))
    summary = {"mean": mean, "mean_se": _standard_error(draws, ess), "sd": sd}
    summary["sd_se"] = _standard_error((draws - mean) ** 2, ess) / (2 * np.where(sd > 0, sd, 1))
    for name, level in QUANTILES.items():
        summary[name], summary[f"{name}_se"] = _quantile_with_error(draws, level, ess)
    return summary


def summarise_correlations(posterior: Mapping[str, ArrayLike], ess: float | None = None) -> Summary:
    """Correlations of all scalars, in the mapping's order and then `np.triu_indices(n, 1)` order."""
    arrays = [np.asarray(draws, dtype=float) for draws in posterior.values()]
    scalars = np.concatenate([draws.reshape(*draws.shape[:2], -1) for draws in arrays], axis=-1)
    scores = stats.zscore(scalars, axis=(0, 1))
    left, right = (scores[..., index] for index in np.triu_indices(scores.shape[-1], 1))
    correlation = (left * right).mean(axis=(0, 1))
    influence = left * right - correlation * (left**2 + right**2) / 2
    return {"correlation": correlation, "correlation_se": _standard_error(influence, ess)}


def worst_error(
    posterior: Mapping[str, ArrayLike],
    truth: Mapping[str, Summary],
    ess: float | None = None,
    correlations: Summary | None = None,
) -> WorstError:
    """The worst error over the variables in `truth`; `posterior` maps their names to chain × draw × ... draws.

    `ess` is as in `summarise`. `correlations` are the true ones, of the variables in `truth` and in that order.
    """
    draws = {name: posterior[name] for name in truth}
    comparisons = [each for name in truth for each in _compare(name, summarise(draws[name], ess), truth[name])]
    if correlations is not None:
        found = summarise_correlations(draws, ess)
        comparisons.append(_comparison("pair", "correlation", found, correlations, CORRELATION_LIMIT))
    allowance = stats.norm.isf(FALSE_ALARM_RATE / sum(each.error.size for each in comparisons))
    return max(_worst_element(each, allowance) for each in comparisons if each.error.size)


def _standard_error(values: np.ndarray, ess: float | None) -> np.ndarray:
    """Monte Carlo error of the mean over chains and draws."""
    if ess is None:
        size = array_stats.ess(values, chain_axis=0, draw_axis=1, method="mean")
    else:
        size = np.fmin(ess, values.shape[0] * values.shape[1])
    return values.std(axis=(0, 1)) / np.sqrt(size)


def _quantile_with_error(draws: np.ndarray, level: float, ess: float | None) -> tuple[np.ndarray, np.ndarray]:
    """The error of the level, times the slope of the quantile function around it."""
    step = 0.02
    below, quantile, above = np.quantile(draws, [level - step, level, level + step], axis=(0, 1))
    return quantile, _standard_error((draws <= quantile).astype(float), ess) * (above - below) / (2 * step)


def _compare(name: str, found: Summary, truth: Summary) -> Iterator[_Comparison]:
    sd = np.where(np.asarray(truth["sd"]) > 1e-12, truth["sd"], np.inf)  # constants cannot be wrong in sds
    for statistic, limit in LIMITS.items():
        yield _comparison(name, statistic, found, truth, limit * sd)


def _comparison(name: str, statistic: str, found: Summary, truth: Summary, limit: ArrayLike) -> _Comparison:
    error = np.abs(found[statistic] - truth[statistic])
    se = np.hypot(found[f"{statistic}_se"], truth.get(f"{statistic}_se", 0.0))
    return _Comparison(name, statistic, *np.broadcast_arrays(error, limit, se))


def _worst_element(comparison: _Comparison, allowance: float) -> WorstError:
    name, statistic, error, limit, se = comparison
    shares = np.nan_to_num(error / (limit + allowance * np.nan_to_num(se)), nan=np.inf, posinf=np.inf)
    index = np.unravel_index(shares.argmax(), shares.shape)
    label = f"{name}[{','.join(map(str, index))}]" if index else name
    return WorstError(float(shares[index]), float(error[index] / limit[index]), label, statistic)
