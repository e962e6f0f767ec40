"""Warm-up: the chains reach the target while their coordinates and their step are fitted to it.

All chains share one tuning, so a few transitions say as much as hundreds would of a single chain.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from pymc_laplace.methods.refined.hamiltonian import MOST_STEPS, QUARTER_TURN, Kernel, State, Transition, Tuning, chosen
from pymc_laplace.methods.refined.preconditioning import Detail, widest_sd
from pymc_laplace.methods.refined.refitting import refitted, stable_step
from pymc_laplace.support.arrays import TINY, Array

_WINDOWS = (6, 8, 12, 16, 24, 32, 48)
"""Transitions between refits of the coordinates. Warm-up ends as soon as one changes little."""
_FINAL_TRANSITIONS = 4
"""A few, to fit the step to the last coordinates."""
_ACCEPTANCE, _LEAST_ACCEPTANCE = 0.75, 0.03
"""The aim for the harmonic mean of the chains' acceptance, which the worst chains dominate, and a floor on each."""
_LOCAL_ACCEPTANCE = 0.35
"""Near the best for a random walk in a few dimensions (Gelman, Roberts and Gilks 1996)."""
_LONGEST_REACH = 6.0
"""In quarter turns. A trajectory lengthens with the widest sd, and this bounds its cost."""
_FURTHER = 1.6
"""On the trajectories of chains that mixed slowly. It gains about a quarter there, and loses as much elsewhere."""
_SETTLED_SCALE, _SETTLED_DRIFT = 1.6, 3.0
"""The factor by which the widest sd may still change, and the t statistic of the log density's drift."""
_STRAGGLING = 10.0
"""In sds of the log density. A chain so far below the others is no draw of the target."""
_EARLY_STEPS = 24
"""Until the coordinates have been fitted, long trajectories are wasted."""
_FINAL_GAIN = 0.7
"""The step's adaptation has a gain of 1, and at last less, to let it settle."""
_DISCARDED_PART = 3
"""The first of so many parts of a window still shows its start."""
_ONE_SD_UP = 0.84
"""The normal's quantile one sd above its median."""
_LEAST_WINDOWS = 2
"""Chains that still need the most steps after so many refits are given up, since NUTS would be sooner."""
_MOST_ASCENTS, _FLIGHTS, _FLIGHT_STEPS = 30, 4, 6
"""A budget of rounds. Each is so short because the coordinates that it starts with are soon out of date."""
_LONGER, _SHORTER = 1.5, 0.3
"""Factors on a chain's own step after a move and after none. They balance where three moves in four are taken."""
_LOWEST_SHARE, _LAGGING = 0.25, (0.9, 3.0)
"""The lowest chains are left out of a refit. The ascent goes on while this quantile gains so many sds in a round."""
_MOST_FITTED = 1_200
"""A budget of draws for one refit. Those of earlier windows count, unless the chains have drifted since."""
_GRACE = 5
"""Rounds after which a chain that lags far behind is taken to be trapped."""
_SCALES_FIRST = 2
"""Rounds before there are correlations worth fitting."""


class Warm(NamedTuple):
    kernel: Kernel
    state: State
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


def warm_up(kernel: Kernel, state: State, most_evaluations: float, is_far: bool) -> Warm:
    warm = Warm(kernel, _without_stragglers(state, kernel.rng), Tuning(stable_step(kernel, state)))
    warm = _ascended(warm) if is_far else warm
    width, kept = kernel.transport.width, list[Array]()
    # An approximation of many parameters knows their correlations better than a warm-up's draws do.
    enough, detail = (
        (min(width, _MOST_FITTED / 2), Detail.SHAPES) if is_far or width < _MOST_FITTED / 2 else (0, Detail.SCALES)
    )
    for index, length in enumerate(_WINDOWS):
        reach = warm.tuning.duration / QUARTER_TURN
        warm, states = _window(warm, length, 1.0, most_steps=_EARLY_STEPS * (index + 1))
        has_drifted = _drift(states[0].height, states[-1].height) > _SETTLED_DRIFT
        is_settled = not has_drifted and widest_sd(np.vstack([s.noise for s in states])) < _SETTLED_SCALE * reach
        kept = [*kept * (not has_drifted), *(state.points for state in states)]
        points = np.vstack(kept)[-_MOST_FITTED:]
        warm = _in_new_coordinates(warm, points, detail)
        if index >= _LEAST_WINDOWS and warm.tuning.steps == MOST_STEPS:
            return warm
        if (index and is_settled and len(points) >= enough) or warm.evaluations > most_evaluations:
            break
    return _window(warm, _FINAL_TRANSITIONS, _FINAL_GAIN, most_steps=np.inf)[0]


