"""A fit of the density that the user wrote: checked against PyTensor, and cut off by no Op that failed."""

from collections.abc import Callable, Sequence

import numpy as np

from pymc_laplace.density.bound import BoundModel
from pymc_laplace.density.density import Density, impossible_if_nan
from pymc_laplace.density.hessian import sum_of
from pymc_laplace.density.space import Space
from pymc_laplace.errors import LaplaceError
from pymc_laplace.support import differences
from pymc_laplace.support.arrays import Array, blocks
from pymc_laplace.tape import OpError, Program, watching

_AUDIT_WORK, _FEWEST_AUDITED, MOST_AUDITED = 3e6, 2, 16
"""Draws are audited up to this many elementwise operations, a few milliseconds, and within these counts."""
_STRETCH = 3.0
"""Draws are also tried this many times as far from their mean, where a wall that held them back would show."""
_STALL_STEPS = np.logspace(-8, -1, 8)
"""Relative steps from the point at which a search gave up, to find a wall that it may have run into."""
_NEIGHBOURS, _STEP, _MOST_FAILING = 2_000, 0.5, 2
"""Of so many points 0.5 sds from a draw, 2 lie beyond a wall 3.3 sds out, which cuts off 1/2,000 of the mass."""
_NEGLIGIBLE = 8.0
"""The fall of the log density over 4 sds, beyond which lies 1/30,000 of the mass."""
_BISECTIONS, _MOST_BISECTED = 30, 16
"""Enough steps for a density that vanishes like √x at the wall to fall by more than `_NEGLIGIBLE`."""
_FEWEST_FOR_SPREAD = 10
"""The differences of fewer draws do not show the posterior's scale."""


def fit_faithfully[T](
    bound: BoundModel, start: Array, run: Callable[[BoundModel], tuple[T, Array]]
) -> tuple[BoundModel, T]:
    """`run` gives a result and its draws. It is repeated, with more terms left to PyTensor, until the tape agrees."""
    while True:
        with watching() as seen:
            try:
                result, draws = run(bound)
            except OpError:
                raise
            except Exception as error:
                if (corrected := _corrected_after_an_error(bound, start)) is not bound:
                    bound = corrected
                    continue
                if not seen.description:
                    raise
                raise LaplaceError(f"{seen.description}. The fit then failed: {error}") from error
        typical = _audited(draws, bound.density.cost + bound.density.overhead)
        centre = _audited(draws, 0).mean(axis=0)
        failing, description = _failures_beside(bound.density, draws) if seen.description else (draws[:0], "")
        stretched = np.where(bound.space.is_discrete, typical, centre + _STRETCH * (typical - centre))
        if (corrected := bound.corrected(typical, np.vstack([stretched, failing]))) is not bound:
            bound = corrected
        elif len(failing):
            raise LaplaceError(
                f"{description}. That happens right beside the posterior's draws, as at "
                f"{bound.space.describe(failing[0])}, so it would cut off mass. Make the Op work there, or bound "
                "the parameters by their priors."
            )
        else:
            return bound, result


def faithful_outputs(
    bound: BoundModel, names: Sequence[str], space: Space, draws: Array, rng: np.random.Generator
) -> tuple[BoundModel, list[Array]]:
    """The named variables and Deterministics at `draws`, which hold the coordinates of `space`."""
    while True:
        with watching() as seen:
            values = space.evaluate(bound.outputs(names), draws, bound.noise, rng)
        computed = (array for array in values if array.dtype == float and not np.may_share_memory(array, draws))
        totals = sum((array.sum(axis=tuple(range(1, array.ndim))) for array in computed), np.zeros(len(draws)))
        work = sum(array[0].size for array in values) + Program([*space.nodes, bound.noise], bound.outputs(names)).cost
        points = np.vstack([_audited(draws, work), draws[~np.isfinite(totals)][:_FEWEST_AUDITED]])
        if (corrected := bound.with_corrected_outputs(names, space, points)) is not bound:
            bound = corrected
        elif seen.description:
            raise LaplaceError(
                f"{seen.description}. That happens at some of the posterior's draws, in a Deterministic. Make the Op "
                "work there, or leave that Deterministic out of `var_names`."
            )
        else:
            return bound, values


