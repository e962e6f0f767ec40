"""Draws from many short Markov chains that start at an approximation's draws, and the verdict on them.

Each transition leaves the target invariant (`hamiltonian`). The K chains are independent, so if their means of a
quantity have the variance B, its Monte Carlo error is √(B / K), whatever its autocorrelation (Margossian et al.,
arXiv 2110.13017). They run until that error is small enough.
"""

import math
from typing import NamedTuple

import numpy as np

from pymc_laplace.checks.monte_carlo import FEWEST_EFFECTIVE, Noise, coverage_check, noise_of_chains
from pymc_laplace.checks.promise import IMPOSSIBLE_DRAWS
from pymc_laplace.checks.stein import Probe
from pymc_laplace.contracts.approximation import Refusal, Transport, columns
from pymc_laplace.contracts.candidate import Candidate
from pymc_laplace.contracts.fit import Check, Fit, Request
from pymc_laplace.contracts.target import DRAW_COST, GRADIENT_COST, Target
from pymc_laplace.methods.refined.annealing import log_normalizer
from pymc_laplace.methods.refined.hamiltonian import CONDITION_MOVES, MOST_STEPS, Kernel
from pymc_laplace.methods.refined.warmup import Warm, warm_up
from pymc_laplace.support import progress
from pymc_laplace.support.arrays import Array
from pymc_laplace.support.memory import require_draws

_FEWEST_CHAINS, _MOST_CHAINS = 32, 64
"""Fewer would not measure the error. With more, each would be too short to forget its start."""
_ASSURED_GRADIENTS, _SPARE_WORK = 400_000, 1.2e10
"""NUTS takes about so many gradients on a target that defeats the approximations, after compiling for this long."""
_BURN_IN = 0.25
"""Up to this share of an extended run is discarded: about three autocorrelation times, if the run passes."""
_DIVERGENT_SHARE, _MOST_RETRIES = 1e-3, 2
"""Divergences mark mass that the chains cannot reach. At this share, even 3 sds out, it moves an sd by 0.5%."""
_RESERVE = 1.3
"""The chains aim beyond the limit, since their error's estimate is noisy."""
_SHRINKAGES, _ENOUGH_POSSIBLE = (1.0, 0.3, 0.1, 0.01), 1 / 4
"""Starts are drawn ever closer in, until this share is possible: eight chains or more, for the rest to copy."""
_NO_EVIDENCE = "The evidence was not estimated: annealing would have taken far longer than the draws."
_WORK_PER_OVERHEAD, _KERNEL_OVERHEAD = 4, 1e5
"""Chains are added until a call's overhead is a fifth of its time. The second is a rough allowance for a step's own."""
_COPIES = 3
"""Of the draws in memory: up to two before thinning, and the one that is returned."""
_WARM_UP_SHARE = 1 / 4
"""Of the budget. It leaves most for the draws."""
_EXTENSION, _LEAST_EXTENSION = (0.5, 2), 1 / 4
"""A run grows by such shares of its length, since its error is noisy. The last would cut that by only a tenth."""


class _Run:
    """The chains' states, thinned so that their number stays between `length` and twice that."""

    def __init__(self, warm: Warm, length: int) -> None:
        self.warm, self._length, self._every = warm, length, 1
        self._kept: list[tuple[int, Array, Array, Array]] = []
        self.transitions, self.divergences = 0, 0

    def advance(self, transitions: int) -> None:
        kernel, state, tuning, done, evaluations = self.warm
        for index in range(done, done + transitions):
            moved = kernel.transition(state, tuning)
            state, evaluations = moved.state, evaluations + moved.evaluations
            self.divergences += int(moved.is_divergent.sum())
            if index % self._every == 0:
                self._keep(index, state.points, state.logp, state.log_ratios)
        self.warm = Warm(kernel, state, tuning, done + transitions, evaluations)
        self.transitions += transitions

    def _keep(self, index: int, points: Array, logp: Array, log_ratios: Array) -> None:
        self._kept.append((index, points, logp, log_ratios))
        if len(self._kept) > self._length and self._kept[0][0] < _BURN_IN * index:
            del self._kept[0]
        if len(self._kept) >= 2 * self._length:
            self._every *= 2
            self._kept = [entry for entry in self._kept if entry[0] % self._every == 0]

    def draws(self) -> "_Draws":
        chosen = [self._kept[index] for index in np.linspace(0, len(self._kept) - 1, self._length).round().astype(int)]
        return _Draws(*(np.stack(arrays, axis=1) for arrays in list(zip(*chosen, strict=True))[1:]))

    @property
    def is_long(self) -> bool:
        """Whether it has had to be thinned."""
        return self._every > 1

    @property
    def divergent_share(self) -> float:
        return self.divergences / (self.transitions * len(self.warm.state.noise))


class _Draws(NamedTuple):
    """By chain, and then by draw."""

    points: Array
    logp: Array
    log_ratios: Array

    @property
    def flat_points(self) -> Array:
        return self.points.reshape(-1, self.points.shape[2])


