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
from pymc_laplace.contracts.approximation import Refusal, Transport, columns
from pymc_laplace.contracts.candidate import Candidate
from pymc_laplace.contracts.coordinates import Coordinates, Unchanged
from pymc_laplace.contracts.fit import Check, Fit, Request
from pymc_laplace.contracts.target import DRAW_COST
from pymc_laplace.methods.refined.annealing import log_normalizer
from pymc_laplace.methods.refined.escapes import unrefuted
from pymc_laplace.methods.refined.hamiltonian import CONDITION_MOVES, MOST_STEPS, Kernel, State
from pymc_laplace.methods.refined.preconditioning import Detail, Rescaled, Standard
from pymc_laplace.methods.refined.refitting import refitted
from pymc_laplace.methods.refined.warmup import Warm, rewarmed, warm_up
from pymc_laplace.support import progress
from pymc_laplace.support.arrays import Array
from pymc_laplace.support.memory import require_draws

_FEWEST_CHAINS, _MOST_CHAINS = 32, 64
"""Fewer would not measure the error. With more, each would be too short to forget its start."""
_ASSURED_GRADIENTS, _SPARE_WORK = 400_000, 1.2e10
"""NUTS takes about so many gradients on a target that defeats the approximations, after compiling for this long."""
_TRAJECTORIES_OF_NUTS = 24_000
"""Where ours are long, so are those of NUTS, which takes 8,000 of about three times the length."""
_GUIDING_EVALUATIONS, _GUIDING_TRANSITIONS, _GUIDING_STEPS = 400, 12, 16
"""Budgets for the draws that guide NUTS: about a tenth of the gradients that it then takes."""
_BURN_IN = 0.25
"""Up to this share of an extended run is discarded: about three autocorrelation times, if the run passes."""
_DIVERGENT_SHARE, _MOST_RETRIES = 1e-3, 2
"""Divergences mark mass that the chains cannot reach. At this share, even 3 sds out, it moves an sd by 0.5%."""
_WORTH_REWARMING = 2.0
"""With less of the run to come than has been, better coordinates would not repay their fit."""
_AMPLE = 3_000
"""Chains with fewer effective draws may miss a small region by chance."""
_RESERVE = 1.3
"""The chains aim beyond the limit, since their error's estimate is noisy."""
_SHRINKAGES, _ENOUGH_POSSIBLE = (1.0, 0.3, 0.1, 0.01), 1 / 4
"""Starts are drawn ever closer in, until this share is possible: eight chains or more, for the rest to copy."""
_WILD = 1e3
"""A start that lies so far below the centre, for each parameter, has overflowed some exponential."""
_NO_EVIDENCE = "The evidence was not estimated: annealing would have taken far longer than the draws."
_WORK_PER_OVERHEAD, _KERNEL_OVERHEAD = 4, 1e5
"""Chains are added until a call's overhead is a fifth of its time. The second is a rough allowance for a step's own."""
_COPIES = 3
"""Of the draws in memory: up to two before thinning, and the one that is returned."""
_WARM_UP_SHARE = 1 / 4
"""Of the budget. It leaves most for the draws."""
_EXTENSION, _LEAST_EXTENSION = (0.3, 2), 1 / 5
"""A run grows by such shares of its length, since its error is noisy. The last would cut that by only a tenth."""


