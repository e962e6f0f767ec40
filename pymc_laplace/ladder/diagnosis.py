"""Why a search found no mode, and whether that means that the posterior is improper."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pymc_laplace.contracts.target import Smooth
from pymc_laplace.density.bound import BoundModel
from pymc_laplace.density.density import Density
from pymc_laplace.density.labels import user_labels
from pymc_laplace.density.space import Space
from pymc_laplace.errors import LaplaceError, quoted
from pymc_laplace.methods.gaussian.ending import BLAME_SHARE, FAR, SAME_HEIGHT
from pymc_laplace.methods.gaussian.newton import TRIAL_STEPS, Climb, Ending, climb
from pymc_laplace.support import differences
from pymc_laplace.support.arrays import Array

_NEGLIGIBLE = 30.0
"""A plateau this far below the mode is never reached, by any method."""
_DISTANCES, _LOG_DISTANCES = 4.0 ** np.arange(1, 14), np.array([10.0, 20.0])
"""In sds, and on a log scale. Both end near a factor of 10⁸, where half of a float's digits are lost."""
_LEVEL = 0.01
"""A change of the log density that is far above rounding, and far below what a proper tail loses."""
_HUGE_LOG = 25.0
"""At e²⁵, adding a number of order 1 leaves only five of its digits."""
_MOST_UNCONFINED = 200
"""More flat priors than this are a field that a Potential confines, and walking each would cost more than the fit."""
_UNITLESS = ("log", "logodds", "interval", "simplex", "ordered", "cholesky-cov-packed", "cholesky_corr", "chain")
"""The transforms whose coordinates are, or may be, logarithms or logits."""
_ENDLESS_WIDTH = 1e4
"""In conditional sds. A direction this wide has 1e-8 of the curvature, and counts as flat."""
_STAYED_AWAY = 0.25
"""The share of its offset that a search must keep. One that returns to the same mode keeps none."""
_OPEN_FALL = 0.5
"""Over `_LOG_DISTANCES`, a smaller fall means a tail heavier than x^-1.05, which counts as improper."""
_PART_WAY = np.array([0.4, 0.6])
"""Two shares of the way back from a huge value. Any two well clear of both ends would do."""


def named(bound: BoundModel, coordinates: Array) -> str:
    return quoted(user_labels(bound.model, bound.space, coordinates))


def _unconfined(bound: BoundModel) -> tuple[Array, Array]:
    """Masks of the coordinates that no proper prior confines: in either direction, and only upwards."""
    both, upwards = np.zeros((2, bound.space.size), bool)
    for variable, span in bound.space.spans.items():
        if variable.rv in bound.graphs.improper:
            (upwards if variable.transform_name == "log" else both)[span] = True
    return both, upwards


def refuse_if_improper(bound: BoundModel, target: Smooth, end: Climb, index: Array) -> None:
    """`end` is a search on `target`, whose coordinates are `index` of the model's."""
    if end.ending not in (Ending.FLAT, Ending.RISING):
        return
    both, upwards = (mask[index] for mask in _unconfined(bound))
    is_free = both | (upwards & ((end.direction > 0) | (end.ending is Ending.FLAT)))
    involved = end.involved[is_free[end.involved]]
    if not len(involved):
        return
    if end.ending is Ending.FLAT and _is_ridge(target, end):
        raise LaplaceError(
            f"The posterior is improper: the data do not identify {named(bound, index[end.involved])}, since the "
            "density stays level when they move together. Give them proper priors, or remove the redundant one."
        )
    if end.ending is Ending.RISING and involved[0] == end.involved[0]:
        onward = end.point + end.direction * is_free
        if not -np.inf < target.logp(onward[None])[0] < end.logp - 1:
            raise running_off(bound, index[involved])


def confirmed(bound: BoundModel, end: Climb, start: Array) -> Climb:
    """A long way shows a run-off only on a log or logit scale. In a parameter's own units it may be nothing."""
    if end.ending is not Ending.RISING:
        return end
    unitless = bound.space.coordinates(v for v in bound.space.variables if v.transform_name in _UNITLESS)
    ran_off = unitless[(np.abs(end.point - start)[unitless] > FAR) & (end.direction[unitless] != 0)]
    ran_off = ran_off[np.abs(end.direction[ran_off]) > BLAME_SHARE * np.abs(end.direction[unitless]).max(initial=1)]
    return replace(end, involved=ran_off) if len(ran_off) else replace(end, ending=Ending.STUCK)


def running_off(bound: BoundModel, coordinates: Array) -> LaplaceError:
    return LaplaceError(
        f"The posterior is improper: the density does not fall as {named(bound, coordinates)} grow without bound, "
        "as when a predictor separates the outcomes or the data are too few. Give them proper priors."
    )


