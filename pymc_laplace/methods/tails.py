"""Shoulders and heavy tails, which a Gaussian's own draws never reach."""

import numpy as np

from pymc_laplace.arrays import Array
from pymc_laplace.methods.gaussian import Gaussian
from pymc_laplace.methods.proposal import Component, usual_degrees
from pymc_laplace.methods.target import Integrand

_DISTANCES = np.array([6.0, 12, 24, 48, 96, 192])
_WORK, _MOST_FOUND, _NOTICEABLE = 2e8, 6, 0.03


def wide_components(target: Integrand, gaussian: Gaussian) -> list[Component]:
    """A proposal's component for each marginal whose ridge has a heavy tail with a noticeable part of its variance."""
    size, offsets = target.size, np.concatenate([_DISTANCES, -_DISTANCES])
    if len(offsets) * size * (target.cost + size) > _WORK:
        return []
    root = gaussian.factor.root(np.eye(size)).T
    directions = root / gaussian.sd[:, None]
    points = gaussian.mean + offsets[:, None, None] * (directions @ root.T)
    logp = target.logp(points.reshape(-1, size)).reshape(len(offsets), size) - target.logp(gaussian.mean[None])
    # Each point stands for an interval of 0.7 times its distance.
    variances = np.exp(np.minimum(logp, 0)) * (0.7 * np.abs(offsets) ** 3 / np.sqrt(2 * np.pi))[:, None]
    variances[~_is_heavy(-logp.reshape(2, -1, size)).reshape(logp.shape)] = 0
    totals, components = variances.sum(axis=0), []
    axes = np.argsort(-totals)[: min(_MOST_FOUND, np.count_nonzero(totals > _NOTICEABLE))]
    for axis in axes:
        stretch = abs(offsets[variances[:, axis].argmax()]) / 1.5
        wide = root + (stretch - 1) * np.outer(root @ directions[axis], directions[axis])
        components.append(Component(0.1 / np.sqrt(len(axes)), gaussian.mean, wide, usual_degrees(size)))
    return components


def _is_heavy(falls: Array) -> Array:
    """Whether the density falls more slowly than exponentially, up to each distance or beyond it."""
    is_slow = np.pad(falls[:, 1:] < 1.8 * falls[:, :-1], ((0, 0), (1, 1), (0, 0)))
    return is_slow[:, 1:] | is_slow[:, :-1] | (falls < 3)