class _Run:
    """The chains' states, thinned so that their number stays between `length` and twice that."""

    def __init__(self, warm: Warm, length: int) -> None:
        self.warm, self._length, self._every = warm, length, 1
        self._kept: list[tuple[int, Array, Array]] = []
        self.transitions, self.divergences = 0, 0

    def advance(self, transitions: int) -> None:
        kernel, state, tuning, done, evaluations = self.warm
        for index in range(done, done + transitions):
            moved = kernel.transition(state, tuning)
            state, evaluations = moved.state, evaluations + moved.evaluations
            self.divergences += int(moved.is_divergent.sum())
            if index % self._every == 0:
                self._keep(index, state.points, state.logp)
        self.warm = Warm(kernel, state, tuning, done + transitions, evaluations)
        self.transitions += transitions

    def _keep(self, index: int, points: Array, logp: Array) -> None:
        self._kept.append((index, points, logp))
        if len(self._kept) > self._length and self._kept[0][0] < _BURN_IN * index:
            del self._kept[0]
        if len(self._kept) >= 2 * self._length:
            self._every *= 2
            self._kept = [entry for entry in self._kept if entry[0] % self._every == 0]

    def draws(self) -> _Draws:
        chosen = [self._kept[index] for index in np.linspace(0, len(self._kept) - 1, self._length).round().astype(int)]
        return _Draws(*(np.stack(arrays, axis=1) for arrays in list(zip(*chosen, strict=True))[1:]))

    @property
    def is_long(self) -> bool:
        """Whether it has had to be thinned more than once."""
        return self._every > 2

    @property
    def divergent_share(self) -> float:
        return self.divergences / (self.transitions * len(self.warm.state.noise))


class _Draws(NamedTuple):
    """By chain, and then by draw."""

    points: Array
    logp: Array

    @property
    def flat_points(self) -> Array:
        return self.points.reshape(-1, self.points.shape[2])


def refined_draws(candidate: Candidate[Transport], request: Request) -> Fit | Refusal:
    progress.stage("Refining the draws")
    coordinates, chains = _coordinates_and_chains(candidate)
    length = math.ceil(max(request.count, 2 * FEWEST_EFFECTIVE) / chains)
    require_draws(_COPIES * chains * length, candidate.target.size)
    spare = _spare_evaluations(coordinates, candidate.target.size, chains)
    most = max(_ASSURED_GRADIENTS / chains, spare)
    if (first := _first_state(candidate, coordinates, chains, request.rng)) is None:
        return Refusal(IMPOSSIBLE_DRAWS)
    warm = warm_up(*first, _WARM_UP_SHARE * most, candidate.is_rough)
    most = max(most, _TRAJECTORIES_OF_NUTS * warm.tuning.steps / chains)
    if warm.tuning.steps == MOST_STEPS and not request.keeps_failures:
        return Refusal(f"the chains need {warm.tuning.steps} steps or more for each draw")
    run = _without_divergences(warm, length, most)
    draws, noise, coverage = _until_precise(candidate, run, most, max(1, request.count / (2 * FEWEST_EFFECTIVE)))
    check = _verdict(run, noise, request.count).beside(coverage)
    if not (check.passed or request.keeps_failures):
        return Refusal(check.failure)
    estimate = log_normalizer(run.warm, draws.points, draws.logp, max(run.warm.evaluations, spare))
    chosen = np.arange(request.count) * (chains * length) // request.count
    stats = {"lp": draws.logp.ravel()[chosen]}
    notes = {"evidence_note": _NO_EVIDENCE} if np.isnan(estimate.value) else {}
    return Fit(columns(draws.flat_points[chosen], request.wanted), check, estimate, stats, notes)


def warm_draws(candidate: Candidate[Transport], rng: np.random.Generator) -> Array | None:
    """Unchecked draws after a short warm-up, which show the target's scales."""
    progress.stage("Finding coordinates for NUTS")
    if (first := _first_state(candidate, *_coordinates_and_chains(candidate), rng)) is None:
        return None
    warm = warm_up(*first, _GUIDING_EVALUATIONS, candidate.is_rough)
    tuning = warm.tuning._replace(duration=min(warm.tuning.duration, _GUIDING_STEPS * warm.tuning.step))
    run = _Run(warm._replace(tuning=tuning), _GUIDING_TRANSITIONS)
    run.advance(_GUIDING_TRANSITIONS)
    return run.draws().flat_points