def _audited(draws: Array, work: float) -> Array:
    count = int(np.clip(_AUDIT_WORK // (work + 1), _FEWEST_AUDITED, MOST_AUDITED))
    return draws[:: max(1, len(draws) // count)][:count]


def _corrected_after_an_error(bound: BoundModel, start: Array) -> BoundModel:
    """There are no draws, so the tape is audited near the start and around the highest point that was reached."""
    rng, start = np.random.default_rng(0), np.nan_to_num(start, posinf=0, neginf=0)
    highest = start if bound.density.highest is None else bound.density.highest
    noise = rng.standard_normal((1 + _FEWEST_AUDITED, len(start))) * ~bound.space.is_discrete
    steps, near_start = _STALL_STEPS[:, None] * noise[0] * (1 + np.abs(highest)), start + _STALL_STEPS[-1] * noise[1:]
    return bound.corrected(near_start, np.vstack([start, highest + steps, highest - steps]))


def _failures_beside(density: Density, draws: Array) -> tuple[Array, str]:
    """Points beside the draws at which an Op fails, if they stand for mass that matters; and how it failed."""
    rng, evaluate = np.random.default_rng(0), _Evaluator(density)
    origins, first, second = rng.integers(len(draws), size=(3, _NEIGHBOURS))
    has_spread = len(draws) >= _FEWEST_FOR_SPREAD
    widths = None if has_spread else np.nan_to_num(differences.widths(density.logp, draws[0], np.eye(density.size)))
    origin_parts, point_parts, heights, count = [], [], [], 0
    for block in blocks(_NEIGHBOURS, evaluate.length):
        inside = draws[origins[block]]
        if widths is None:
            points = inside + _STEP / np.sqrt(2) * (draws[first[block]] - draws[second[block]])
        else:
            points = inside + widths * rng.standard_normal(inside.shape)
        points = np.where(density.space.is_discrete, inside, points)
        logp, has_failed = evaluate(points)
        heights.append(logp[np.isfinite(logp)])
        if count < _MOST_BISECTED:
            origin_parts.append(inside[has_failed])
            point_parts.append(points[has_failed])
        count += has_failed.sum()
    inside, failing = (np.vstack(parts)[:_MOST_BISECTED] for parts in (origin_parts, point_parts))
    if count <= _MOST_FAILING:
        return draws[:0], ""
    usual = np.concatenate(heights)
    lowest = np.quantile(usual, 0.05) - _NEGLIGIBLE if len(usual) else -np.inf
    matters = _density_at_the_wall(evaluate, inside, failing) >= lowest
    return (failing[matters], evaluate.description) if count * matters.mean() > _MOST_FAILING else (draws[:0], "")


def _density_at_the_wall(evaluate: _Evaluator, inside: Array, outside: Array) -> Array:
    """The log density just before the Op fails, between pairs of points. Infinite where it fails at both."""
    logp, has_failed = evaluate(inside)
    for _ in range(_BISECTIONS):
        middle = (inside + outside) / 2
        found, is_outside = evaluate(middle)
        inside, outside = np.where(is_outside[:, None], [inside, middle], [middle, outside])
        logp = np.where(is_outside, logp, found)
    return np.where(has_failed, np.inf, logp)


class _Evaluator:
    """The log density at points, and whether an Op failed at each."""

    def __init__(self, density: Density) -> None:
        self._space, self._program = density.space, Program(density.space.nodes, [sum_of(density.terms)])
        self.length, self.description = self._program.batch_length(), ""

    def __call__(self, points: Array) -> tuple[Array, Array]:
        with watching() as seen:
            logp = self._program(*self._space.split(points))[0]
        self.description = self.description or seen.description
        return impossible_if_nan(logp), np.isin(np.arange(len(points)), list(seen.members))
