"""The target's density along single marginals, far beyond where the draws reach.

Each line moves one coordinate, and the others follow as the approximation expects. In the approximation's own
coordinates, the density along it should be standard normal. It is integrated by quadrature, so the verdict holds
for tails and for quantities that magnify them, and has no noise.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pymc_laplace.checks.promise import EXEMPT_MASS, MARGIN, Error, Errors
from pymc_laplace.checks.quantities import Scale
from pymc_laplace.checks.stein import FEWEST_PAIRS, antithetic, typical_probe
from pymc_laplace.checks.suspects import rank
from pymc_laplace.contracts.approximation import Image, Transport, log_normal
from pymc_laplace.contracts.candidate import Quantities
from pymc_laplace.contracts.target import GRADIENT_COST, Target
from pymc_laplace.support.arrays import BLOCK_ELEMENTS, HUGE, TINY, Array, blocks

_STEPS = np.linspace(-4.5, 4.5, 11)
"""On these, the trapezoid rule integrates a Gaussian's first two moments to 1e-5."""
_NORMAL = np.exp(-(_STEPS**2) / 2) / np.exp(-(_STEPS**2) / 2).sum()
_PRECISIONS, _FARTHEST_SHIFT = (0.25, 4.0), 3.0
"""A normal further than this from the standard one fails in any case, and would leave the steps' range."""
_TILTED = 0.3
"""A smaller slope moves the line's mass too little to change its shape."""
_ONWARD, _FARTHEST = np.array([1.35, 1.9]), 500.0
"""Factors by which a line's ends move out, so that eight rounds reach the farthest, in sds."""
_NEGLIGIBLE, _FLOOR = -16.0, -1e3
"""Even out to `_FARTHEST`, a tail below the first holds less than the exempt mass. At the second it underflows."""
_MOST_ROUNDS, _TOLERANCE, _SUBSTEPS = 12, 0.02, 8
"""A budget of refinements, the error allowed in an interpolated log density, and the cells in each interval."""
_WORK, _FEWEST, _MOST = 2e7, 2, 12
"""Lines are taken in batches of about this much work."""
_SHARE = 0.7
"""The part of each limit that shapes may take up. The rest is for the errors that a line does not see."""
_DEPTH_DISCOUNT = 3
"""An error counts by this root of the density, since a variance weights the tails more than their mass."""
_COORDINATE_COST = 20
"""A rough allowance for mapping each coordinate."""
_TAILS = (0.05, 0.95)
"""The quantiles that the promise covers."""


