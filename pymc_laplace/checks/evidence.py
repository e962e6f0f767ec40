"""The log normaliser from importance ratios, and the verdict on an evidence."""

from collections.abc import Callable

import numpy as np

from pymc_laplace.checks.promise import EVIDENCE_LIMIT, LARGEST_EVIDENCE_SE, MARGIN, MOST_PARAMETERS_WITH_SE
from pymc_laplace.checks.psis import smoothed
from pymc_laplace.contracts.fit import Check, Estimate
from pymc_laplace.support.arrays import Array

_WANTED_SE = 0.012
"""A quarter of the promised error."""
_SPARE_WORK, _ASSURED_DRAWS = 1.5e8, 4_000
"""What may be spent on reaching `_WANTED_SE`, and on an se that would otherwise break the promise."""
_ENOUGH_EFFECTIVE, _EVEN = 100, 0.4
"""The mean of the ratios is trusted with so many effective draws, or with this share of all."""
_LOG_NORMAL_ERROR = 0.05
"""An allowance for the higher cumulants that a log-normal leaves out, as a share of the log ratios' variance."""
_FEW_PAIRS = 5
"""An allowance: an se from n pairs grows by this over n. Student's t alone would call for about 1.25."""


def from_ratios(log_ratios: Array, paired: bool = False) -> Estimate:
    """Their mean; or, where a few ratios dominate it, the mean of a log-normal fitted to them."""
    weights, count = smoothed(log_ratios), len(log_ratios) / (1 + paired)
    if weights.ess > _ENOUGH_EFFECTIVE or weights.efficiency > _EVEN or not np.isfinite(log_ratios).all():
        return _from_pairs(log_ratios) if paired else weights.log_mean
    centred = log_ratios - log_ratios.mean()
    variance, third = float((centred**2).mean()), float((centred**3).mean())
    noise = variance / count + variance**2 / (2 * count)
    se = np.sqrt(noise + (third / 6) ** 2 + (_LOG_NORMAL_ERROR * variance) ** 2)
    return Estimate(float(log_ratios.mean()) + variance / 2, float(se))


def _from_pairs(log_ratios: Array) -> Estimate:
    """Skewness cancels within an antithetic pair. So few pairs' spread is itself uncertain, which widens the error."""
    means = np.logaddexp(log_ratios[::2], log_ratios[1::2]) - np.log(2)
    estimate = smoothed(means).log_mean
    return Estimate(estimate.value, estimate.se * (1 + _FEW_PAIRS / len(means)))


def sharpened(log_ratios: Array, paired: bool, more: Callable[[int], Array], cost: float) -> Estimate:
    """Draw further ratios, each at the given cost, if that is cheap or the promise needs it."""
    estimate, count = from_ratios(log_ratios, paired), len(log_ratios) // (1 + paired)
    if not estimate.se > _WANTED_SE:
        return estimate
    most = max(_SPARE_WORK / cost, min(_ASSURED_DRAWS, count * (2 * estimate.se / LARGEST_EVIDENCE_SE) ** 2))
    extra = int(min(count * (estimate.se / _WANTED_SE) ** 2, most))
    return from_ratios(np.concatenate([log_ratios[:: 1 + paired], more(extra)])) if extra > count else estimate


def reconciled(own: Estimate, weighed: Estimate) -> tuple[Estimate, Check]:
    """A method's own estimate, tested against one from weights. A formula, which has no se, must be shown right."""
    gap = abs(own.value - weighed.value)
    if np.isnan(own.se):
        best, is_off = own, not gap + MARGIN * weighed.se <= EVIDENCE_LIMIT
    else:
        value, se = weighed if weighed.se < own.se else own
        best = Estimate(value, float(np.hypot(se, gap / MARGIN)))
        is_off = gap > EVIDENCE_LIMIT / 2 + (MARGIN + 1) * np.hypot(own.se, weighed.se)
    return best, Check(failure=f"the log evidence is off by {gap:.2g}" if is_off else "")


def precision_check(estimate: Estimate, size: int) -> Check:
    is_vague = estimate.se > LARGEST_EVIDENCE_SE and size <= MOST_PARAMETERS_WITH_SE
    return Check(failure=f"the log evidence is known only to within {estimate.se:.2g}" if is_vague else "")
