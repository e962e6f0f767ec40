"""Long ridges, straight or curved, which a Gaussian's own draws never reach.

One coordinate is moved far out, with the others at their conditional mode. Laplace's formula for those others then
gives that coordinate's marginal density (Tierney and Kadane 1986, JASA 81; INLA's full Laplace strategy). A thin arm
with a hundredth of the mass can hold most of a variance, so each one that does gets Gaussians of its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pymc_laplace.checks.promise import EXEMPT_MASS
from pymc_laplace.checks.suspects import Suspects
from pymc_laplace.contracts.candidate import Regions
from pymc_laplace.contracts.target import GRADIENT_COST, Target
from pymc_laplace.linalg.base import Factor
from pymc_laplace.methods.gaussian.laplace import Gaussian
from pymc_laplace.methods.gaussian.walls import PINNING
from pymc_laplace.methods.modes.ascent import Climbers
from pymc_laplace.methods.modes.search import Mode
from pymc_laplace.support import progress
from pymc_laplace.support.arrays import Array

_SCREEN, _ENDED = 6.0, -11.0
"""Six sds out, a Gaussian has fallen by 18. A ridge that has fallen by more than 11 holds too little to follow."""
_CURVED = 18.0
"""A climber that gains as much as the Gaussian's whole fall started beside a curved ridge, and may have missed it."""
_SCREEN_ROUNDS, _SCREEN_WORK, _FEWEST_SCREENED = 15, 1e8, 6
"""Budgets: steps for each side, about 0.1 s in all, and the suspects that are screened at any price."""
_NEGLIGIBLE = -13.0
"""The log marginal density, against the mode's, at which a ridge ends: 100 sds of it hold under the exempt mass."""
_TAIL = 3.0
"""In sds. A Gaussian has only 0.13% of its draws beyond this on each side."""
_ON_COURSE, _OFF_COURSE, _LOST = 1.0, 4.0, 40.0
"""How far below the ridge a step along its tangent may land for the next to be longer, shorter, or taken back."""
_NEWTON_STEPS, _ARRIVED = 8, 0.02
"""A budget, and a remaining gain that changes the marginal density by 2%."""
_HEAVY = 0.04
"""A Gaussian has 0.015 of its variance beyond 3 sds on each side. Missing the excess over that costs an sd 1%."""
_FIRST_STRIDE, _SHORTEST_STRIDE = 1.5, 0.02
"""In sds: halfway to the tail, and so short that the ridge has met a wall."""
_LONGER, _SHORTER, _RETRY = 1.6, 0.7, 0.4
"""Factors on a stride that was on course, off course or lost. They affect the number of steps."""
_MOST_STATIONS, _MOST_RIDGES = 40, 24
"""Budgets, since each point on a ridge costs Hessians."""
_LENGTHS = np.array([[1], [0.4], [0.1], [0.02]])
"""Shares of a Newton step, tried in one batch. Any falling sequence would do."""
_COORDINATE_COST = 50
"""A rough allowance for a climber's own work on each coordinate."""
_CELLS, _LEAST_SPAN = 200, 1.01
"""Of the grid over a tail: several cells for each point on the ridge, and a span that is never empty."""
_IGNORED_MASS = EXEMPT_MASS / 4
"""A tail's far end is left out only well below the exempt mass, since its mass is an estimate."""
_WIDENING = 3
"""An allowance for how many times as wide the other coordinates may be out there as at the mode."""
_STRAIGHT = 0.2
"""The mean gap in log density to the tangent line at which the line gets a tail's variance wrong by a fifth."""
_OVERLAP = 0.7
"""A Gaussian's sd along a ridge, in spacings. Above a half, neighbours leave no dip between them."""


class Station(NamedTuple):
    """A point on a ridge. `factor` is the others' precision there, and `height` the log marginal density."""

    point: Array
    logp: float
    factor: Factor
    tangent: Array

    @property
    def height(self) -> float:
        return self.logp - self.factor.log_det / 2


