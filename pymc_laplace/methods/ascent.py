"""Many starts climbing at once, each stopping when it reaches a known mode's basin."""

from functools import partial

import numpy as np

from pymc_laplace.arrays import Array
from pymc_laplace.methods.gaussian import Gaussian
from pymc_laplace.methods.mode import History, quasi_newton_step
from pymc_laplace.methods.target import Target

MOST_ROUNDS = 60
_MEMORY = 6


def ascend(target: Target, gaussian: Gaussian, starts: Array) -> tuple[Array, Array, Array]:
    """Where L-BFGS, preconditioned by a mode's Gaussian, leads, the density there, and who is still moving.

    Those that reach that mode's basin end at the mode.
    """
    climbers = _Climbers(target, gaussian, starts)
    for _ in range(MOST_ROUNDS):
        if climbers.is_active.any():
            climbers.step()
    return climbers.points, climbers.logp, climbers.is_active


class _Climbers:
    """Steps and gradients are whitened. Each climber has a trust radius in place of a line search."""

    def __init__(self, target: Target, gaussian: Gaussian, starts: Array) -> None:
        self._target, self._gaussian, self.points = target, gaussian, starts.copy()
        self.logp, self._slopes = self._evaluate(starts)
        self.is_active = np.isfinite(self.logp)
        distances = np.linalg.norm((starts - gaussian.mean) / gaussian.sd, axis=1)
        self._radius, self._scale = np.maximum(10, 0.1 * distances), np.ones(len(starts))
        self._history: History = []

    def _evaluate(self, points: Array) -> tuple[Array, Array]:
        logp, slopes = self._target.logp_grad(points)
        is_valid = np.isfinite(logp) & (np.abs(slopes) < 1e100).all(axis=1)
        return np.where(is_valid, logp, -np.inf), self._gaussian.factor.whiten(np.where(is_valid[:, None], slopes, 0))

    def step(self) -> None:
        step = quasi_newton_step(self._slopes, self._history, partial(np.multiply, self._scale[:, None]))
        length = np.linalg.norm(step, axis=1) + 1e-300
        taken = np.minimum(length, self._radius)
        step *= (taken / length)[:, None]
        trial = self.points + self._gaussian.factor.root(step)
        logp, slopes = np.full(len(trial), -np.inf), self._slopes.copy()
        logp[self.is_active], slopes[self.is_active] = self._evaluate(trial[self.is_active])
        gained = logp > self.logp
        self._learn(step, np.where(gained[:, None], self._slopes - slopes, 0), gained)
        self._radius = np.where(gained, np.maximum(self._radius, 4 * taken), taken / 5)
        self.is_active &= ~(gained & (logp < self.logp + 1e-4) & (length < 0.1)) & (self._radius > 1e-4)
        self.points[gained], self.logp[gained], self._slopes[gained] = trial[gained], logp[gained], slopes[gained]
        self._stop_in_basin()

    def _learn(self, step: Array, change: Array, gained: Array) -> None:
        curvature = (step * change).sum(axis=1)
        is_usable = curvature > 1e-12
        self._history = [*self._history[1 - _MEMORY :], (step, change, is_usable / np.where(is_usable, curvature, 1))]
        self._scale = np.where(
            is_usable, curvature / ((change**2).sum(axis=1) + 1e-300), self._scale * (1 + 3 * gained)
        )

    def _stop_in_basin(self) -> None:
        """That is where the mode's quadratic explains the gradient: one Newton step would land much nearer to it."""
        gaussian, offsets = self._gaussian, self.points - self._gaussian.mean
        distance = np.abs(offsets / gaussian.sd).max(axis=1)
        after = np.abs((offsets + gaussian.factor.root(self._slopes)) / gaussian.sd).max(axis=1)
        arrived = self.is_active & ((after < 0.4 * distance) | (distance < 0.3))
        self.points[arrived], self.is_active[arrived] = gaussian.mean, False
