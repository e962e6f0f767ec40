"""How far to go along an ascent step. `gain` is the slope times the step, the rise to first order."""

import numpy as np

from pymc_laplace.contracts.target import Smooth
from pymc_laplace.linalg.base import Factor
from pymc_laplace.support.arrays import Array

type State = tuple[Array, float, Array]
"""A point, with its log density and gradient."""

NEGLIGIBLE_DECREMENT = 1e-5
"""That of a point 0.003 sd from the mode. It counts as converged once rounding prevents any gain."""
_ROUNDING, _CANCELLATION = 1e-13, 1e4
"""A log density's relative error, some hundreds of ulps, and the factor that cancelling terms may add."""
_CONTRACTION = 0.8
"""A decrement must shrink by this factor to count as progress. Any value clearly below 1 would do."""
_GOOD_SHARE, _ARMIJO = 0.1, 1e-4
"""The shares of `gain` that a full step and a shortened one must achieve. On a quadratic, Newton's achieves half."""
_STILL_STEEP, _WORTH_EXTENDING, _LONGEST = 0.25, 1e-2, 32
"""A step that leaves this share of its slope, as an exponential's 1/e, and has this `gain`, is doubled up to here."""
_SHORTER, _SHRINKAGE, _MOST_BATCHES = (0.5, 0.2, 0.05), 0.02, 12
"""Lengths are tried in batches, each scaled down from the last, to 1e-20 in the end."""


def evaluate(target: Smooth, point: Array) -> tuple[float, Array]:
    logp, slopes = target.logp_grad(point[None])
    return float(logp[0]) if np.isfinite(logp[0]) and np.isfinite(slopes).all() else -np.inf, slopes[0]


def line_search(
    target: Smooth, point: Array, logp: float, slope: Array, step: Array, factor: Factor | None
) -> State | None:
    """A better point along `step`, with its density and gradient; None if there is none."""
    gain, noise = float(slope @ step), _ROUNDING * (1 + abs(logp))
    value, new_slope = evaluate(target, point + step)
    if factor and gain < NEGLIGIBLE_DECREMENT:  # too close for the density to tell, so the gradient decides
        is_closer = (
            value > logp - _CANCELLATION * noise - gain and new_slope @ factor.solve(new_slope) < _CONTRACTION * gain
        )
        return (point + step, value, new_slope) if is_closer else None
    is_good = value > logp + max(noise, _GOOD_SHARE * gain)
    if is_good and (new_slope @ step < _STILL_STEEP * gain or gain < _WORTH_EXTENDING) and gain > 0:
        return point + step, value, new_slope
    length = _extend(target, point, step, value) if is_good else _shorten(target, point, step, logp + noise, gain)
    if length != 1 and length > 0:
        further = evaluate(target, point + length * step)
        if further[0] > logp:
            return point + length * step, *further
    return (point + step, value, new_slope) if is_good else None


def _extend(target: Smooth, point: Array, step: Array, value: float) -> float:
    length = 1.0
    while length < _LONGEST and value < (longer := target.logp((point + 2 * length * step)[None])[0]) < np.inf:
        length, value = 2 * length, longer
    return length


def _shorten(target: Smooth, point: Array, step: Array, floor: float, gain: float) -> float:
    lengths = np.array(_SHORTER)
    for _ in range(_MOST_BATCHES):
        values = target.logp(point + lengths[:, None] * step)
        values[~np.isfinite(values) | (values <= floor + _ARMIJO * lengths * gain)] = -np.inf
        if np.isfinite(values).any():
            return float(lengths[values.argmax()])
        lengths *= _SHRINKAGE
    return 0.0
