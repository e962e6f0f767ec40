"""Many starts climbing at once by L-BFGS, preconditioned by a mode's Gaussian."""

from functools import partial

import numpy as np

from pymc_laplace.contracts.target import Target
from pymc_laplace.methods.gaussian.laplace import Gaussian
from pymc_laplace.methods.gaussian.newton import History, quasi_newton_step
from pymc_laplace.support.arrays import HUGE, TINY, Array

MOST_ROUNDS = 60
"""A budget of gradients for each start. Newton's method finishes the best of those that still move."""
_MEMORY = 6
"""Pairs that L-BFGS keeps. Any value from 3 to 20 is usual."""
_FIRST_RADIUS, _RADIUS_SHARE, _LEAST_RADIUS = 10.0, 0.1, 1e-4
"""Trust radii in sds: at first, or this share of a far start's distance; and where a climber has stopped moving."""
_LEAST_GAIN, _SHORT_STEP = 1e-4, 0.1
"""A climber has arrived when so short a step gains so little."""
SAME_MODE = 0.3
"""In sds. Points that differ by less in every coordinate belong to one mode."""
_CONTRACTION, _BULK = 0.4, 3.0
"""Within a mode's basin, a Newton step shrinks the distance by this factor, and to so many sds. That is measured
along all directions at once, since two modes can be far apart though they differ little in any one coordinate."""
_GROWTH, _SHRINKAGE = 4, 5
"""Factors on the trust radius after a gain and after a loss. Any of a few would do."""
_LEAST_CURVATURE = 1e-12
"""L-BFGS divides by the curvature along a step, so that must be clearly positive."""


class Climbers:
    """Steps and gradients are whitened. Each climber has a trust radius in place of a line search.

    A climber does not move along its row of `held`, a unit vector.
    """

    def __init__(self, target: Target, gaussian: Gaussian, starts: Array, held: Array | None = None) -> None:
        self._target, self._gaussian, self.points = target, gaussian, starts.copy()
        self._held = np.zeros_like(starts) if held is None else held
        self.logp, self.slopes = self._evaluate(starts, slice(None))
        self.is_active = np.isfinite(self.logp)
        distances = np.linalg.norm((starts - gaussian.mean) / gaussian.sd, axis=1)
        self._radius = np.maximum(_FIRST_RADIUS, _RADIUS_SHARE * distances)
        self._scale = np.ones(len(starts))
        self._history: History = []

    def _evaluate(self, points: Array, rows: Array | slice) -> tuple[Array, Array]:
        logp, slopes = self._target.logp_grad(points[rows])
        is_valid = np.isfinite(logp) & (np.abs(slopes) < HUGE).all(axis=1)
        white, held = self._gaussian.factor.whiten(np.where(is_valid[:, None], slopes, 0)), self._held[rows]
        return np.where(is_valid, logp, -np.inf), white - held * (held * white).sum(axis=1, keepdims=True)

    def step(self) -> None:
        step = quasi_newton_step(self.slopes, self._history, partial(np.multiply, self._scale[:, None]))
        length = np.linalg.norm(step, axis=1) + TINY
        taken = np.minimum(length, self._radius)
        step *= (taken / length)[:, None]
        trial = self.points + self._gaussian.factor.root(step)
        logp, slopes = np.full(len(trial), -np.inf), self.slopes.copy()
        logp[self.is_active], slopes[self.is_active] = self._evaluate(trial, self.is_active)
        gained = logp > self.logp
        self._learn(step, np.where(gained[:, None], self.slopes - slopes, 0), gained)
        self._radius = np.where(gained, np.maximum(self._radius, _GROWTH * taken), taken / _SHRINKAGE)
        has_arrived = gained & (logp < self.logp + _LEAST_GAIN) & (length < _SHORT_STEP)
        self.is_active &= ~has_arrived & (self._radius > _LEAST_RADIUS)
        self.points[gained], self.logp[gained], self.slopes[gained] = trial[gained], logp[gained], slopes[gained]

    def _learn(self, step: Array, change: Array, gained: Array) -> None:
        curvature = (step * change).sum(axis=1)
        is_usable = curvature > _LEAST_CURVATURE
        self._history = [*self._history[1 - _MEMORY :], (step, change, is_usable / np.where(is_usable, curvature, 1))]
        learned = curvature / ((change**2).sum(axis=1) + TINY)
        self._scale = np.where(is_usable, learned, self._scale * np.where(gained, _GROWTH, 1))


def ascend(target: Target, gaussian: Gaussian, starts: Array) -> Climbers:
    """Those that reach the basin of the Gaussian's mode end exactly at that mode."""
    climbers = Climbers(target, gaussian, starts)
    for _ in range(MOST_ROUNDS):
        if not climbers.is_active.any():
            break
        climbers.step()
        is_home = climbers.is_active & _is_in_basin(gaussian, climbers)
        climbers.points[is_home], climbers.is_active[is_home] = gaussian.mean, False
    return climbers


def _is_in_basin(gaussian: Gaussian, climbers: Climbers) -> Array:
    """That is where the mode's quadratic explains the gradient: one Newton step would land much nearer to it."""
    before = gaussian.invert(climbers.points)[1]
    distance, left = np.linalg.norm(before, axis=1), np.linalg.norm(before + climbers.slopes, axis=1)
    return (left < np.minimum(_CONTRACTION * distance, _BULK)) | (distance < SAME_MODE)