def _coordinates_and_chains(candidate: Candidate[Transport]) -> tuple[Coordinates, int]:
    """An even number, so that alternate draws belong to different chains."""
    coordinates = candidate.coordinates or Unchanged(candidate.target)
    chains = np.clip(_WORK_PER_OVERHEAD * coordinates.overhead / (coordinates.cost + 1), _FEWEST_CHAINS, _MOST_CHAINS)
    return coordinates, 2 * int(chains // 2)


def _first_state(
    candidate: Candidate[Transport], coordinates: Coordinates, chains: int, rng: np.random.Generator
) -> tuple[Kernel, State] | None:
    """Starts are drawn ever closer in, until enough are possible."""
    base = candidate.approximation
    centre = base.given(base.typical_conditions(1))(np.zeros((1, base.width))).points
    floor = candidate.target.logp(centre)[0] - _WILD * base.size
    for shrinkage in _SHRINKAGES:
        points = base.given(base.conditions(chains, rng))(shrinkage * rng.standard_normal((chains, base.width))).points
        is_possible = candidate.target.logp(points) > floor
        if is_possible.mean() > _ENOUGH_POSSIBLE:
            break
    if not is_possible.any():
        return None
    points = np.resize(points[is_possible], points.shape)
    base = Standard(base.size) if candidate.is_rough else base
    transport = Rescaled(base, np.zeros(base.width), np.ones(base.width))
    kernel = Kernel(candidate.target, coordinates, coordinates.forces, transport, rng)
    kernel = refitted(kernel, points, Detail.SCALES)[0] if candidate.is_rough else kernel
    state = kernel.at_points(points)
    return (kernel, state) if state.is_possible.any() else None


def _spare_evaluations(coordinates: Coordinates, size: int, chains: int) -> float:
    """Each is one gradient for all chains."""
    work = coordinates.overhead + chains * (coordinates.cost + DRAW_COST * size) + _KERNEL_OVERHEAD
    return _SPARE_WORK / work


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


def _until_precise(
    candidate: Candidate[Transport], run: _Run, most: float, ambition: float
) -> tuple[_Draws, Noise, Check]:
    """`ambition` multiplies the effective draws that are aimed for, though not those that are needed to pass."""
    regions, is_rewarmed = candidate.regions, False
    while True:
        draws = run.draws()
        noise = noise_of_chains(candidate.quantities(draws.flat_points).reshape(*draws.logp.shape, -1))
        per_transition = run.warm.tuning.steps + CONDITION_MOVES * bool(run.warm.state.conditions.size)
        affordable = (most - run.warm.evaluations) / per_transition
        needed = (noise.shortfall - 1) * run.transitions / (1 if is_rewarmed else _WORTH_REWARMING)
        is_hopeless = needed > affordable or run.divergent_share > 2 * _DIVERGENT_SHARE
        if noise.shortfall <= 1 and not coverage_check(regions, draws.flat_points).passed:
            regions = unrefuted(regions, run.warm, draws.flat_points, run.transitions * len(draws.logp))
        coverage = coverage_check(regions, draws.flat_points)
        is_hopeless |= not coverage.passed and run.is_long
        shortfall = max(noise.shortfall * ambition, 0 if coverage.passed else _AMPLE / noise.ess)
        if shortfall <= 1 or is_hopeless or affordable < _LEAST_EXTENSION * run.transitions:
            return draws, noise, coverage
        if not is_rewarmed and shortfall > _WORTH_REWARMING:
            run.warm, is_rewarmed = rewarmed(run.warm, draws.points), True
        extension = np.clip(_RESERVE * shortfall - 1, *_EXTENSION)
        run.advance(int(min(run.transitions * extension, affordable)))


def _verdict(run: _Run, noise: Noise, count: int) -> Check:
    is_divergent = run.divergent_share > _DIVERGENT_SHARE
    divergences = f"{run.divergent_share:.1%} of the chains' transitions diverged" if is_divergent else ""
    return Check(ess=min(noise.ess, count), failure=divergences).beside(noise.check("the chains"))
