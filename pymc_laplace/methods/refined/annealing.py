"""The log normaliser after Markov chains: by bridge sampling, through tempered steps if need be.

In many dimensions the approximation q and the target p hardly overlap. Chains are then led from each to the other
through q w^β, where w = p / q, adding up ln w times each change of β (Neal 2001, Statistics and Computing 11). Those
sums overlap however far apart the ends are, and bridge sampling applies to them as it does to log ratios.
"""

import numpy as np

from pymc_laplace.checks.promise import LARGEST_EVIDENCE_SE
from pymc_laplace.contracts.fit import Estimate
from pymc_laplace.methods.refined.bridge import bridge
from pymc_laplace.methods.refined.hamiltonian import CONDITION_MOVES, State, Tuning
from pymc_laplace.methods.refined.warmup import Warm, retuned
from pymc_laplace.support import progress
from pymc_laplace.support.arrays import TINY, Array

_DIRECT_DRAWS = 2_000
"""Where the two overlap well, so many give an se of 0.02 or less."""
_MOST_NUMBERS = 2_000_000
"""A budget for the draws that take part. With many parameters, only annealing has a chance anyway."""
_GOOD_ENOUGH = LARGEST_EVIDENCE_SE / 2
"""Half of the promised limit, since an se is itself an estimate."""
_FEW_PATHS = 1.5
"""A few dozen paths miss the tails of their weights. In the calibration study, the real errors were so much larger."""
_DISSIPATION = 1.5
"""The variance of a path's log weight, if each transition gave an independent draw. Near the best use of the work."""
_LONGEST_STRIDE = 0.5
"""The change of β in one step, times the sd of ln w. For a normal ln w, the step's weights are 78% efficient."""
_MOST_ROUNDS = 4
"""A budget. So many rounds halve the se of one."""
_CENTRAL, _CENTRAL_SDS, _LEAST_SPREAD = (0.07, 0.93), 3, 1e-9
"""These quantiles of a normal are 3 sds apart. The floor keeps a stride finite."""
_GAIN = 0.5
"""Of the tuning along a path. It is below warm-up's, since each step changes the target little."""

type Schedule = list[tuple[float, Tuning]]


def log_normalizer(warm: Warm, points: Array, logp: Array, most_evaluations: float) -> Estimate:
    """`points` and their `logp` are by chain. NaN if the promised precision is out of reach."""
    progress.stage("Estimating the evidence")
    kernel, thinning = warm.kernel, -(-points.size // _MOST_NUMBERS)
    points, logp = points[:, ::thinning].reshape(-1, points.shape[2]), logp[:, ::thinning]
    log_ratios, count = logp - kernel.logq(points).reshape(logp.shape), min(_DIRECT_DRAWS, logp.size)
    noise = kernel.rng.standard_normal((count, kernel.transport.width))
    drawn = kernel.at(kernel.transport.conditions(count, kernel.rng), noise, with_residuals=False)
    effective = min(log_ratios.size, len(log_ratios) * log_ratios.var() / (log_ratios.mean(axis=1).var() + TINY))
    estimate = bridge(log_ratios.ravel(), drawn.log_ratios, effective)
    if not estimate.se < _GOOD_ENOUGH:
        annealed = _annealed(warm, points, _spread(log_ratios.ravel()), most_evaluations)
        if not (estimate.se < _FEW_PATHS * annealed.se or np.isnan(annealed.se)):
            estimate = Estimate(annealed.value, _FEW_PATHS * annealed.se)
    se = float(np.hypot(estimate.se, kernel.transport.logq_se))
    return Estimate(estimate.value, se) if se <= LARGEST_EVIDENCE_SE else Estimate()


def _spread(values: Array) -> float:
    """An sd that a few extreme values do not decide."""
    return float(np.diff(np.quantile(values, _CENTRAL))[0] / _CENTRAL_SDS) + _LEAST_SPREAD


def _annealed(warm: Warm, points: Array, length: float, most_evaluations: float) -> Estimate:
    """`length` is that of the whole path, in sds of ln w. Rounds are added until the estimate is good enough."""
    rng, chains = warm.kernel.rng, len(warm.state.noise)
    stride = min(_DISSIPATION / length, _LONGEST_STRIDE)
    most_steps = most_evaluations / (2 * (warm.tuning.steps + CONDITION_MOVES))
    if length / stride > most_steps:
        return Estimate()
    down, schedule = _descend(warm, points[rng.choice(len(points), chains, replace=False)], stride, int(most_steps))
    up = _ascend(warm, schedule)
    for _ in range(int(min(_MOST_ROUNDS, most_steps / (len(schedule) + 1))) - 1):
        if bridge(down, up, len(down)).se < _GOOD_ENOUGH:
            break
        starts = points[rng.choice(len(points), chains, replace=False)]
        down, up = np.append(down, _descend_again(warm, starts, schedule)), np.append(up, _ascend(warm, schedule))
    return bridge(down, up, len(down))


def _descend(warm: Warm, starts: Array, stride: float, most_steps: int) -> tuple[Array, Schedule]:
    """From the target to the approximation, choosing the powers and the tuning on the way."""
    kernel, tuning = warm.kernel, warm.tuning
    state = kernel.at_points(starts)
    power, total = 1.0, np.zeros(len(starts))
    schedule: Schedule = []
    while len(schedule) < most_steps and (fall := stride / _spread(state.log_ratios)) < power:
        total, power = total + fall * state.log_ratios, power - fall
        schedule.append((power, tuning))
        moved = kernel.transition(state, tuning, power)
        state, tuning = moved.state, retuned(tuning, moved, _GAIN)
    return total + power * state.log_ratios, schedule


def _descend_again(warm: Warm, starts: Array, schedule: Schedule) -> Array:
    return -_path(warm, warm.kernel.at_points(starts), 1.0, schedule)


def _ascend(warm: Warm, schedule: Schedule) -> Array:
    transport, rng, chains = warm.kernel.transport, warm.kernel.rng, len(warm.state.noise)
    noise = rng.standard_normal((chains, transport.width))
    return _path(warm, warm.kernel.at(transport.conditions(chains, rng), noise), 0.0, schedule[::-1])


def _path(warm: Warm, state: State, power: float, schedule: Schedule) -> Array:
    """The log weight of each chain, from `power`, which is 0 or 1, to the other end."""
    total, end = np.zeros(len(state.noise)), 1 - power
    for following, tuning in schedule:
        total, power = total + (following - power) * state.log_ratios, following
        state = warm.kernel.transition(state, tuning, power).state
    return np.nan_to_num(total + (end - power) * state.log_ratios, nan=-np.inf, neginf=-np.inf)
