"""A safeguarded Newton search for a maximum. No step or stopping rule depends on the parameters' units."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import partial

import numpy as np

from pymc_laplace.contracts.target import Smooth
from pymc_laplace.linalg.base import Factor, Precision
from pymc_laplace.methods.gaussian.walls import sliding_steps
from pymc_laplace.support import differences, progress
from pymc_laplace.support.arrays import Array

type State = tuple[Array, float, Array]
"""A point, with its log density and gradient."""
type History = list[tuple[Array, Array, Array]]

MOST_STEPS = 200
TOLERANCE = 1e-12
"""On the squared Newton decrement: the squared distance to the mode, in sds."""
_ROUNDING = 1e-5
"""A decrement that counts as converged once rounding prevents any gain."""
_DENSE_SPECTRUM = 600
_MANY_PARAMETERS, _MOST_COASTING = 16, 14
_PATIENCE, _CRAWL = 6, 1e-3
"""So many steps that gain so little, though each promised more, are crawling along a kink."""
_FLAT = 1e-11
FAR = 12.0
"""A search that fails after moving this far may have run off: on the log scale, by a factor of 10⁵."""


class Ending(Enum):
    MAXIMUM = "a maximum with negative definite Hessian"
    FLAT = "the density does not fall along `direction`"
    RISING = "the density keeps rising along `direction`"
    STUCK = "no step gains, yet the gradient is not zero: a kink or a wall"


@dataclass(frozen=True)
class Climb:
    """Where a search ended. Unless at a maximum, `involved` lists the coordinates at fault, worst first."""

    ending: Ending
    point: Array
    logp: float
    precision: Precision
    factor: Factor | None
    direction: Array
    involved: Array = field(default_factory=lambda: np.zeros(0, int))

    @property
    def is_maximum(self) -> bool:
        return self.ending is Ending.MAXIMUM

    def ended(self, ending: Ending, direction: Array, blame: Array) -> "Climb":
        blame = np.nan_to_num(np.abs(blame))
        involved = np.argsort(-blame)[: np.count_nonzero(blame >= 0.02 * blame.max())]
        return replace(self, ending=ending, direction=direction, involved=involved)


def climb(target: Smooth, start: Array, tolerance: float = TOLERANCE, most_steps: int = MOST_STEPS) -> Climb:
    point, path = start, [start]
    logp, slope = _evaluate(target, point)
    heights = [logp]
    for _ in range(most_steps):
        progress.advance(0, 1)
        precision = target.precision(point)
        is_finite = np.isfinite(precision.diagonal())
        factor = precision.factor() if is_finite.all() else None
        step = factor.solve(slope) if factor else _safe_step(precision, slope, _secant(target, point, precision))
        end, decrement = Climb(Ending.MAXIMUM, point, logp, precision, factor, step), float(slope @ step)
        better = None if factor and decrement < tolerance else _advance(target, point, logp, slope, step, factor)
        if better is None or (len(heights) > _PATIENCE and logp - heights[-_PATIENCE] < _CRAWL < 0.1 * decrement):
            is_stationary = decrement < max(tolerance, _ROUNDING) and bool(is_finite.all())
            if is_stationary or (better := _along_wall(target, end, slope)) is None:
                return _conclude(target, end, is_stationary, path)
        is_worth_reusing = factor is not None and len(point) >= _MANY_PARAMETERS and decrement > _ROUNDING
        point, logp, slope = _coast(target, factor, point, slope, better) if factor and is_worth_reusing else better
        path.append(point)
        heights.append(logp)
    return _conclude(target, end, False, path)


def _evaluate(target: Smooth, point: Array) -> tuple[float, Array]:
    logp, slopes = target.logp_grad(point[None])
    return float(logp[0]) if np.isfinite(logp[0]) and np.isfinite(slopes).all() else -np.inf, slopes[0]


def _advance(
    target: Smooth, point: Array, logp: float, slope: Array, step: Array, factor: Factor | None
) -> State | None:
    """A better point along `step`, with its density and gradient; None if there is none."""
    gain, noise = float(slope @ step), 1e-13 * (1 + abs(logp))
    value, new_slope = _evaluate(target, point + step)
    if factor and gain < _ROUNDING:  # too close for the density to tell, so the gradient decides
        is_closer = value > logp - 1e4 * noise - gain and new_slope @ factor.solve(new_slope) < 0.8 * gain
        return (point + step, value, new_slope) if is_closer else None
    is_good = value > logp + max(noise, 0.1 * gain)
    if is_good and (new_slope @ step < 0.25 * gain or gain < 1e-2) and gain > 0:
        return point + step, value, new_slope
    length = _extend(target, point, step, value) if is_good else _shorten(target, point, step, logp + noise, gain)
    if length != 1 and length > 0:
        further = _evaluate(target, point + length * step)
        if further[0] > logp:
            return point + length * step, *further
    return (point + step, value, new_slope) if is_good else None


def _along_wall(target: Smooth, end: Climb, slope: Array) -> State | None:
    if len(slope) > _DENSE_SPECTRUM or np.isfinite(target.logp((end.point + end.direction)[None])[0]):
        return None
    for start, step in sliding_steps(target.logp, end.point, slope, end.direction, end.precision):
        better = _advance(target, start, end.logp, slope, step, None) if slope @ step > _CRAWL else None
        if better:
            return better
    return None


def _coast(target: Smooth, factor: Factor, last: Array, last_slope: Array, state: State) -> State:
    """Quasi-Newton steps with an old factor, for as long as they converge fast: a new Hessian costs many gradients."""
    history, previous = [], np.inf
    for _ in range(_MOST_COASTING):
        point, logp, slope = state
        moved, change = point - last, last_slope - slope
        if not moved @ change > 0:
            break
        history.append((moved[None], change[None], np.array([1 / (moved @ change)])))
        scale = (moved @ change) / (change @ factor.solve(change))
        step = quasi_newton_step(slope[None], history, partial(_scaled_solve, factor, scale))[0]
        decrement = float(slope @ step)
        if not TOLERANCE / 100 < decrement < 0.5 * previous:
            break
        value, new_slope = _evaluate(target, point + step)
        if not value > logp - 1e-12 * abs(logp):
            break
        last, last_slope, previous, state = point, slope, decrement, (point + step, value, new_slope)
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


def _extend(target: Smooth, point: Array, step: Array, value: float) -> float:
    length = 1.0
    while length < 32 and value < (longer := target.logp((point + 2 * length * step)[None])[0]) < np.inf:
        length, value = 2 * length, longer
    return length


def _shorten(target: Smooth, point: Array, step: Array, floor: float, gain: float) -> float:
    lengths = np.array([0.5, 0.2, 0.05])
    for _ in range(12):
        values = target.logp(point + lengths[:, None] * step)
        values[~np.isfinite(values) | (values <= floor + 1e-4 * lengths * gain)] = -np.inf
        if np.isfinite(values).any():
            return float(lengths[values.argmax()])
        lengths *= 0.02
    return 0.0


def _secant(target: Smooth, point: Array, precision: Precision) -> Array:
    """A curvature from the density's own width, for each coordinate in which it is piecewise linear."""
    curvature, linear = np.zeros(len(point)), np.flatnonzero(precision.diagonal() == 0)
    if 0 < len(linear) <= _DENSE_SPECTRUM:
        axes = (linear[:, None] == np.arange(len(point))).astype(float)
        curvature[linear] = np.nan_to_num(differences.widths(target.logp, point, axes) ** -2.0, posinf=0)
    return curvature


