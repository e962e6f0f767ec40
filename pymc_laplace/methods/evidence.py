"""The log normaliser from importance ratios."""

from collections.abc import Callable

import numpy as np

from pymc_laplace.arrays import Array
from pymc_laplace.methods.psis import smoothed
from pymc_laplace.methods.target import Estimate

WANTED_SE = 0.012
_MOST_WORK = 1.5e8


def from_ratios(log_ratios: Array, paired: bool = False) -> Estimate:
    """Their mean; or, where a few ratios dominate it, the mean of a log-normal fitted to them."""
    weights, count = smoothed(log_ratios), len(log_ratios) / (1 + paired)
    if weights.ess > 100 or weights.efficiency > 0.4 or not np.isfinite(log_ratios).all():
        return _from_pairs(log_ratios) if paired else weights.log_mean
    centred = log_ratios - log_ratios.mean()
    variance, third = float((centred**2).mean()), float((centred**3).mean())
    se = np.sqrt(variance / count + variance**2 / (2 * count) + (third / 6) ** 2 + (variance / 20) ** 2)
    return Estimate(float(log_ratios.mean()) + variance / 2, float(se))


def _from_pairs(log_ratios: Array) -> Estimate:
    """Skewness cancels within an antithetic pair. So few pairs' spread is itself uncertain, which widens the error."""
    means = np.logaddexp(log_ratios[::2], log_ratios[1::2]) - np.log(2)
    estimate = smoothed(means).log_mean
    return Estimate(estimate.value, estimate.se * (1 + 5 / len(means)))


def refined(log_ratios: Array, paired: bool, more: Callable[[int], Array], cost: float) -> Estimate:
    """Draw further ratios if that is cheap and brings the error near `WANTED_SE`."""
    estimate, count = from_ratios(log_ratios, paired), len(log_ratios) // (1 + paired)
    if not estimate.se > WANTED_SE:
        return estimate
    extra = int(min(count * (estimate.se / WANTED_SE) ** 2, _MOST_WORK / cost))
    return from_ratios(np.concatenate([log_ratios[:: 1 + paired], more(extra)])) if extra > count else estimate
