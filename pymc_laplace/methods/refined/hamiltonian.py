"""Hamiltonian Monte Carlo for a batch of chains, in an approximation's own coordinates.

There the target is N(u; 0, I) w(u)^β, with β = 1 for the posterior and 0 for the approximation. The Gaussian part's
motion is a rotation, which is exact, so only ln w is integrated by kicks (Shahbaba et al. 2014, Statistics and
Computing 24). The better the approximation, the longer the steps. A quarter turn gives an independent draw. The
conditions, such as hyperparameters, take Metropolis steps with the noise held fixed, which removes a funnel.

Kicks by any function of the position are reversible and keep volumes. So the forces need be only roughly the
gradient, and the exact density is computed only at a trajectory's end, where it decides on acceptance.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pymc_laplace.contracts.approximation import Image, Transport, log_normal
from pymc_laplace.contracts.coordinates import Coordinates
from pymc_laplace.contracts.target import Integrand
from pymc_laplace.support import progress
from pymc_laplace.support.arrays import Array

QUARTER_TURN = np.pi / 2
MOST_STEPS = 256
"""A budget for one trajectory. A target that needs more is better left to NUTS."""
_JITTER, _STEP_JITTER = (0.6, 1.4), (0.8, 1.2)
"""Trajectories and their steps vary in length by so much, so that none resonates with the target."""
_CAREFUL_SHARE, _CAREFUL_STEP = 0.2, 0.35
"""Some trajectories take steps so much shorter, which frees a chain from a stiff place that it has strayed to."""
_DIVERGENT, _STABLE = 1_000.0, 10.0
"""The error in energy that Stan calls a divergence; and the momentum and noise below which a trajectory is sound."""
_EXPLODED = 1e12
"""A chain whose mean squared momentum passes this is halted, so that the target is spared absurd points."""
CONDITION_MOVES, _LOCAL_SHARE = 3, 0.4
"""The evaluations that the conditions add: a move on each side, and the forces after it. Some moves are local."""


class Tuning(NamedTuple):
    step: float = QUARTER_TURN / 2
    duration: float = QUARTER_TURN
    stride: float = 1.0
    """The length of the conditions' local moves, in their own sds."""

    @property
    def steps(self) -> int:
        return int(min(np.ceil(self.duration / self.step), MOST_STEPS))


class State(NamedTuple):
    """Of each chain. `points` and `logp` are the model's own, and `residuals` the gradient of the log ratios."""

    conditions: Array
    noise: Array
    points: Array
    logp: Array
    log_ratios: Array
    residuals: Array

    @property
    def height(self) -> Array:
        """The log density of the noise, and of the conditions against the approximation's."""
        return self.log_ratios + log_normal(self.noise)

    @property
    def is_possible(self) -> Array:
        return np.isfinite(self.log_ratios)


class Transition(NamedTuple):
    """`acceptance` is each chain's chance of moving, and NaN where it left the support or took short steps."""

    state: State
    acceptance: Array
    is_divergent: Array
    evaluations: int
    local_acceptance: float = np.nan


