"""Compare draws with a reference posterior under the accuracy promise, allowing for Monte Carlo error.

An error counts as a share of its limit. The limit is the promised one, widened by enough standard errors (of the
draws and the reference together, Bonferroni-corrected over every comparison) that draws from a distribution which
keeps the promise score above 1 with probability at most `FALSE_ALARM_RATE`.

Heavy tails need more care, since the promise exempts a region of mass `EXEMPT_MASS`, and since draws that missed a
tail understate their own error. Where the reference has the figures of `summarise_tails`:

- Sds and correlations are of values clipped far out, so that no single draw decides them.
- The sd may lie anywhere between the reference's with the exempt region and its sd without.
- An sd that is too small is allowed the Monte Carlo error that exact draws would have.
"""

from collections.abc import Iterator, Mapping
from itertools import chain, combinations
from typing import NamedTuple

import numpy as np
from arviz_stats.base import array_stats
from numpy.typing import ArrayLike
from scipy import stats

# Each statistic, and its Monte Carlo error under "<statistic>_se". "<statistic>_spread" is that error for one draw.
# A reference of only some elements of a variable has their flat indices under "index".
type Summary = dict[str, np.ndarray]

LIMITS = {"mean": 0.1, "sd": 0.1, "q05": 0.25, "q95": 0.25}  # in posterior standard deviations
QUANTILES = {"q05": 0.05, "q95": 0.95}
CORRELATION_LIMIT = 0.05
EVIDENCE_LIMIT = 0.05
EVIDENCE_SE_LIMIT = 0.3
EVIDENCE_SE_PARAMETERS = 10_000  # the largest model whose stated error is bounded
EXEMPT_MASS = 1 / 4000
FALSE_ALARM_RATE = 0.05
NEAREST_CLIP = 30  # sds from the mean: stray draws still count in full, and one in 4,000 adds only a tenth to the sd
CONSTANT_SD = 1e-12  # below this a quantity is a constant, which cannot be wrong in sds


class WorstError(NamedTuple):
    """The largest error of a posterior, and where it is."""

    share: float  # of the limit widened for Monte Carlo error: above 1 breaks the promise
    raw_share: float  # the same error as a share of the bare limit
    variable: str
    statistic: str


class Verdict(NamedTuple):
    worst: WorstError
    excess: dict[str, float]  # each statistic's largest error beyond Monte Carlo error, in posterior sds


class _Comparison(NamedTuple):
    labels: list[str]  # of the elements, in flat order
    statistic: str
    error: np.ndarray
    unit: np.ndarray  # what the limit is a multiple of
    margin: np.ndarray  # for Monte Carlo error


def summarise(draws: ArrayLike, ess: float | None = None) -> Summary:
    """Mean, sd, q05 and q95 of chain × draw × ... draws, each with its Monte Carlo error.

    `ess` is the draws' effective size, capped at their number. None estimates it from their autocorrelation.
    """
    draws = np.asarray(draws, dtype=float)
    summary = {"mean": draws.mean(axis=(0, 1)), "mean_se": _standard_error(draws, ess)}
    summary["sd"], summary["sd_se"] = _sd_with_error(draws, ess)
    for name, level in QUANTILES.items():
        summary[name], summary[f"{name}_se"] = _quantile_with_error(draws, level, ess)
    return summary


def summarise_tails(draws: ArrayLike, ess: float | None = None) -> Summary:
    """Where to clip a reference's draws, their sd when clipped, and their sd without the farthest `EXEMPT_MASS`."""
    draws = np.asarray(draws, dtype=float)
    centre = np.median(draws, axis=(0, 1))
    distance = np.abs(draws - centre)
    reach = np.quantile(distance, 1 - EXEMPT_MASS, axis=(0, 1))
    inner = {"axis": (0, 1), "where": distance <= reach}
    squares = (draws - draws.mean(**inner)) ** 2
    trimmed_sd = np.sqrt(squares.mean(**inner))
    reach = np.maximum(reach, NEAREST_CLIP * trimmed_sd)
    tails = {"low": centre - reach, "high": centre + reach, "trimmed_sd": trimmed_sd}
    tails["trimmed_sd_spread"] = squares.std(**inner) / (2 * np.maximum(trimmed_sd, CONSTANT_SD))
    tails["clipped_sd"], tails["clipped_sd_se"] = _sd_with_error(clip(draws, tails), ess)
    return tails