@dataclass(frozen=True)
class Ridge:
    """One side of a marginal. `scores` are the stations' distances from the mode, in the Gaussian's sds."""

    axis: int
    stations: list[Station]
    scores: Array
    heights: Array
    is_straight: bool

    @cached_property
    def _cells(self) -> tuple[Array, Array]:
        """Distances beyond the Gaussian's bulk, and about their shares of the posterior's mass."""
        distances = np.abs(self.scores)
        grid = np.geomspace(_TAIL, max(distances[-1], _LEAST_SPAN * _TAIL), _CELLS)
        masses = np.exp(np.interp(grid, distances, self.heights, right=-np.inf)) * np.gradient(grid)
        return grid, masses / (np.sqrt(2 * np.pi) + masses.sum())

    @cached_property
    def _variances(self) -> Array:
        grid, masses = self._cells
        return masses * grid**2 * (np.cumsum(masses[::-1])[::-1] > _IGNORED_MASS)

    @property
    def variance(self) -> float:
        """What the tail adds to the Gaussian's variance, as a multiple of that."""
        return float(self._variances.sum())

    @property
    def far_half(self) -> tuple[float, float]:
        """The coordinate's value beyond which half of that variance lies, and the mass there."""
        grid, masses = self._cells
        start = int(np.searchsorted(np.cumsum(self._variances), self.variance / 2))
        values = [station.point[self.axis] for station in self.stations]
        return float(np.interp(grid[start], np.abs(self.scores), values)), float(masses[start:].sum())

    def beyond(self, value: float) -> Array:
        """The first station past this value of the coordinate, or the last of all."""
        sign = np.sign(self.scores[-1])
        return next((s for s in self.stations if sign * (s.point[self.axis] - value) > 0), self.stations[-1]).point


def heavy_ridges(target: Target, mode: Mode, suspects: Suspects) -> list[Ridge]:
    """Heaviest first. The likeliest suspects are looked at even where that is dear."""
    affordable = int(
        _SCREEN_WORK / (2 * _SCREEN_ROUNDS * (GRADIENT_COST * target.cost + _COORDINATE_COST * target.size))
    )
    axes = suspects.order[: max(affordable, min(suspects.flagged, _FEWEST_SCREENED))]
    sides = _high_sides(target, mode, axes.repeat(2), np.tile([1.0, -1.0], len(axes))) if len(axes) else []
    ridges = (_follow(target, mode, axis, sign) for axis, sign in sides[:_MOST_RIDGES])
    return sorted((ridge for ridge in ridges if ridge and ridge.variance > _HEAVY), key=lambda ridge: -ridge.variance)


def _high_sides(target: Target, mode: Mode, axes: Array, signs: Array) -> list[tuple[int, float]]:
    """Those on which the density may not yet be negligible far out, highest first. All climb at once to find out."""
    gaussian, floor = mode.gaussian, mode.peak.logp + _ENDED
    held = gaussian.factor.whiten((axes[:, None] == np.arange(target.size)) / gaussian.sd[axes, None])
    climbers = Climbers(target, gaussian, gaussian.at(_SCREEN * signs[:, None] * held), held)
    start = climbers.logp.copy()
    for _ in range(_SCREEN_ROUNDS):
        most_gain = _WIDENING**2 * (climbers.slopes**2).sum(axis=1) / 2
        climbers.is_active &= (climbers.logp < floor) & (climbers.logp + most_gain > floor)
        if not climbers.is_active.any():
            break
        climbers.step()
    has_curved = ~(climbers.logp - start < _CURVED)
    high = np.flatnonzero((climbers.logp >= floor) | climbers.is_active | has_curved)
    return [(int(axes[k]), float(signs[k])) for k in high[np.argsort(-climbers.logp[high])]]