def _is_ridge(target: Smooth, end: Climb) -> bool:
    """Whether a search from further along the flat direction ends as high, somewhere else."""
    width = differences.widths(target.logp, end.point, end.direction[None])[0]
    if width > _ENDLESS_WIDTH:
        return True
    offset = width * end.direction
    other = climb(target, end.point + offset, most_steps=TRIAL_STEPS)
    return other.logp > end.logp - SAME_HEIGHT and (other.point - end.point) @ offset > _STAYED_AWAY * offset @ offset


def refuse_open_tails(bound: BoundModel, logp: Callable[[Array], Array], point: Array, sd: Array, index: Array) -> None:
    """Raise if, along an unconfined coordinate, far intervals of growing length hold no less mass."""
    both, upwards = (mask[index] for mask in _unconfined(bound))
    if not 0 < (both | upwards).sum() <= _MOST_UNCONFINED:
        return
    floor = logp(point[None])[0] - _NEGLIGIBLE
    may_be_walled = np.isin(index, bound.space.coordinates(bound.space.behind(bound.potential_terms)))
    axes = np.flatnonzero(both).repeat(2)
    steps = (axes[:, None] == np.arange(len(point))) * sd * np.resize([1, -1], (len(axes), 1))
    faulty = {*axes[_never_fall(logp, point, steps, floor, may_be_walled[axes])]}
    faulty |= {axis for axis in np.flatnonzero(upwards) if _is_open_upwards(logp, point, axis, floor)}
    if faulty:
        raise running_off(bound, index[sorted(faulty)])


def _never_fall(logp: Callable[[Array], Array], point: Array, steps: Array, floor: float, has_wall: Array) -> Array:
    """For each step's direction. A density that stays level until it overflows or is lost to rounding goes on."""
    is_open, is_going = np.zeros(len(steps), bool), np.ones(len(steps), bool)
    before, last, plateau = np.full((3, len(steps)), np.nan)
    for distance in _DISTANCES:
        if not is_going.any():
            break
        latest = np.full(len(steps), np.nan)
        latest[is_going] = logp(point + distance * steps[is_going])
        is_open |= (np.abs(latest - plateau) > _NEGLIGIBLE) & ~has_wall
        plateau = np.where(np.abs(latest - plateau) < 1, plateau, np.nan)
        plateau = np.where(np.abs(latest - last) < _LEVEL, latest, plateau)
        before, last, is_going = last, latest, latest + np.log(distance) > floor
    return is_open | (is_going & (last + np.log(_DISTANCES[1] / _DISTANCES[0]) > before - _LEVEL))


def _is_open_upwards(logp: Callable[[Array], Array], point: Array, axis: int | np.integer, floor: float) -> bool:
    """On a log scale, where the Jacobian makes equal steps intervals of growing length."""
    near, far = logp(point + np.outer(_LOG_DISTANCES, np.arange(len(point)) == axis))
    is_level = bool(far > near - _OPEN_FALL and near > floor)
    return is_level or (point[axis] > _HUGE_LOG and _is_level_below(logp, point, axis))


def _is_level_below(logp: Callable[[Array], Array], point: Array, axis: int | np.integer) -> bool:
    """Whether only the Jacobian changes on the way up to a huge value, so that rounding alone made it a mode."""
    offsets = _PART_WAY * point[axis]
    values = logp(point - np.outer(offsets, np.arange(len(point)) == axis)) + offsets
    return bool(abs(values[0] - values[1]) < _LEVEL)


def refuse_unless_funnel(bound: BoundModel, searched: Space, path: Array, involved: Array) -> None:
    """A density of the `searched` variables rose without bound along `path`, a start and an end.

    Raise unless it could still be integrable: if a prior made it rise, or one value can be fitted exactly.
    """
    priors = [bound.terms[variable.rv] for variable in searched.variables]
    before, after = Density(bound.space, priors).logp(path)
    is_hierarchical = any(len({*bound.space.behind([prior])} & {*searched.variables}) > 1 for prior in priors)
    has_prior_neck = after > before + 1 or is_hierarchical or bool(bound.model.potentials)
    if not (has_prior_neck or searched.size >= bound.observation_count or bound.density.has_mixture):
        raise LaplaceError(
            f"The posterior is improper: the density grows without bound as {named(bound, involved)} run to a limit, "
            "as when a scale shrinks to zero because the model fits the data exactly. Check the data, or use a prior "
            "that keeps them away from that limit."
        )


def no_mode(bound: BoundModel, end: Climb) -> str:
    """The symptom, for a posterior that may well be proper."""
    names = named(bound, end.involved)
    return {
        Ending.FLAT: f"the Hessian at the mode is singular in {names}",
        Ending.RISING: f"the density has no joint mode, but keeps rising along {names}, as in a funnel",
        Ending.STUCK: f"the density peaks at a kink, a wall or a funnel's neck in {names}, where it has no Hessian",
    }[end.ending]
