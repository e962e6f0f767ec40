"""Starts for the mode search, from scans of single coordinates over the whole range of their prior.

A climber finds only the basin that it starts in, and a periodic likelihood has thousands. So wherever the density
along a coordinate goes up and down, the scan is refined until it resolves every peak. There the other coordinates
are allowed one Newton step, which for a sinusoid of unknown amplitude and phase gives the periodogram.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from pymc_laplace.contracts.target import GRADIENT_COST, Target
from pymc_laplace.support.arrays import BLOCK_ELEMENTS, Array, blocks

_ACROSS_PRIOR, _OUTWARD = 24, np.geomspace(4, 250, 10)
"""Even steps and quantiles across the prior's range, and distances from the mode in its sds."""
_WORK, _FEWEST_AXES, _MOST_AXES = 3e7, 3, 24
"""A budget of about 0.03 s for the first grids, and bounds on the coordinates that it covers."""
_OSCILLATING = 4
"""With so many peaks on the first grid, there are likely to be more between its points."""
_SEGMENTS, _FIRST_POINTS, _POINTS_PER_PEAK = 12, 32, 7
"""Unresolved noise has a peak at every third point, so a segment with under half as many is resolved."""
_REFINING_WORK, _MOST_POINTS = 2e10, 400_000
"""This is generous, since no other method can stand in for the scan."""
_ROUNDING = 1e-9
"""A relative bump in the log density that rounding could make on a plateau."""
_TWIN_STEP, _AS_ROUGH = 1e-12, 0.02
"""As a share of a segment. True ripples would need billions of periods in it to change by this much of their height."""
_COORDINATE_COST = 10
"""A rough allowance for copying each coordinate of a point."""
_GRID_POINTS = 3 * _ACROSS_PRIOR
"""About those of a first grid: two sets across the prior, and the outward ones."""
LARGEST_PRIOR_DRAW = 1e12
"""A larger draw of a very vague prior is no use as a start: a unit step from it keeps only four digits."""

type Gain = Callable[[int, Array], Array]
"""From gradients, what a Newton step in the coordinates other than the given one would gain."""


class Scan(NamedTuple):
    """The peaks away from the mode, best first, and whether the scan resolved them all."""

    starts: Array
    is_complete: bool


def scan(target: Target, mode: Array, sd: Array, axes: Array, prior: Array, gain: Gain) -> Scan:
    """As many of the `axes` as are affordable. `prior` holds draws, with NaN where there are none."""
    count = int(
        np.clip(_WORK / (_GRID_POINTS * (target.cost + _COORDINATE_COST * target.size)), _FEWEST_AXES, _MOST_AXES)
    )
    axes, is_complete = axes[:count], True
    grids = [_first_grid(mode[axis], sd[axis], prior[:, axis]) for axis in axes]
    lengths = [len(grid) for grid in grids]
    heights = _along(target.logp, mode, axes.repeat(lengths), np.concatenate([mode[:0], *grids]))
    found = [(np.zeros(0), np.zeros((0, len(mode))))]
    for axis, grid, height in zip(axes, grids, np.split(heights, np.cumsum(lengths)[:-1]), strict=False):
        if len(_peaks(height)) >= _OSCILLATING:
            grid, height, is_resolved = _refined(target, mode, axis, _prior_range(grid, prior[:, axis]), gain)
            is_complete &= is_resolved
        peaks = [peak for peak in _peaks(height) if abs(grid[peak] - mode[axis]) > sd[axis]]
        found.append((height[peaks], _moved(mode, np.full(len(peaks), axis), grid[peaks])))
    heights, starts = map(np.concatenate, zip(*found, strict=True))
    return Scan(starts[np.argsort(-heights)], is_complete)