def _follow(target: Target, mode: Mode, axis: int, sign: float) -> Ridge | None:
    """By steps along the tangent, each followed by Newton's method in the other coordinates."""
    gaussian = mode.gaussian
    sd = gaussian.sd[axis]
    pin = PINNING * np.eye(1, target.size, axis)[0] / sd**2
    factor = mode.peak.precision.factor(pin) if mode.peak.is_maximum else None
    slope = gaussian.factor.solve(pin)
    stations = [Station(gaussian.mean, mode.peak.logp, factor or gaussian.factor, slope / slope[axis])]
    stride = _FIRST_STRIDE
    for _ in range(_MOST_STATIONS):
        progress.advance(0, 1)
        guess = stations[-1].point + sign * stride * sd * stations[-1].tangent
        station, gained = _conditional_mode(target, guess, stations[-1], axis, pin if factor else None)
        is_lost = station is None or gained > _LOST
        stride *= _RETRY if is_lost else _SHORTER if gained > _OFF_COURSE else _LONGER if gained < _ON_COURSE else 1
        if station and not is_lost:
            stations.append(station)
        if stride < _SHORTEST_STRIDE or stations[-1].height < stations[0].height + _NEGLIGIBLE:
            break
    return _ridge(target, axis, stations, sd) if len(stations) > 1 else None


def _ridge(target: Target, axis: int, stations: list[Station], sd: float) -> Ridge:
    first = stations[0]
    offsets = np.array([station.point[axis] for station in stations]) - first.point[axis]
    heights = np.array([station.height for station in stations]) - first.height
    on_line = target.logp(first.point + offsets[:, None] * first.tangent) - first.logp
    weights = np.exp(heights) * offsets**2
    is_straight = bool(weights @ np.minimum(np.abs(heights - on_line), 1) < _STRAIGHT * weights.sum())
    return Ridge(axis, stations, offsets / sd, heights, is_straight)


def _conditional_mode(
    target: Target, guess: Array, last: Station, axis: int, pin: Array | None
) -> tuple[Station | None, float]:
    """The station with the guess's value of the coordinate, and how much higher it is than the guess.

    Without a `pin` the Hessian misleads, as at a kink, and the ridge is taken to be straight.
    """
    (logp,), (slope,) = target.logp_grad(guess[None])
    point, start = guess, logp
    station = last._replace(point=guess, logp=logp)
    if pin is None or not np.isfinite(logp):
        return (station, 0.0) if np.isfinite(logp) else (None, np.inf)
    for _ in range(_NEWTON_STEPS):
        factor = target.precision(point).factor(pin)
        slope = np.where(np.arange(len(point)) == axis, 0, slope)
        step = (factor or last.factor).solve(slope)
        tangent = factor.solve(pin) if factor else last.tangent
        station = Station(point, logp, factor or last.factor, tangent / tangent[axis])
        if not slope @ step / 2 > _ARRIVED:
            break
        trials = point + _LENGTHS * step
        values, slopes = target.logp_grad(trials)
        if not values.max() > logp:
            break
        point, logp, slope = (array[values.argmax()] for array in (trials, values, slopes))
    return station, station.logp - start


def tail_regions(ridges: Sequence[Ridge], coordinates: Array | None = None) -> Regions:
    """`coordinates` are the places of the ridges' target in the points, if it is only a section."""
    axes, signs = np.array([ridge.axis for ridge in ridges], int), np.sign([ridge.scores[-1] for ridge in ridges])
    cuts, masses = np.reshape([ridge.far_half for ridge in ridges], (-1, 2)).T
    examples = np.array([ridge.beyond(cut) for ridge, cut in zip(ridges, cuts, strict=True)])
    axes = axes if coordinates is None else coordinates[axes]
    return Regions(
        "long tails",
        lambda points: signs * (points[:, axes] - cuts) > 0,
        masses,
        examples if coordinates is None else None,
    )


def gaussians_along(ridge: Ridge, bulk: Gaussian) -> list[tuple[float, Array, Array]]:
    """For each station in the tail: its share of the variance, its point, and a root of a covariance that reaches
    its neighbours."""
    spacing, found = np.abs(np.gradient(ridge.scores)), []
    for station, score, height, length in zip(ridge.stations, ridge.scores, ridge.heights, spacing, strict=True):
        if abs(score) >= _TAIL and height > _NEGLIGIBLE:
            across = station.factor.root(np.eye(bulk.size))
            rows = np.vstack([across, _OVERLAP * length * bulk.sd[ridge.axis] * station.tangent])
            found.append((np.exp(height) * length * score**2, station.point, np.linalg.qr(rows, mode="r").T))
    return found