def rewarmed(warm: Warm, points: Array) -> Warm:
    """A first run has seen the tails that hold the chains up. `points` are its draws, by chain."""
    spread = points.swapaxes(0, 1)[:: -(-points.shape[0] * points.shape[1] // (2 * _MOST_FITTED))]
    detail = Detail.SCALES if warm.state.conditions.size else Detail.SHAPES
    warm = _in_new_coordinates(warm, spread.reshape(-1, points.shape[2]), detail)
    warm = warm._replace(tuning=warm.tuning._replace(duration=_FURTHER * warm.tuning.duration))
    return _window(warm, 2 * _FINAL_TRANSITIONS, 1.0, most_steps=np.inf)[0]


def _ascended(warm: Warm) -> Warm:
    """Until the log density gains less in a round than it varies by among the target's draws."""
    shares, usual = np.ones(len(warm.state.noise)), np.sqrt(warm.kernel.transport.width / 2) + 1
    for index in range(_MOST_ASCENTS):
        states, angles = _flights_upwards(warm.kernel, warm.state, warm.tuning.step * shares)
        shares, heights = np.minimum(angles / np.median(angles), 1), states[-1].height
        gains, is_high = heights - warm.state.height, heights >= np.quantile(heights, _LOWEST_SHARE)
        state = _without_stragglers(states[-1], warm.kernel.rng) if index >= _GRACE else states[-1]
        warm = warm._replace(state=state, evaluations=warm.evaluations + _FLIGHTS * _FLIGHT_STEPS)
        detail = Detail.SCALES if index < _SCALES_FIRST else Detail.CORRELATIONS
        warm = _in_new_coordinates(warm, np.vstack([state.points[is_high] for state in states]), detail)
        if index and np.median(gains) < usual and np.quantile(gains, _LAGGING[0]) < _LAGGING[1] * usual:
            break
    return warm


def _flights_upwards(kernel: Kernel, state: State, angles: Array) -> tuple[list[State], Array]:
    """Far from the target, each chain needs a step of its own, and takes any move that gains."""
    states = []
    for _ in range(_FLIGHTS):
        end, error = kernel.flight(state, angles, _FLIGHT_STEPS)
        has_gained = np.isfinite(error) & (end.height > state.height)
        is_taken = has_gained | (kernel.rng.exponential(size=len(error)) > error)
        state, angles = chosen(is_taken, end, state), np.minimum(angles * np.where(is_taken, _LONGER, _SHORTER), 1)
        states.append(state)
    return states, angles


def _window(warm: Warm, length: int, gain: float, most_steps: float) -> tuple[Warm, list[State]]:
    """Also the states of its last two thirds."""
    kernel, state, tuning, transitions, evaluations = warm
    states = []
    for _ in range(length):
        moved = kernel.transition(state, tuning._replace(duration=min(tuning.duration, most_steps * tuning.step)))
        state = _without_stragglers(moved.state, kernel.rng)
        tuning, evaluations = retuned(tuning, moved, gain), evaluations + moved.evaluations
        states.append(state)
    return Warm(kernel, state, tuning, transitions + length, evaluations), states[length // _DISCARDED_PART :]


def _in_new_coordinates(warm: Warm, points: Array, detail: Detail) -> Warm:
    """The old ones stay where the chains have strayed so far that a refit overflows."""
    with suppress(np.linalg.LinAlgError):
        kernel, widest = refitted(warm.kernel, points, detail)
        state = kernel.at_points(warm.state.points)
        duration = QUARTER_TURN * float(np.clip(widest, 1, _LONGEST_REACH))
        if np.isfinite(duration) and np.allclose(state.logp, warm.state.logp, atol=1):
            tuning = warm.tuning._replace(step=stable_step(kernel, state), duration=duration)
            return warm._replace(kernel=kernel, state=state, tuning=tuning)
    return warm


def _drift(before: Array, after: Array) -> float:
    change = after - before
    return float(abs(change.mean()) / (change.std() + TINY) * np.sqrt(len(change)))


def _without_stragglers(state: State, rng: np.random.Generator) -> State:
    """Chains that are far too low restart from others. Those that are high stay, even if stuck: they show a neck."""
    height = np.where(state.is_possible, state.height, -np.inf)
    median, upper = np.quantile(height[state.is_possible], [0.5, _ONE_SD_UP])
    is_sound = height >= median - _STRAGGLING * (1 + upper - median)
    source = np.where(is_sound, np.arange(len(height)), rng.choice(np.flatnonzero(is_sound), len(height)))
    return state if is_sound.all() else State(*(array[source] for array in state))