def refined_draws(candidate: Candidate[Transport], request: Request) -> Fit | Refusal:
    progress.stage("Refining the draws")
    target, rng = candidate.target, request.rng
    chains = int(np.clip(_WORK_PER_OVERHEAD * target.overhead / target.cost, _FEWEST_CHAINS, _MOST_CHAINS))
    length = math.ceil(max(request.count, 2 * FEWEST_EFFECTIVE) / chains)
    require_draws(_COPIES * chains * length, target.size)
    kernel, most = Kernel(target, candidate.approximation, rng), _most_evaluations(target, chains)
    if (state := _first_state(kernel, chains)) is None:
        return Refusal(IMPOSSIBLE_DRAWS)
    warm = warm_up(kernel, state, _WARM_UP_SHARE * most)
    is_too_slow = warm.evaluations + length * warm.tuning.steps > most or warm.tuning.steps == MOST_STEPS
    if is_too_slow and not request.keeps_failures:
        return Refusal(f"the chains need {warm.tuning.steps} steps or more for each draw")
    run = _without_divergences(warm, length, most)
    draws, noise = _until_precise(candidate, run, most, max(1, request.count / (2 * FEWEST_EFFECTIVE)))
    check = _verdict(candidate, run, draws, noise, request.count)
    if not (check.passed or request.keeps_failures):
        return Refusal(check.failure)
    estimate = log_normalizer(run.warm, draws.flat_points, draws.log_ratios, most)
    chosen = np.arange(request.count) * (chains * length) // request.count
    stats = {"lp": draws.logp.ravel()[chosen]} if request.with_logp else {}
    notes = {"evidence_note": _NO_EVIDENCE} if np.isnan(estimate.value) else {}
    return Fit(columns(draws.flat_points[chosen], request.wanted), check, estimate, stats, notes)


def _first_state(kernel: Kernel, chains: int) -> Probe | None:
    """The approximation's draws, nearer to its centre if few of them are possible."""
    for shrinkage in _SHRINKAGES:
        noise = shrinkage * kernel.rng.standard_normal((chains, kernel.transport.width))
        state = kernel.at(kernel.transport.conditions(chains, kernel.rng), noise)
        if state.is_possible.mean() > _ENOUGH_POSSIBLE:
            return state
    return state if state.is_possible.any() else None


def _most_evaluations(target: Target, chains: int) -> float:
    """Each is one gradient for all chains."""
    work = (
        GRADIENT_COST * (target.overhead + chains * target.cost) + DRAW_COST * chains * target.size + _KERNEL_OVERHEAD
    )
    return max(_ASSURED_GRADIENTS / chains, _SPARE_WORK / work)


def _without_divergences(warm: Warm, length: int, most: float) -> _Run:
    """The first `length` transitions, started again with half the step while they diverge."""
    for retries_left in range(_MOST_RETRIES, -1, -1):
        run = _Run(warm, length)
        run.advance(length // 2)
        warm = run.warm._replace(tuning=run.warm.tuning._replace(step=run.warm.tuning.step / 2))
        can_retry = retries_left and warm.evaluations + length * warm.tuning.steps < most
        if run.divergent_share <= _DIVERGENT_SHARE / 2 or not can_retry:
            break
    run.advance(length - length // 2)
    return run


def _until_precise(candidate: Candidate[Transport], run: _Run, most: float, ambition: float) -> tuple[_Draws, Noise]:
    """`ambition` multiplies the effective draws that are aimed for, though not those that are needed to pass."""
    while True:
        draws = run.draws()
        noise = noise_of_chains(candidate.quantities(draws.flat_points).reshape(*draws.logp.shape, -1))
        per_transition = run.warm.tuning.steps + CONDITION_MOVES * bool(run.warm.state.conditions.size)
        affordable = (most - run.warm.evaluations) / per_transition
        is_hopeless = (noise.shortfall - 1) * run.transitions > affordable or run.divergent_share > 2 * _DIVERGENT_SHARE
        is_hopeless |= run.is_long and not coverage_check(candidate.regions, draws.flat_points).passed
        if noise.shortfall * ambition <= 1 or is_hopeless or affordable < _LEAST_EXTENSION * run.transitions:
            return draws, noise
        extension = np.clip(_RESERVE * ambition * noise.shortfall - 1, *_EXTENSION)
        run.advance(int(min(run.transitions * extension, affordable)))


def _verdict(candidate: Candidate[Transport], run: _Run, draws: _Draws, noise: Noise, count: int) -> Check:
    is_divergent = run.divergent_share > _DIVERGENT_SHARE
    divergences = f"{run.divergent_share:.1%} of the chains' transitions diverged" if is_divergent else ""
    check = Check(ess=min(noise.ess, count), failure=divergences).beside(noise.check("the chains"))
    return check.beside(coverage_check(candidate.regions, draws.flat_points))
