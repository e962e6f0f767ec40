"""Pareto-smoothed importance weights (Vehtari et al. 2024, JMLR 25).

The tests hold this to ArviZ's, which is not used because importing it takes several times as long as a fit.
"""

from typing import NamedTuple

import numpy as np

from pymc_laplace.contracts.fit import Estimate
from pymc_laplace.support.arrays import Array

_LARGEST_SHAPE = 0.7
"""Vehtari et al.'s limit, beyond which no feasible number of draws suffices."""
_HARMLESS_WEIGHT = 2e-3
"""A draw with this weight, three sds out, moves an sd by under 1%."""
EVEN_WEIGHTS = 0.5
"""The efficiency at which the weights' sd equals their mean. Above it they count as even."""
_TIED, _UNDERFLOW = 1e-12, 1e-290
"""A relative and an absolute excess over the cutoff that are only rounding, and leave no tail to fit."""
_LIGHT_SHAPE, _MOST_EXCESS_SHAPE = 0.2, 0.8
"""An allowance on the se, which grows from where the weights have four moments to where they have no mean."""
_LARGE_CUTOFF = 0.5
"""Without a tail to fit, the largest ratios are harmless if they lie within this factor of one another."""


class Weights(NamedTuple):
    """Normalised smoothed weights, the tail's shape, and the log of the raw weights' mean."""

    values: Array
    pareto_k: float
    log_mean: Estimate

    @property
    def ess(self) -> float:
        return float(1 / (self.values**2).sum()) if self.values.any() else 0.0

    @property
    def efficiency(self) -> float:
        return self.ess / len(self.values)

    @property
    def is_reliable(self) -> bool:
        """The shape is scale-free, so it raises false alarms about weights that are nearly equal."""
        return self.pareto_k < _LARGEST_SHAPE or (self.efficiency > 0 and self.values.max() < _HARMLESS_WEIGHT)


def smoothed(log_ratios: Array) -> Weights:
    count, peak = len(log_ratios), log_ratios.max()
    if not np.isfinite(peak):
        return Weights(np.zeros(count), np.inf, Estimate())
    ratios = np.exp(log_ratios - peak)
    log_mean = Estimate(float(peak + np.log(ratios.mean())), float(ratios.std() / ratios.mean() / np.sqrt(count)))
    length = int(min(count / 5, 3 * np.sqrt(count)))
    largest = np.argpartition(ratios, -length - 1)[-length - 1 :]
    largest = largest[ratios[largest].argsort()]
    cutoff = ratios[largest[0]]
    excess = ratios[largest[1:]] - cutoff
    if length < 5 or excess[int(length / 4 + 0.5) - 1] <= _TIED * cutoff + _UNDERFLOW:
        return Weights(ratios / ratios.sum(), 0.0 if cutoff > _LARGE_CUTOFF else np.inf, log_mean)
    shape, scale = _fit_pareto(excess)
    # Under a heavy tail, the sample's own variance is too low more often than not.
    inflation = 1 + 2 * np.clip(shape - _LIGHT_SHAPE, 0, _MOST_EXCESS_SHAPE)
    log_mean = Estimate(log_mean.value, log_mean.se * inflation)
    survival = 1 - (np.arange(length) + 0.5) / length
    with np.errstate(over="ignore"):
        ratios[largest[1:]] = np.minimum(cutoff + scale * np.expm1(-shape * np.log(survival)) / shape, 1)
    return Weights(ratios / ratios.sum(), shape, log_mean)


def _fit_pareto(excess: Array) -> tuple[float, float]:
    """Zhang and Stephens's (2009) estimate from sorted excesses, with the shape shrunk towards ½."""
    count = len(excess)
    points = 30 + int(np.sqrt(count))
    grid = 1 / excess[-1] + (1 - np.sqrt(points / (np.arange(points) + 0.5))) / (3 * excess[int(count / 4 + 0.5) - 1])
    shapes = np.log1p(-grid[:, None] * excess).mean(axis=1)
    profile = count * (np.log(-grid / shapes) - shapes - 1)
    rate = np.average(grid, weights=np.exp(profile - profile.max()))
    shape = np.log1p(-rate * excess).mean()
    return float((count * shape + 5) / (count + 10)), float(-shape / rate)


def resample(weights: Array, count: int, rng: np.random.Generator) -> Array:
    """Systematic resampling. Repeats stay side by side, so ArviZ sees them as autocorrelation."""
    cumulative = np.cumsum(weights)
    return np.searchsorted(cumulative, (np.arange(count) + rng.random()) / count * cumulative[-1])