def _first_grid(centre: float, sd: float, drawn: Array) -> Array:
    drawn = np.sort(drawn[np.abs(drawn) < LARGEST_PRIOR_DRAW])
    grid = [np.array([centre, -centre]), centre + sd * _OUTWARD, centre - sd * _OUTWARD]
    if len(drawn):
        quantiles = drawn[np.linspace(0, len(drawn) - 1, _ACROSS_PRIOR).astype(int)]
        grid += [quantiles, np.linspace(drawn[0], drawn[-1], _ACROSS_PRIOR)]
    return np.unique(np.concatenate(grid))


def _prior_range(grid: Array, drawn: Array) -> Array:
    """The edges of segments of equal prior mass, or of equal length under a flat prior."""
    drawn = drawn[np.abs(drawn) < LARGEST_PRIOR_DRAW]
    levels = np.linspace(0, 1, _SEGMENTS + 1)
    return np.quantile(drawn, levels) if len(drawn) else grid[0] + levels * (grid[-1] - grid[0])


def _peaks(heights: Array) -> Array:
    inner = heights[1:-1] - _ROUNDING * (1 + np.abs(heights[1:-1]))
    return 1 + np.flatnonzero((inner > heights[:-2]) & (heights[1:-1] >= heights[2:]))


def _refined(target: Target, mode: Array, axis: int, edges: Array, gain: Gain) -> tuple[Array, Array, bool]:
    """The grid, the profile density on it, and whether that is resolved. Each segment's points are doubled until so."""

    def profile(points: Array) -> Array:
        logp, slopes = target.logp_grad(points)
        return np.nan_to_num(logp + gain(axis, slopes), nan=-np.inf, posinf=-np.inf, neginf=-np.inf)

    def along(function: Callable[[Array], Array], values: Array) -> Array:
        return _along(function, mode, np.full(len(values), axis), values)

    grids = list(np.linspace(edges[:-1], edges[1:], _FIRST_POINTS + 1).T)
    for function in (profile, target.logp):  # where the gradient is only rounding error, the density may yet be sound
        heights_at = partial(along, function)
        heights = np.split(heights_at(np.concatenate(grids)), len(grids))
        rough = [k for k, height in enumerate(heights) if _is_coarse(height)]
        if (coarse := [k for k in rough if not _is_rounding(heights_at, grids[k], heights[k])]) == rough:
            break
    left = min(_REFINING_WORK / (GRADIENT_COST * target.cost), _MOST_POINTS)
    while coarse := [k for k in coarse if _is_coarse(heights[k])]:
        left -= sum(len(grids[k]) for k in coarse)
        if left < 0:
            break
        for k in coarse:
            middles, places = (grids[k][1:] + grids[k][:-1]) / 2, np.arange(1, len(grids[k]))
            grids[k] = np.insert(grids[k], places, middles)
            heights[k] = np.insert(heights[k], places, heights_at(middles))
    return np.concatenate([g[:-1] for g in grids]), np.concatenate([h[:-1] for h in heights]), not coarse


def _is_coarse(heights: Array) -> bool:
    return _POINTS_PER_PEAK * len(_peaks(heights)) > len(heights)


def _is_rounding(heights_at: Callable[[Array], Array], grid: Array, heights: Array) -> bool:
    """Rounding errors, as of a nearly singular matrix, are as rough between twin points as between distant ones."""
    twins = heights_at(grid + _TWIN_STEP * (grid[-1] - grid[0]))
    changes, ripples = (np.abs(x[np.isfinite(x)]) for x in (twins - heights, np.diff(heights, 2)))
    return bool(len(changes) and len(ripples) and np.median(changes) > _AS_ROUGH * np.median(ripples))


def _moved(mode: Array, axes: Array, values: Array) -> Array:
    points = np.tile(mode, (len(values), 1))
    points[np.arange(len(values)), axes] = values
    return points


def _along(function: Callable[[Array], Array], mode: Array, axes: Array, values: Array) -> Array:
    parts = blocks(len(values), max(1, BLOCK_ELEMENTS // len(mode)))
    return np.concatenate([values[:0], *(function(_moved(mode, axes[part], values[part])) for part in parts)])