@dataclass(frozen=True)
class Line:
    """`heights` is the log density at `steps` along a unit `direction` of the noise, and `values` the quantities.

    Gradients at typical draws would move a standard normal to the mean `shift` and the sd `width`. That much is
    judged elsewhere, with the other coordinates averaged over, so only the remaining shape counts here. The heights
    include the slope `tilt`, which those coordinates add on average but not at their centre.
    """

    direction: Array
    steps: Array
    heights: Array
    values: Array
    shift: float
    width: float
    tilt: float = 0.0

    @cached_property
    def _curvatures(self) -> tuple[Array, Array]:
        """The second divided differences at the left and right end of each interval."""
        slopes = np.diff(self.heights) / np.diff(self.steps)
        inner = np.diff(slopes) / (self.steps[2:] - self.steps[:-2])
        return np.append(inner[0], inner), np.append(inner, inner[-1])

    def wanted_steps(self) -> Array:
        """Further out where the density is not yet negligible, and between steps that do not predict it."""
        relative = self.heights - self.heights.max()
        left, right = self._curvatures
        ends = self.steps[[0, -1]][(relative[[0, -1]] > _NEGLIGIBLE) & (np.abs(self.steps[[0, -1]]) < _FARTHEST)]
        top = np.maximum(relative[1:], relative[:-1])
        error = np.abs(left - right) * np.diff(self.steps) ** 2 / 8
        is_coarse = (top > _NEGLIGIBLE) & (error * np.exp(top / _DEPTH_DISCOUNT) > _TOLERANCE)
        return np.append(np.outer(ends, _ONWARD), (self.steps[1:] + self.steps[:-1])[is_coarse] / 2)

    def extended(self, steps: Array, heights: Array, values: Array) -> Line:
        steps, heights = np.append(self.steps, steps), heights + self.tilt * steps
        order = steps.argsort()
        heights, values = np.append(self.heights, heights), np.vstack([self.values, values])
        return replace(self, steps=steps[order], heights=heights[order], values=values[order])

    def cells(self, substeps: int) -> tuple[Array, Array]:
        """The edges of a finer grid, and the mass between them. The harmonic mean of curvatures cannot overshoot."""
        left, right = self._curvatures
        lengths = np.diff(self.steps)[:, None]
        bend = np.where(left * right > 0, 2 * left * right / (left + right + TINY), 0)[:, None]
        share = (np.arange(substeps) + 0.5) / substeps
        heights = self.heights[:-1, None] + np.diff(self.heights)[:, None] * share
        heights -= bend * lengths**2 * share * (1 - share)
        masses = (np.exp(heights - heights.max()) * lengths).ravel()
        edges = np.append(self.steps[:-1, None] + lengths * (share - share[0]), self.steps[-1])
        return edges, masses / masses.sum()

    def errors(self, sd: Array) -> Errors:
        """Those of the quantities, whose approximate posterior sds are `sd`."""
        edges, masses = self.cells(_SUBSTEPS)
        middles = (edges[1:] + edges[:-1]) / 2
        normal = np.exp(-(((middles - self.shift) / self.width) ** 2) / 2) * np.diff(edges)
        true, drawn = (self._summary(middles, weights / weights.sum()) for weights in (masses, normal))
        others = np.maximum(sd**2 - drawn[1] ** 2, 0)
        true[1], drawn[1] = (np.sqrt(summary[1] ** 2 + others) for summary in (true, drawn))
        mean, spread, *quantiles = np.nan_to_num(np.abs(true - drawn) / true[1]) / _SHARE
        return Errors(Error(mean), Error(spread), Error(np.maximum(*quantiles)))

    def _summary(self, middles: Array, masses: Array) -> Array:
        """The mean, sd and tail quantiles of each quantity, without the exempt mass at either end."""
        below = np.cumsum(masses)
        kept = np.diff(np.clip(np.append(0, below), EXEMPT_MASS / 2, 1 - EXEMPT_MASS / 2))
        weights, values = kept[kept > 0] / kept.sum(), self._values_at(middles[kept > 0])
        mean = weights @ values
        tails = self._values_at(np.interp(_TAILS, below - masses / 2, middles))
        return np.vstack([mean, np.sqrt(weights @ (values - mean) ** 2), tails])

    def _values_at(self, steps: Array) -> Array:
        position = np.interp(steps, self.steps, np.arange(len(self.steps)))
        lower = np.minimum(position.astype(int), len(self.steps) - 2)
        return self.values[lower] + (position - lower)[:, None] * (self.values[lower + 1] - self.values[lower])


