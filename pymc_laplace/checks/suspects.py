"""A ranking of the coordinates by a cheap sign of trouble in their tails.

A few gradients are taken with every coordinate several sds out at once. Where a marginal is as the approximation has
it, the log density's slope in that coordinate is a Gaussian's. A heavy tail or a plateau is flatter, and a wall or
a ridge that curves away is steeper.
"""

from typing import NamedTuple

import numpy as np

from pymc_laplace.checks.stein import typical_probe
from pymc_laplace.contracts.approximation import Transport
from pymc_laplace.contracts.target import Target
from pymc_laplace.support.arrays import Array

_DISTANCES = np.array([3.0, 3.0, 5.0, 5.0])
"""In sds. A tail that starts beyond 5 sds lies 12 below the peak, and holds less than the exempt mass."""
_CLEARED = 0.05
"""A slope within this share of the Gaussian's leaves the sd within half as much."""
_SMALL_STEP = 1e-4
"""Of the noise, over which the map is linear to about four digits."""
_LARGEST_RESIDUAL = 1e3
"""A finite stand-in for a wall. Any value far above a Gaussian's slope would do."""


class Suspects(NamedTuple):
    """The coordinates in the order in which to look along them. Only the first `flagged` show any sign of trouble."""

    order: Array
    flagged: int


def rank(target: Target, transport: Transport, sd: Array, owners: Array, rng: np.random.Generator) -> Suspects:
    """Variables take turns at the head of the order, so that a long one does not crowd out the others."""
    sign = _missing_slope(target, transport, sd, rng)
    by_sign = np.argsort(-sign, kind="stable")
    is_first = np.zeros(len(sign), bool)
    is_first[np.unique(owners[by_sign], return_index=True)[1]] = True
    turn = np.where(is_first, np.cumsum(is_first), np.cumsum(~is_first))
    order = by_sign[np.lexsort((~is_first, turn, sign[by_sign] < _CLEARED))]
    return Suspects(order, int(np.count_nonzero(sign >= _CLEARED)))


def _missing_slope(target: Target, transport: Transport, sd: Array, rng: np.random.Generator) -> Array:
    """Only the odd part counts. The even part adds up the slight skews of all the other coordinates."""
    half = _DISTANCES[:, None] * rng.choice([-1.0, 1.0], (len(_DISTANCES), transport.width))
    found = typical_probe(target, transport, np.vstack([half, -half]))
    up, down = np.split(np.clip(np.nan_to_num(found.residuals, nan=np.inf), -_LARGEST_RESIDUAL, _LARGEST_RESIDUAL), 2)
    directions = np.vstack([0 * half[:1], half, (up - down) / 2])
    points = transport.given(transport.typical_conditions(len(directions)))(_SMALL_STEP * directions).points
    scores, residuals = np.split((points[1:] - points[0]) / _SMALL_STEP / sd, 2)
    missing = residuals * scores / (scores**2 + 1)
    # Too steep a slope has no bound and does less harm, so it counts for less.
    return np.where(missing > 0, np.minimum(missing, 1), np.tanh(-missing) / 2).max(axis=0)
