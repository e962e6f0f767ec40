"""Finite differences whose steps do not depend on the parameters' units."""

from collections.abc import Callable

import numpy as np

from pymc_laplace.support.arrays import Array

type Batched = Callable[[Array], Array]

_RELATIVE_STEP, _SECOND_STEP = 1e-3, 1e-2
"""In sds. A second difference magnifies a solver's noise far more."""
_MOST_ROUNDS = 40


def widths(logp: Batched, point: Array, directions: Array) -> Array:
    """For each direction, the multiple over which the log density falls by about ½: a normal's sd.

    At a wall, the open side counts. Where the density never falls, the result is infinite.
    """
    peak, width = logp(point[None])[0], np.ones(len(directions))
    low, high = np.zeros_like(width), np.full_like(width, np.inf)
    pending = np.arange(len(width))
    for _ in range(_MOST_ROUNDS):
        steps = width[pending, None] * directions[pending]
        sides = peak - logp(point + np.concatenate([steps, -steps])).reshape(2, -1)
        drop = np.where(np.isfinite(sides).all(axis=0), np.abs(sides.mean(axis=0)), np.abs(sides).min(axis=0))
        is_off = (drop < 0.25) | (drop > 1)
        width[pending[~is_off]] /= np.sqrt(2 * np.nan_to_num(drop[~is_off], nan=0.5))  # exact for a normal
        pending, drop = pending[is_off], drop[is_off]
        if not len(pending):
            break
        low[pending] = np.where(drop < 0.5, width[pending], low[pending])
        high[pending] = np.where(drop > 0.5, width[pending], high[pending])
        guess = width[pending] * np.clip(np.sqrt(0.5 / (drop + 1e-300)), 1e-2, 1e2)
        is_inside = (guess > 1.2 * low[pending]) & (guess < high[pending] / 1.2)
        width[pending] = np.where(is_inside, guess, np.sqrt(low[pending] * np.minimum(high[pending], 1e300)))
    width[pending[np.isinf(high[pending])]] = np.inf
    return width


def steps_for(logp: Batched, point: Array) -> Array:
    width = widths(logp, point, np.eye(len(point)))
    return _RELATIVE_STEP * np.where(np.isfinite(width), width, 1.0)


def central(function: Batched, points: Array, steps: Array, coordinates: Array) -> Array:
    """The slopes of `function` along `coordinates`, with shape (points, coordinates, ...)."""
    offsets = np.eye(points.shape[1])[coordinates] * steps
    moved = points[:, None, None] + np.stack([offsets, -offsets])
    values = function(moved.reshape(-1, points.shape[1]))
    values = values.reshape(*moved.shape[:3], *values.shape[1:])
    with np.errstate(invalid="ignore"):
        return ((values[:, 0] - values[:, 1]).swapaxes(1, -1) / (2 * steps[coordinates])).swapaxes(1, -1)


def second(logp: Batched, point: Array, steps: Array, coordinates: Array) -> Array:
    """The Hessian among `coordinates` from values alone: a quarter as many as differences of differences take."""
    steps = _SECOND_STEP / _RELATIVE_STEP * steps
    rows, cols = np.triu_indices(len(coordinates), 1)
    axes = np.eye(len(point))[coordinates] * steps
    offsets = np.vstack([axes, axes[rows] + axes[cols]])
    values = logp(point + np.vstack([0 * point, offsets, -offsets]))
    own, paired = np.split((values[1:] - values[0]).reshape(2, -1).sum(axis=0), [len(axes)])
    bends = np.diag(own)
    bends[rows, cols] = bends[cols, rows] = (paired - own[rows] - own[cols]) / 2
    return bends / np.outer(steps[coordinates], steps[coordinates])