class Surveyor:
    """Follows lines through one approximation. `order` lists the coordinates that are worth one, worst first."""

    def __init__(
        self, target: Target, transport: Transport, quantities: Quantities, scale: Scale, rng: np.random.Generator
    ) -> None:
        self._target, self._transport, self._quantities, self._sd = target, transport, quantities, scale.sd
        self._rng = rng
        affordable = int(_WORK / (len(_STEPS) * (GRADIENT_COST * target.cost + _COORDINATE_COST * target.size)))
        self.batch = int(np.clip(affordable, _FEWEST, _MOST))
        suspects = rank(target, transport, scale.sd[: target.size], quantities.owners, rng)
        # Gradients do not show a step, so cleared coordinates get a line too where that is cheap.
        ranked = suspects.order[: max(suspects.flagged, min(affordable, _MOST))]
        magnified = quantities.magnified[: self.batch // 2]
        self.order = np.array(list(dict.fromkeys([*ranked[:1], *magnified, *ranked])), int)

    def directions(self, coordinates: Array) -> tuple[Array, Array]:
        """Those of the coordinates that the noise moves, and for each the unit direction that moves it fastest."""
        if not len(coordinates):
            return coordinates, np.zeros((0, self._transport.width))
        image = self._image(np.zeros((len(coordinates), self._transport.width)))
        directions = image.pull((coordinates[:, None] == np.arange(self._target.size)).astype(float))
        lengths = np.linalg.norm(directions, axis=1, keepdims=True)
        moved = np.flatnonzero(lengths > 0)
        return coordinates[moved], directions[moved] / lengths[moved]

    def follow(self, coordinates: Array, directions: Array) -> list[Line]:
        lines = self._start(coordinates, directions)
        for _ in range(_MOST_ROUNDS):
            wanted = [line.wanted_steps() for line in lines]
            counts = [len(steps) for steps in wanted]
            if not sum(counts):
                break
            owner = np.repeat(np.arange(len(lines)), counts)
            found = self._in_blocks(self._heights, coordinates, directions, owner, np.concatenate(wanted))
            heights, values = (np.split(array, np.cumsum(counts)[:-1]) for array in found)
            lines = [line.extended(*new) for line, *new in zip(lines, wanted, heights, values, strict=True)]
        return lines

    def errors(self, coordinate: int, line: Line) -> Errors:
        columns = np.append(coordinate, np.arange(self._target.size, len(self._sd)))
        return line.errors(self._sd[columns])._replace(columns=columns)

    def _start(self, coordinates: Array, directions: Array) -> list[Line]:
        owner, steps = np.arange(len(coordinates)).repeat(len(_STEPS)), np.tile(_STEPS, len(coordinates))
        found = self._in_blocks(self._heights_and_residuals, coordinates, directions, owner, steps)
        heights, values, residuals = (np.array(np.split(array, len(coordinates))) for array in found)
        slopes = residuals @ _NORMAL
        precisions = np.clip(1 - residuals @ (_NORMAL * _STEPS), *_PRECISIONS)
        tilts, is_tilted = np.zeros(len(slopes)), np.abs(slopes) > _TILTED
        tilts[is_tilted] = [self._tilt(direction) for direction in directions[is_tilted]]
        shifts = np.clip((slopes + tilts) / precisions, -_FARTHEST_SHIFT, _FARTHEST_SHIFT)
        parts = zip(directions, heights + tilts[:, None] * _STEPS, values, shifts, precisions**-0.5, tilts, strict=True)
        return [Line(direction, _STEPS, *rest) for direction, *rest in parts]

    def _tilt(self, direction: Array) -> float:
        """Thousands of slightly skewed coordinates, all held at their centre, shift a mean that they share."""
        noise = antithetic(FEWEST_PAIRS, len(direction), self._rng)
        noise = np.vstack([0 * direction, noise - np.outer(noise @ direction, direction)])
        centre, *others = typical_probe(self._target, self._transport, noise).residuals @ direction
        changes = np.reshape(others, (-1, 2)).mean(axis=1) - centre
        return float(changes.mean()) if abs(changes.mean()) > changes.std() * MARGIN else 0.0

    def _in_blocks(
        self,
        evaluate: Callable[..., Sequence[Array]],
        coordinates: Array,
        directions: Array,
        owner: Array,
        steps: Array,
    ) -> list[Array]:
        parts = [
            evaluate(coordinates[owner[block]], directions[owner[block]], steps[block])
            for block in blocks(len(steps), max(1, BLOCK_ELEMENTS // self._target.size))
        ]
        return [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]

    def _image(self, noise: Array) -> Image:
        return self._transport.given(self._transport.typical_conditions(len(noise)))(noise)

    def _heights(self, coordinates: Array, directions: Array, steps: Array) -> tuple[Array, Array]:
        image = self._image(steps[:, None] * directions)
        heights = self._target.logp(image.points) + image.log_volume
        return self._floored(heights), self._watched(image.points, coordinates)

    def _heights_and_residuals(self, coordinates: Array, directions: Array, steps: Array) -> tuple[Array, ...]:
        found = typical_probe(self._target, self._transport, steps[:, None] * directions)
        heights = found.log_ratios + log_normal(found.noise) + self._transport.condition_logq(found.conditions)
        residuals = np.where(np.isfinite(heights), np.nan_to_num((found.residuals * directions).sum(axis=1)), 0)
        return self._floored(heights), self._watched(found.points, coordinates), residuals

    @cached_property
    def _central_height(self) -> float:
        image = self._image(np.zeros((1, self._transport.width)))
        return float((self._target.logp(image.points) + image.log_volume)[0])

    def _floored(self, heights: Array) -> Array:
        return np.fmax(np.nan_to_num(heights - self._central_height, nan=_FLOOR, posinf=0), _FLOOR)

    def _watched(self, points: Array, coordinates: Array) -> Array:
        values = np.column_stack([points[np.arange(len(points)), coordinates], self._quantities.derived(points)])
        return np.clip(np.nan_to_num(values), -HUGE, HUGE)


def shape_errors(surveyor: Surveyor) -> Errors:
    """The worst over the first batch of lines. If the likeliest suspects are sound, so are the others."""
    coordinates, directions = surveyor.directions(surveyor.order[: surveyor.batch])
    lines = surveyor.follow(coordinates, directions) if len(coordinates) else []
    found = [surveyor.errors(coordinate, line) for coordinate, line in zip(coordinates, lines, strict=True)]
    return max(found, key=Errors.share, default=Errors(Error(), Error()))