@dataclass(frozen=True)
class Kernel:
    """`transport` maps noise to the `coordinates`, in which `forces` is about the target's gradient.

    A trajectory's steps are taken in the precision `dtype`.
    """

    target: Integrand
    coordinates: Coordinates
    forces: Callable[[Array], Array]
    transport: Transport
    rng: np.random.Generator
    dtype: Any = np.float64

    def at(self, conditions: Array, noise: Array, with_residuals: bool = True) -> State:
        image = self.transport.given(conditions)(noise)
        return self._state(conditions, noise, image, self.residuals(image, noise) if with_residuals else noise)

    def at_points(self, points: Array) -> State:
        return self.at(*self.transport.invert(self.coordinates.from_model(points)))

    def logq(self, points: Array) -> Array:
        """The approximation's log density at the model's points."""
        own = self.coordinates.from_model(points)
        return self.transport.logq(own) - self.coordinates.to_model(own)[1]

    def residuals(self, image: Image, noise: Array) -> Array:
        """Zero where they are not finite."""
        residuals = image.score(self.forces(image.points)) + noise
        return residuals if np.isfinite(residuals.sum()) else np.nan_to_num(residuals, posinf=0, neginf=0)

    def _state(self, conditions: Array, noise: Array, image: Image, residuals: Array) -> State:
        points, log_volume = self.coordinates.to_model(image.points)
        logp = self.target.logp(points)
        logq = self.transport.condition_logq(conditions) + log_normal(noise) - image.log_volume - log_volume
        return State(conditions, noise, points, logp, np.where(logp - logq < np.inf, logp - logq, -np.inf), residuals)

    def transition(self, state: State, tuning: Tuning, power: float = 1.0) -> Transition:
        progress.advance(0, 1)
        if not state.conditions.size:
            return self._trajectory(state, tuning, power)
        # The order is symmetric, which keeps the whole transition reversible.
        stride = tuning.stride if self.rng.random() < _LOCAL_SHARE else None
        state, before = self._move_conditions(state, stride, power)
        moved = self._trajectory(state, tuning, power)
        state, after = self._move_conditions(moved.state, stride, power)
        local = (before + after) / 2 if stride else np.nan
        return Transition(state, moved.acceptance, moved.is_divergent, moved.evaluations + CONDITION_MOVES, local)

    def _trajectory(self, start: State, tuning: Tuning, power: float) -> Transition:
        rng, count = self.rng, len(start.noise)
        steps = max(1, round(tuning.steps * rng.uniform(*_JITTER)))
        angles = min(tuning.step, tuning.duration / tuning.steps) * rng.uniform(*_STEP_JITTER, count)
        is_careful = rng.random(count) < _CAREFUL_SHARE
        end, error = self.flight(start, np.where(is_careful, _CAREFUL_STEP * angles, angles), steps, power)
        acceptance = np.exp(-np.maximum(error, 0))
        state = chosen(rng.random(count) < acceptance, end, start)
        return Transition(state, np.where(is_careful, np.nan, acceptance), error > _DIVERGENT, steps)

    def flight(self, start: State, angles: Array, steps: int, power: float = 1.0) -> tuple[State, Array]:
        """Where each chain's steps end, and its error in energy. That is NaN if it left the support while sound."""
        place = self.transport.given(start.conditions)
        turns = angles[:, None].astype(self.dtype)
        cos, sin, kick = np.cos(turns), np.sin(turns), turns * float(power)
        noise = start.noise.astype(self.dtype)
        momentum = np.asarray(self.rng.standard_normal(start.noise.shape, self.dtype))
        # A move of the conditions leaves the residuals out of date.
        residuals = self.residuals(place(noise), noise) if start.conditions.size else start.residuals
        initial, is_alive = _energy(start, momentum, power), np.ones(len(noise), bool)
        momentum += kick / 2 * residuals
        for step in range(steps, 0, -1):
            noise, momentum = cos * noise + sin * momentum, cos * momentum - sin * noise
            # The last place is the next state's, so it must be exact.
            image = place(noise if step > 1 else noise.astype(float))
            residuals = self.residuals(image, noise)
            momentum += (kick if step > 1 else kick / 2) * residuals
            if (has_exploded := ~(np.einsum("ij,ij->i", momentum, momentum) < _EXPLODED * self.transport.width)).any():
                is_alive &= ~has_exploded
                noise[has_exploded], momentum[has_exploded], kick[has_exploded] = 0, 0, 0
        end = self._state(start.conditions, noise.astype(float), image, residuals)
        is_outside = ~end.is_possible & (np.maximum(np.abs(noise), np.abs(momentum)).max(axis=1) < _STABLE)
        error = np.where(is_outside, np.nan, np.nan_to_num(_energy(end, momentum, power) - initial, nan=np.inf))
        return end, np.where(is_alive, error, np.inf)

    def _move_conditions(self, state: State, stride: float | None, power: float) -> tuple[State, float]:
        """To fresh draws of the approximation's conditions or, given a `stride`, along a difference of two."""
        count, transport = len(state.noise), self.transport
        conditions, log_odds = transport.conditions(count, self.rng), np.zeros(count)
        if stride is not None:
            conditions = state.conditions + stride * (conditions - transport.conditions(count, self.rng)) / np.sqrt(2)
            log_odds = transport.condition_logq(conditions) - transport.condition_logq(state.conditions)
        proposed = self.at(conditions, state.noise, with_residuals=False)
        log_odds += power * (proposed.log_ratios - state.log_ratios)
        is_taken = proposed.is_possible & (np.log(self.rng.random(count)) < log_odds)
        return chosen(is_taken, proposed, state), float(is_taken.mean())


def _energy(state: State, momentum: Array, power: float) -> Array:
    return -(log_normal(state.noise) + log_normal(momentum.astype(float)) + power * state.log_ratios)


def chosen(is_taken: Array, proposed: State, current: State) -> State:
    return State(*(np.where(is_taken, new.T, old.T).T for new, old in zip(proposed, current, strict=True)))
