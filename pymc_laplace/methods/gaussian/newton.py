"""A safeguarded Newton search for a maximum. No step or stopping rule depends on the parameters' units.

With the gradient g and the negative Hessian H, the step is H⁻¹g. The squared Newton decrement gᵀH⁻¹g is twice the
gain that the step promises, and the search stops once that is small.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from pymc_laplace.contracts.target import Smooth
from pymc_laplace.linalg.base import Factor
from pymc_laplace.methods.gaussian.ending import Climb, Ending, classify
from pymc_laplace.methods.gaussian.indefinite import DENSE_SPECTRUM, safe_step, secant_curvatures
from pymc_laplace.methods.gaussian.line_search import NEGLIGIBLE_DECREMENT, State, evaluate, line_search
from pymc_laplace.methods.gaussian.walls import sliding_steps
from pymc_laplace.support import progress
from pymc_laplace.support.arrays import Array

type History = list[tuple[Array, Array, Array]]

MOST_STEPS, TRIAL_STEPS = 200, 50
"""Budgets for the main search and for one of many. Near a smooth mode, a handful of steps converge."""
TOLERANCE = 1e-12
"""On the squared Newton decrement: the squared distance to the mode, in sds."""
_MANY_PARAMETERS, _MOST_REUSES = 16, 14
"""From about this size a Hessian costs more than the gradients that reusing its factor may take."""
_REUSE_CONTRACTION, _REUSE_TOLERANCE = 0.5, TOLERANCE / 100
"""A factor is reused while each decrement shrinks so, until it is well within the tolerance."""
_SKETCH_TOLERANCE = 1.0
"""In the target's sds, a sketch's mode is much further than this from the target's."""
_ROUNDING = 1e-12
"""A relative loss of log density that the rounding of a long sum can explain."""
_PATIENCE, _STALLED_GAIN, _DUE_SHARE = 6, 1e-3, 0.1
"""So many steps that gain so little, and less than this share of one decrement, have stalled along a kink."""


def climb(target: Smooth, start: Array, tolerance: float = TOLERANCE, most_steps: int = MOST_STEPS) -> Climb:
    point, path = start, [start]
    logp, slope = evaluate(target, point)
    heights = [logp]
    for _ in range(most_steps):
        progress.advance(0, 1)
        precision = target.precision(point)
        is_finite = np.isfinite(precision.diagonal())
        factor = precision.factor() if is_finite.all() else None
        if factor:
            step = factor.solve(slope)
        else:
            step = safe_step(precision, slope, secant_curvatures(target, point, precision))
        end = Climb(Ending.MAXIMUM, point, logp, precision, factor, step)
        decrement = float(slope @ step)
        better = None if factor and decrement < tolerance else line_search(target, point, logp, slope, step, factor)
        recent_gain = logp - heights[-_PATIENCE] if len(heights) > _PATIENCE else np.inf
        if better is None or recent_gain < _STALLED_GAIN < _DUE_SHARE * decrement:
            is_stationary = decrement < max(tolerance, NEGLIGIBLE_DECREMENT) and bool(is_finite.all())
            if is_stationary or (better := _along_wall(target, end, slope)) is None:
                return classify(target, end, is_stationary, path)
        if factor and len(point) >= _MANY_PARAMETERS and decrement > NEGLIGIBLE_DECREMENT:
            better = _reuse_factor(target, factor, point, slope, better)
        point, logp, slope = better
        path.append(point)
        heights.append(logp)
    return classify(target, end, False, path)


def head_start(target: Smooth, sketch: Smooth, start: Array) -> Array:
    """A point near the mode, found with no Hessians but those of a cheap `sketch`. `start`, if that fails."""
    rough = climb(sketch, start, _SKETCH_TOLERANCE, TRIAL_STEPS)
    if not (rough.is_maximum and rough.factor):
        return start
    logp, slope = evaluate(target, rough.point)
    better = np.isfinite(logp) and line_search(target, rough.point, logp, slope, rough.factor.solve(slope), None)
    return _reuse_factor(target, rough.factor, rough.point, slope, better)[0] if better else start


def _along_wall(target: Smooth, end: Climb, slope: Array) -> State | None:
    if len(slope) > DENSE_SPECTRUM or np.isfinite(target.logp((end.point + end.direction)[None])[0]):
        return None
    for start, step in sliding_steps(target.logp, end.point, slope, end.direction, end.precision):
        better = line_search(target, start, end.logp, slope, step, None) if slope @ step > _STALLED_GAIN else None
        if better:
            return better
    return None


def _reuse_factor(target: Smooth, factor: Factor, last: Array, last_slope: Array, state: State) -> State:
    """Quasi-Newton steps with an old factor, for as long as they converge fast: a new Hessian costs many gradients."""
    history, previous = [], np.inf
    for _ in range(_MOST_REUSES):
        point, logp, slope = state
        moved, change = point - last, last_slope - slope
        if not moved @ change > 0:
            break
        history.append((moved[None], change[None], np.array([1 / (moved @ change)])))
        scale = (moved @ change) / (change @ factor.solve(change))
        step = quasi_newton_step(slope[None], history, partial(_scaled_solve, factor, scale))[0]
        decrement = float(slope @ step)
        if not _REUSE_TOLERANCE < decrement < _REUSE_CONTRACTION * previous:
            break
        value, new_slope = evaluate(target, point + step)
        if not value > logp - _ROUNDING * abs(logp):
            break
        last, last_slope, previous = point, slope, decrement
        state = (point + step, value, new_slope)
    return state


def _scaled_solve(factor: Factor, scale: float, slopes: Array) -> Array:
    return scale * factor.solve(slopes)


def quasi_newton_step(slopes: Array, history: History, solve: Callable[[Array], Array]) -> Array:
    """L-BFGS's two loops, for each row. `history` holds steps, the falls of the gradient, and 1 / their product."""
    step, shares = slopes.copy(), []
    for moved, change, inverse in reversed(history):
        shares.append(inverse * (moved * step).sum(axis=1))
        step -= shares[-1][:, None] * change
    step = solve(step)
    for (moved, change, inverse), share in zip(history, reversed(shares), strict=True):
        step += (share - inverse * (change * step).sum(axis=1))[:, None] * moved
    return np.nan_to_num(step, posinf=0, neginf=0)
