"""Newton steps along a wall, beyond which the density is zero.

A search that runs into a wall stalls there, wherever the other coordinates happen to be. With the wall's normal n,
the step H⁻¹(g - λn) that has nᵀ step = 0 goes on to the highest point along it.
"""

from collections.abc import Callable, Iterator

import numpy as np

from pymc_laplace.linalg.base import Precision
from pymc_laplace.support.arrays import TINY, Array

PINNING = 1e8
"""A coordinate whose precision is raised by this factor stays put, and the others keep half of their digits."""
_CLEARANCE = 1e-3
"""The share of the blocked step by which to back away, so that distances to the wall can be measured."""
_BISECTIONS = 20
"""The normal is then right to 1e-5, so that a step of many sds stays within the clearance."""


def sliding_steps(
    logp: Callable[[Array], Array], point: Array, slope: Array, blocked: Array, precision: Precision
) -> Iterator[tuple[Array, Array]]:
    """Starts and steps: first with all coordinates held that run into a wall, then along a single oblique wall."""
    inside = point - _CLEARANCE * blocked
    diagonal = np.abs(precision.diagonal()) + TINY
    reach = np.maximum(np.abs(blocked), np.sqrt(abs(slope @ blocked) / diagonal))
    offsets = np.vstack([np.diag(reach), -np.diag(reach)])
    offsets = offsets[~np.isfinite(logp(inside + offsets))]
    is_held = offsets.any(axis=0)
    if pinned := precision.factor(is_held * PINNING * diagonal):
        yield point, ~is_held * pinned.solve(~is_held * slope)
    if is_held.sum() > 1 and (factor := precision.factor()):
        hits = offsets * _share_to_wall(logp, inside, offsets)[:, None]
        normal = (hits / (hits**2).sum(axis=1, keepdims=True)).sum(axis=0)
        free, across = factor.solve(slope), factor.solve(normal)
        yield inside, free - across * (normal @ free) / (normal @ across)


def _share_to_wall(logp: Callable[[Array], Array], inside: Array, offsets: Array) -> Array:
    """Of each offset, by bisection of its logarithm."""
    low, high = np.full(len(offsets), 2 * np.log(_CLEARANCE)), np.zeros(len(offsets))
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        is_inside = np.isfinite(logp(inside + np.exp(middle)[:, None] * offsets))
        low, high = np.where(is_inside, middle, low), np.where(is_inside, high, middle)
    return np.exp(high)
