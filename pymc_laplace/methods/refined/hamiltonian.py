"""Hamiltonian Monte Carlo for a batch of chains, in an approximation's own coordinates.

There the target is N(u; 0, I) w(u)^β, with β = 1 for the posterior and 0 for the approximation. The Gaussian part's
motion is a rotation, which is exact, so only ln w is integrated by kicks (Shahbaba et al. 2014, Statistics and
Computing 24). The better the approximation, the longer the steps. A quarter turn gives an independent draw. The
conditions, such as hyperparameters, take Metropolis steps with the noise held fixed, which removes a funnel.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pymc_laplace.checks.stein import Probe, prober
from pymc_laplace.contracts.approximation import Transport, log_normal
from pymc_laplace.contracts.target import Target
from pymc_laplace.support import progress
from pymc_laplace.support.arrays import Array

QUARTER_TURN = np.pi / 2
MOST_STEPS = 128
"""A budget for one trajectory. A target that needs more is better left to NUTS."""
_JITTER, _STEP_JITTER = (0.6, 1.4), (0.8, 1.2)
"""Trajectories and their steps vary in length by so much, so that none resonates with the target."""
_DIVERGENT, _STABLE = 1_000.0, 10.0
"""The error in energy that Stan calls a divergence; and that, or the noise, below which a trajectory is sound."""
CONDITION_MOVES = 4
"""The evaluations that a transition spends on the conditions: a fresh and a local move on each side."""


class Tuning(NamedTuple):
    step: float = QUARTER_TURN / 2
    duration: float = QUARTER_TURN
    stride: float = 1.0
    """The length of the conditions' local moves, in their own sds."""

    @property
    def steps(self) -> int:
        return int(min(np.ceil(self.duration / self.step), MOST_STEPS))


class Transition(NamedTuple):
    """`acceptance` is each chain's chance of moving, and NaN where its trajectory left the support."""

    state: Probe
    acceptance: Array
    is_divergent: Array
    evaluations: int
    local_acceptance: float = np.nan


@dataclass(frozen=True)
class Kernel:
    target: Target
    transport: Transport
    rng: np.random.Generator

    def at(self, conditions: Array, noise: Array) -> Probe:
        return prober(self.target, self.transport, conditions)(noise)

    def transition(self, state: Probe, tuning: Tuning, power: float = 1.0) -> Transition:
        progress.advance(0, 1)
        if not state.conditions.size:
            return self._trajectory(state, tuning, power)
        # The order is symmetric, which keeps the whole transition reversible.
        state, _ = self._move_conditions(state, None, power)
        state, before = self._move_conditions(state, tuning.stride, power)
        moved = self._trajectory(state, tuning, power)
        state, after = self._move_conditions(moved.state, tuning.stride, power)
        state, _ = self._move_conditions(state, None, power)
        return Transition(
            state, moved.acceptance, moved.is_divergent, moved.evaluations + CONDITION_MOVES, (before + after) / 2
        )

    def _trajectory(self, start: Probe, tuning: Tuning, power: float) -> Transition:
        rng, count = self.rng, len(start.noise)
        steps = max(1, round(tuning.steps * rng.uniform(*_JITTER)))
        angle = min(tuning.step, tuning.duration / tuning.steps) * rng.uniform(*_STEP_JITTER, (count, 1))
        at = prober(self.target, self.transport, start.conditions)
        cos, sin = np.cos(angle), np.sin(angle)
        state, momentum = start, rng.standard_normal((count, self.transport.width))
        initial, error = _energy(start, momentum, power), np.zeros(count)
        is_alive, is_outside = np.ones(count, bool), np.zeros(count, bool)
        for _ in range(steps):
            momentum += angle * power / 2 * state.residuals
            noise, momentum = cos * state.noise + sin * momentum, cos * momentum - sin * state.noise
            state = at(np.where(is_alive[:, None], noise, start.noise))
            momentum += angle * power / 2 * state.residuals
            previous, error = error, _energy(state, momentum, power) - initial
            is_outside |= is_alive & np.isneginf(state.logp) & _is_gentle(previous, state.noise)
            is_alive &= np.abs(error) < _DIVERGENT
        acceptance = np.where(is_alive, np.exp(-np.maximum(error, 0)), 0)
        state = _chosen(rng.random(count) < acceptance, state, start)
        return Transition(state, np.where(is_outside, np.nan, acceptance), ~is_alive & ~is_outside, steps)

    def _move_conditions(self, state: Probe, stride: float | None, power: float) -> tuple[Probe, float]:
        """To fresh draws of the approximation's conditions or, given a `stride`, along a difference of two."""
        count, transport = len(state.noise), self.transport
        conditions, log_odds = transport.conditions(count, self.rng), np.zeros(count)
        if stride is not None:
            conditions = state.conditions + stride * (conditions - transport.conditions(count, self.rng)) / np.sqrt(2)
            log_odds = transport.condition_logq(conditions) - transport.condition_logq(state.conditions)
        proposed = self.at(conditions, state.noise)
        log_odds += power * (proposed.log_ratios - state.log_ratios)
        is_taken = proposed.is_possible & (np.log(self.rng.random(count)) < log_odds)
        return _chosen(is_taken, proposed, state), float(is_taken.mean())


def _is_gentle(error: Array, noise: Array) -> Array:
    """Whether a trajectory met an impossible point while still sound, and was not flung to one."""
    return (np.abs(error) < _STABLE) & (np.abs(noise).max(axis=1) < _STABLE)


def _energy(state: Probe, momentum: Array, power: float) -> Array:
    return -(log_normal(state.noise) + log_normal(momentum) + power * state.log_ratios)


def _chosen(is_taken: Array, proposed: Probe, current: Probe) -> Probe:
    return Probe(*(np.where(is_taken, new.T, old.T).T for new, old in zip(proposed, current, strict=True)))