def _scales(precision: Precision, ridge: Array | float = 0.0) -> Array:
    scale = np.sqrt(np.abs(precision.diagonal()) + ridge)
    return np.where((scale > 1e-150) & (scale < np.inf), scale, 1.0)


def _spectrum(matrix: Array, scale: Array) -> tuple[Array, Array]:
    return np.linalg.eigh(np.nan_to_num(matrix / scale / scale[:, None]))


def _safe_step(precision: Precision, slope: Array, ridge: Array) -> Array:
    """An ascent step where the Hessian is not negative definite. At a saddle it follows the rising curvature."""
    scale = _scales(precision, ridge)
    if not np.isfinite(precision.diagonal()).all():
        return slope / scale**2
    if len(slope) > _DENSE_SPECTRUM:
        step = _damped(precision, scale).solve(slope)
        return step if slope @ step > _ROUNDING else step + _softest(precision) / scale
    values, vectors = _spectrum(precision.dense() + np.diag(ridge), scale)
    along = vectors.T @ (slope / scale)
    step = along / np.maximum(np.abs(values), 1e-8)
    if values[0] < -1e-8 and abs(step[0]) * np.sqrt(-values[0]) < 0.5:
        step[0] = np.copysign(0.5 / np.sqrt(-values[0]), along[0])
    return vectors @ step / scale


def _damped(precision: Precision, scale: Array) -> Factor:
    for damping in 10.0 ** np.array([-8, -4, -2, -1, -0.5, 0, 0.5, 1, 2, 4, 8, 16, 32, 64]):
        if factor := precision.factor(damping * scale**2):
            return factor
    raise np.linalg.LinAlgError("the Hessian is not finite")


def _softest(precision: Precision) -> Array:
    """The scaled direction of least curvature, by inverse iteration."""
    scale = _scales(precision)
    factor, vector = _damped(precision, scale), np.random.default_rng(0).standard_normal(len(scale))
    for _ in range(20):
        vector = scale * factor.solve(scale * vector)
        vector /= np.linalg.norm(vector)
    return vector


def _conclude(target: Smooth, end: Climb, is_stationary: bool, path: list[Array]) -> Climb:
    """Classify the point at which a search stopped."""
    scale, stride = _scales(end.precision), end.point - path[0]
    if not is_stationary:
        late = (end.point - path[len(path) // 2]) * (_secant(target, end.point, end.precision) == 0)
        if np.abs(stride).max() > FAR and np.abs(late).max() > 1:
            return end.ended(Ending.RISING, late, late)
        return end.ended(Ending.STUCK, end.direction, end.direction * scale)
    if end.factor is None:
        flat = _flat_directions(end.precision)
        blame = np.linalg.norm(flat, axis=1)
        has_faded = np.abs(end.precision.diagonal()) < 1e-12 * np.abs(target.precision(path[0]).diagonal())
        if (has_faded & (blame > 0.02)).any():
            return end.ended(Ending.RISING, stride * (blame > 0.02), blame)
        return end.ended(Ending.FLAT, flat[:, 0] / scale, blame)
    # On a plateau the decrement vanishes too. Beyond a true maximum the density falls within an sd or so.
    length = np.sqrt(abs(end.direction @ end.precision.times(end.direction)))
    if len(path) > 1 and length > 0:
        onward = end.direction / length
        if target.logp(end.point + np.array([[0.01], [1]]) * onward).max() > end.logp - 1e-9:
            return end.ended(Ending.RISING, onward, onward / np.sqrt(end.factor.variances))
    return end


def _flat_directions(precision: Precision) -> Array:
    if len(precision.diagonal()) > _DENSE_SPECTRUM:
        return _softest(precision)[:, None]
    values, vectors = _spectrum(precision.dense(), _scales(precision))
    return vectors[:, values <= max(values[0], _FLAT)]