def summarise_correlations(posterior: Mapping[str, ArrayLike], ess: float | None = None) -> Summary:
    """Correlations of all scalars, in the mapping's order and then `np.triu_indices(n, 1)` order."""
    arrays = [np.asarray(draws, dtype=float) for draws in posterior.values()]
    scalars = np.concatenate([draws.reshape(*draws.shape[:2], -1) for draws in arrays], axis=-1)
    scores = stats.zscore(scalars, axis=(0, 1))
    left, right = (scores[..., index] for index in np.triu_indices(scores.shape[-1], 1))
    correlation = (left * right).mean(axis=(0, 1))
    influence = left * right - correlation * (left**2 + right**2) / 2
    spread = influence.std(axis=(0, 1))
    se = spread / np.sqrt(_effective_size(influence, ess))
    return {"correlation": correlation, "correlation_se": se, "correlation_spread": spread}


def clip(draws: np.ndarray, truth: Summary) -> np.ndarray:
    return np.clip(draws, truth.get("low", -np.inf), truth.get("high", np.inf))


def judge(
    posterior: Mapping[str, ArrayLike],
    truth: Mapping[str, Summary],
    ess: float | None = None,
    correlations: Summary | None = None,
) -> Verdict:
    """Judge the variables in `truth`; `posterior` maps their names to chain × draw × ... draws.

    `ess` is as in `summarise`. `correlations` are the true ones, of the variables in `truth` and in that order.
    """
    draws = {name: _known_elements(posterior[name], truth[name]) for name in truth}
    labels = {name: _labels(name, np.shape(posterior[name])[2:], truth[name]) for name in truth}
    scalars = list(chain.from_iterable(labels.values()))
    pairs = [] if correlations is None else [" with ".join(pair) for pair in combinations(scalars, 2)]
    allowance = stats.norm.isf(FALSE_ALARM_RATE / (len(LIMITS) * len(scalars) + len(pairs)))
    comparisons = [each for name in truth for each in _compare(draws[name], labels[name], truth[name], ess, allowance)]
    if pairs:
        clipped = {name: clip(draws[name], truth[name]) for name in truth}
        comparisons.append(_compare_correlations(clipped, pairs, correlations, ess, allowance))
    comparisons = [each for each in comparisons if each.error.size]
    excess: dict[str, float] = {}
    for each in comparisons:
        excess[each.statistic] = max(excess.get(each.statistic, 0.0), _excess(each))
    return Verdict(max(map(_worst_element, comparisons)), excess)


def worst_error(
    posterior: Mapping[str, ArrayLike],
    truth: Mapping[str, Summary],
    ess: float | None = None,
    correlations: Summary | None = None,
) -> WorstError:
    return judge(posterior, truth, ess, correlations).worst


def _known_elements(draws: ArrayLike, truth: Summary) -> np.ndarray:
    draws = np.asarray(draws, dtype=float)
    return draws.reshape(*draws.shape[:2], -1)[..., truth["index"]] if "index" in truth else draws


def _labels(name: str, shape: tuple[int, ...], truth: Summary) -> list[str]:
    labels = [f"{name}[{','.join(map(str, index))}]" if index else name for index in np.ndindex(shape)]
    return [labels[index] for index in truth["index"]] if "index" in truth else labels


def _effective_size(values: np.ndarray, ess: float | None) -> np.ndarray:
    if ess is None:
        return array_stats.ess(values, chain_axis=0, draw_axis=1, method="mean")
    return np.fmin(ess, values.shape[0] * values.shape[1])


def _standard_error(values: np.ndarray, ess: float | None) -> np.ndarray:
    """Monte Carlo error of the mean over chains and draws."""
    return values.std(axis=(0, 1)) / np.sqrt(_effective_size(values, ess))


def _sd_with_error(draws: np.ndarray, ess: float | None) -> tuple[np.ndarray, np.ndarray]:
    squares = (draws - draws.mean(axis=(0, 1))) ** 2
    sd = np.sqrt(squares.mean(axis=(0, 1)))
    return sd, _standard_error(squares, ess) / (2 * np.maximum(sd, CONSTANT_SD))


