"""Which derived quantities to watch. A Deterministic may have a value for each row, so only some of each can be."""

from typing import NamedTuple

import numpy as np

from pymc_laplace.contracts.approximation import Transport
from pymc_laplace.contracts.candidate import Outputs, Quantities
from pymc_laplace.support.arrays import Array

_PAIRS = 16
"""Enough to rank quantities by their curvature to within a quarter."""
_MOST_CURVED, _MOST_SPREAD = 32, 64
"""About as many columns as a small model has anyway, so that watching them at most doubles a check's work."""
_MAGNIFYING = 0.3
"""The curvature of a log-normal with this σ, whose sd rests on scores up to 2.5, where few of a probe's draws fall."""
_MOST_MAGNIFIED = 4
"""A budget, since each one's coordinate gets a line of its own."""
_SCALE_DRAWS, _SCALE_ELEMENTS = 200, 1e7
"""So many draws give each sd to 5%, which changes an estimated error by as little."""
_BULK = (0.01, 0.99)
"""Quantiles at which a derived quantity is cut off, so that one extreme draw does not decide its sd."""
_ROUNDING, _LEAST_SD = 1e-13, 1e-150
"""A relative error of some hundreds of ulps, and an sd whose square is still a normal float."""
_SMOOTH_SHARE = 0.5
"""A quantity with fewer distinct values among its draws is a step function. A smooth one has no ties."""


def watched(outputs: Outputs, owners: Array, transport: Transport, rng: np.random.Generator) -> Quantities:
    """The most curved quantities, which magnify errors, and others spread evenly over each variable."""
    if not len(outputs.owners):
        return Quantities(owners)
    half = rng.standard_normal((_PAIRS, transport.width))
    noise = np.vstack([np.zeros((1, transport.width)), half, -half])
    conditions = np.vstack([transport.typical_conditions(len(noise)), transport.conditions(_PAIRS, rng)])
    points = transport.given(conditions)(np.vstack([noise, half])).points
    values = outputs(points)
    # A step function is bounded, and so as accurate as the bulk of its arguments.
    is_smooth = (np.diff(np.sort(values[-_PAIRS:], axis=0), axis=0) > 0).mean(axis=0) > _SMOOTH_SHARE
    curvature = np.where(is_smooth & np.isfinite(values).all(axis=0), _curvature(values[: len(noise)]), -1)
    ranked = np.argsort(-curvature)[: min(_MOST_CURVED, np.count_nonzero(curvature >= 0))]
    chosen = np.union1d(ranked, _spread(np.flatnonzero(curvature >= 0), outputs.owners))
    magnifying = ranked[curvature[ranked] > _MAGNIFYING][:_MOST_MAGNIFIED]
    magnified = _drivers(points[: len(noise)], values[: len(noise), magnifying])
    return Quantities(owners, outputs.only(chosen), magnified, chosen)


def _halves(values: Array) -> tuple[Array, Array]:
    """The even and odd parts, from rows that hold the centre, some draws and then their mirror images."""
    up, down = np.split(values[1:] - values[0], 2)
    return (up + down) / 2, (up - down) / 2


def _curvature(values: Array) -> Array:
    """How far a quantity bends within one sd: about σ, for a log-normal."""
    even, odd = _halves(values)
    return np.nan_to_num(2 * np.abs(even).mean(axis=0) / np.sqrt((odd**2).mean(axis=0)), posinf=1 / _MAGNIFYING)


def _spread(columns: Array, owners: Array) -> Array:
    groups = np.split(columns, np.flatnonzero(np.diff(owners[columns])) + 1)
    each = max(2, _MOST_SPREAD // len(groups))
    picks = [group[np.linspace(0, len(group) - 1, each).astype(int)] for group in groups if len(group)]
    return np.concatenate([columns[:0], *picks])


def _drivers(points: Array, values: Array) -> Array:
    """For each quantity, the coordinate with which it moves most closely. Ranks undo the quantity's curvature."""
    moves, ranks = points - points.mean(axis=0), values.argsort(axis=0).argsort(axis=0) - (len(values) - 1) / 2
    closeness = np.nan_to_num(np.abs(ranks.T @ moves) / np.linalg.norm(moves, axis=0), posinf=0)
    return np.array(list(dict.fromkeys(closeness.argmax(axis=1))), int)


class Scale(NamedTuple):
    """Each quantity's mean and sd within the limits `low` and `high`, which cut off a derived quantity's tails."""

    mean: Array
    sd: Array
    low: Array | float = -np.inf
    high: Array | float = np.inf

    def scores(self, values: Array) -> Array:
        return (np.clip(values, self.low, self.high) - self.mean) / self.sd


def scale_of(quantities: Quantities, transport: Transport, rng: np.random.Generator) -> Scale:
    """From a few draws, which cost no evaluation of the density."""
    count = int(np.clip(_SCALE_ELEMENTS / transport.size, 2 * _PAIRS, _SCALE_DRAWS))
    values = np.nan_to_num(quantities(transport.sample(count, rng).points))
    low, high = np.full((2, values.shape[1]), np.inf) * [[-1], [1]]
    ordered = np.sort(values[:, transport.size :], axis=0)
    low[transport.size :], high[transport.size :] = ordered[(np.array(_BULK) * count).astype(int)]
    values = np.clip(values, low, high)
    mean, sd = values.mean(axis=0), values.std(axis=0)
    return Scale(mean, np.where(varies(mean, sd), sd, np.inf), low, high)


def varies(mean: Array, sd: Array) -> Array:
    """Whether by more than rounding error."""
    return sd > _ROUNDING * np.abs(mean) + _LEAST_SD
