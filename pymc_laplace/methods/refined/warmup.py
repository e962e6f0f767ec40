"""Warm-up: the chains reach the target while their coordinates and their step are fitted to it.

All chains share one tuning, so a few transitions say as much as hundreds would of a single chain.
"""

from typing import NamedTuple

import numpy as np

from pymc_laplace.checks.stein import Probe
from pymc_laplace.methods.refined.hamiltonian import MOST_STEPS, QUARTER_TURN, Kernel, Transition, Tuning
from pymc_laplace.methods.refined.preconditioning import refitted, widest_sd
from pymc_laplace.support.arrays import TINY, Array

_WINDOWS = (5, 6, 8, 12, 16, 24, 32, 48)
"""Transitions between refits of the coordinates. Warm-up ends as soon as one changes little."""
_FINAL_TRANSITIONS = 4
"""A few, to fit the step to the last coordinates."""
_ACCEPTANCE, _LEAST_ACCEPTANCE = 0.75, 0.03
"""The aim for the harmonic mean of the chains' acceptance, which the worst chains dominate, and a floor on each."""
_LOCAL_ACCEPTANCE = 0.35
"""Near the best for a random walk in a few dimensions (Gelman, Roberts and Gilks 1996)."""
_LONGEST_REACH = 6.0
"""In quarter turns. A trajectory lengthens with the widest sd, and this bounds its cost."""
_SETTLED_SCALE, _SETTLED_DRIFT = 1.6, 3.0
"""The factor by which the widest sd may still change, and the t statistic of the log density's drift."""
_STRAGGLING = 10.0
"""In sds of the log ratio. A chain so far below the others is no draw of the target."""
_EARLY_STEPS = 24
"""Until the coordinates have been fitted, long trajectories are wasted."""
_FIRST_GAIN, _FINAL_GAIN = 2.0, 0.7
"""The step's adaptation has a gain of 1 between these: more while it is far off, and less to let it settle."""
_DISCARDED_PART = 3
"""The first of so many parts of a window still shows its start."""
_ONE_SD_UP = 0.84
"""The normal's quantile one sd above its median."""
_LEAST_WINDOWS = 3
"""Chains that still need the most steps after so many refits are given up, since NUTS would be sooner."""


class Warm(NamedTuple):
    kernel: Kernel
    state: Probe
    tuning: Tuning
    transitions: int = 0
    evaluations: int = 0


def retuned(tuning: Tuning, moved: Transition, gain: float) -> Tuning:
    """A stochastic approximation step towards the wanted acceptance rates."""
    chances = np.maximum(moved.acceptance[np.isfinite(moved.acceptance)], _LEAST_ACCEPTANCE)
    acceptance = 1 / np.mean(1 / chances) if len(chances) else _ACCEPTANCE
    step = min(tuning.step * np.exp(gain * (acceptance - _ACCEPTANCE)), QUARTER_TURN)
    stride = tuning.stride * np.exp(gain * np.nan_to_num(moved.local_acceptance - _LOCAL_ACCEPTANCE))
    return Tuning(float(step), tuning.duration, float(stride))


def warm_up(kernel: Kernel, state: Probe, most_evaluations: float) -> Warm:
    warm = Warm(kernel, _without_stragglers(state, kernel.rng), Tuning())
    for index, length in enumerate(_WINDOWS):
        reach = warm.tuning.duration / QUARTER_TURN
        gain = _FIRST_GAIN if index == 0 else 1.0
        warm, states = _window(warm, length, gain, most_steps=_EARLY_STEPS * (index + 1))
        noise, residuals = (np.vstack([getattr(s, name) for s in states]) for name in ("noise", "residuals"))
        warm = _in_new_coordinates(warm, noise, residuals - noise, np.vstack([s.points for s in states]))
        has_drifted = _drift(states[0].logp, states[-1].logp) > _SETTLED_DRIFT
        is_settled = index and not has_drifted and widest_sd(noise) < _SETTLED_SCALE * reach
        if index >= _LEAST_WINDOWS and warm.tuning.steps == MOST_STEPS:
            return warm
        if is_settled or warm.evaluations > most_evaluations:
            break
    return _window(warm, _FINAL_TRANSITIONS, _FINAL_GAIN, most_steps=np.inf)[0]


def _window(warm: Warm, length: int, gain: float, most_steps: float) -> tuple[Warm, list[Probe]]:
    """Also the states of its last two thirds."""
    kernel, state, tuning, transitions, evaluations = warm
    states = []
    for _ in range(length):
        moved = kernel.transition(state, tuning._replace(duration=min(tuning.duration, most_steps * tuning.step)))
        state = _without_stragglers(moved.state, kernel.rng)
        tuning, evaluations = retuned(tuning, moved, gain), evaluations + moved.evaluations
        states.append(state)
    return Warm(kernel, state, tuning, transitions + length, evaluations), states[length // _DISCARDED_PART :]


def _in_new_coordinates(warm: Warm, noise: Array, slopes: Array, points: Array) -> Warm:
    """The old ones stay where the chains have strayed so far that a refit overflows."""
    try:
        kernel = Kernel(warm.kernel.target, refitted(warm.kernel.transport, noise, slopes), warm.kernel.rng)
        noise = kernel.transport.invert(points)[1]
    except np.linalg.LinAlgError:
        return warm
    state = kernel.at(warm.state.conditions, noise[-len(warm.state.noise) :])
    duration = QUARTER_TURN * float(np.clip(widest_sd(noise), 1, _LONGEST_REACH))
    if not (np.isfinite(duration) and state.is_possible.all()):
        return warm
    return warm._replace(kernel=kernel, state=state, tuning=warm.tuning._replace(duration=duration))


def _drift(before: Array, after: Array) -> float:
    change = after - before
    return float(abs(change.mean()) / (change.std() + TINY) * np.sqrt(len(change)))


def _without_stragglers(state: Probe, rng: np.random.Generator) -> Probe:
    """Chains that start far too low restart from others. Those that are high stay, even if stuck: they show a neck."""
    height = np.where(state.is_possible, state.log_ratios, -np.inf)
    median, upper = np.quantile(height[state.is_possible], [0.5, _ONE_SD_UP])
    is_sound = height >= median - _STRAGGLING * (1 + upper - median)
    source = np.where(is_sound, np.arange(len(height)), rng.choice(np.flatnonzero(is_sound), len(height)))
    return state if is_sound.all() else Probe(*(array[source] for array in state))