def _quantile_with_error(draws: np.ndarray, level: float, ess: float | None) -> tuple[np.ndarray, np.ndarray]:
    """The error of the level, times the slope of the quantile function around it."""
    step = 0.02
    below, quantile, above = np.quantile(draws, [level - step, level, level + step], axis=(0, 1))
    return quantile, _standard_error((draws <= quantile).astype(float), ess) * (above - below) / (2 * step)


def _compare(
    draws: np.ndarray, labels: list[str], truth: Summary, ess: float | None, allowance: float
) -> Iterator[_Comparison]:
    se = np.hypot(_standard_error(draws, ess), truth.get("mean_se", 0.0))
    yield _Comparison(labels, "mean", np.abs(draws.mean(axis=(0, 1)) - truth["mean"]), truth["sd"], allowance * se)
    yield _Comparison(labels, "sd", *_compare_sd(clip(draws, truth), truth, ess, allowance))
    ordered = np.sort(draws.reshape(-1, *draws.shape[2:]), axis=0)
    for statistic, level in QUANTILES.items():
        quantile = _order_statistic(ordered, level)
        level_se = np.nan_to_num(_standard_error((draws <= quantile).astype(float), ess))
        # The end of the quantile's confidence interval on the truth's side, which may lie across a gap between modes.
        end = _order_statistic(ordered, level + np.sign(truth[statistic] - quantile) * allowance * level_se)
        margin = np.hypot(end - quantile, allowance * truth.get(f"{statistic}_se", 0.0))
        yield _Comparison(labels, statistic, np.abs(quantile - truth[statistic]), truth["sd"], margin)


def _order_statistic(ordered: np.ndarray, level: ArrayLike) -> np.ndarray:
    rank = np.rint(np.nan_to_num(level).clip(0, 1) * (len(ordered) - 1)).astype(int)
    return np.take_along_axis(ordered, np.broadcast_to(rank, ordered[:1].shape), axis=0)[0]


def _compare_sd(draws: np.ndarray, truth: Summary, ess: float | None, allowance: float) -> tuple[np.ndarray, ...]:
    """The error, the true sd that it is measured from, and its margin."""
    sd, se = _sd_with_error(draws, ess)
    if "clipped_sd" not in truth:
        return np.abs(sd - truth["sd"]), truth["sd"], allowance * np.hypot(se, truth.get("sd_se", 0.0))
    nearest = np.clip(sd, truth["trimmed_sd"], truth["clipped_sd"])
    se_of_exact_draws = truth["trimmed_sd_spread"] / np.sqrt(_effective_size(draws, ess))
    se = np.where(sd < nearest, np.fmax(se, se_of_exact_draws), se)
    return np.abs(sd - nearest), nearest, allowance * np.hypot(se, truth["clipped_sd_se"])


def _compare_correlations(
    draws: Mapping[str, np.ndarray], pairs: list[str], truth: Summary, ess: float | None, allowance: float
) -> _Comparison:
    found = summarise_correlations(draws, ess)
    size = _effective_size(next(iter(draws.values())), ess or np.inf)
    se = np.fmax(found["correlation_se"], truth.get("correlation_spread", 0.0) / np.sqrt(size))
    margin = allowance * np.hypot(se, truth.get("correlation_se", 0.0))
    error = np.abs(found["correlation"] - truth["correlation"])
    return _Comparison(pairs, "correlation", error, np.ones_like(error), margin)


def _in_units(comparison: _Comparison) -> tuple[np.ndarray, np.ndarray]:
    """The error and the margin. A draw that is not finite makes the error infinite."""
    unit = np.where(np.asarray(comparison.unit) > CONSTANT_SD, comparison.unit, np.inf)
    error = np.nan_to_num(comparison.error / unit, nan=np.inf, posinf=np.inf)
    return error, np.nan_to_num(comparison.margin / unit, posinf=0.0)


def _excess(comparison: _Comparison) -> float:
    error, margin = _in_units(comparison)
    return float(np.max(error - margin))


def _worst_element(comparison: _Comparison) -> WorstError:
    limit = LIMITS.get(comparison.statistic, CORRELATION_LIMIT)
    error, margin = map(np.ravel, _in_units(comparison))
    shares = error / (limit + margin)
    worst = shares.argmax()
    return WorstError(float(shares[worst]), float(error[worst] / limit), comparison.labels[worst], comparison.statistic)
