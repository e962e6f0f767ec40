"""A run of warm chains, for as long as its precision needs, and the verdict on it.

Each transition leaves the target invariant (`hamiltonian`). The K chains are independent, so if their means of a
quantity have the variance B, its Monte Carlo error is √(B / K), whatever its autocorrelation (Margossian et al.,
arXiv 2110.13017). They run until that error is small enough.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pymc_laplace.checks.monte_carlo import FEWEST_FOR_ONE, Noise, coverage_check, noise_of_chains
from pymc_laplace.contracts.approximation import Refusal
from pymc_laplace.contracts.candidate import Candidate
from pymc_laplace.contracts.fit import Check
from pymc_laplace.methods.refined.escapes import unrefuted
from pymc_laplace.methods.refined.hamiltonian import CONDITION_MOVES
from pymc_laplace.methods.refined.warmup import Warm, rewarmed
from pymc_laplace.support.arrays import TINY, Array

_BURN_IN = 0.25
"""Up to this share of an extended run is discarded: about three autocorrelation times, if the run passes."""
_DIVERGENT_SHARE, _MOST_RETRIES = 1e-3, 2
"""Divergences mark mass that the chains cannot reach. At this share, even 3 sds out, it moves an sd by 0.5%."""
_WORTH_REWARMING = 2.0
"""With less of the run to come than has been, better coordinates would not repay their fit."""
_EARLY_DOUBT = 2.5
"""In a first run, one long excursion can understate the effective draws by this factor."""
_STUCK = 0.1
"""One less the correlation with the start. Where it is really ½, chance shows so little for one coordinate in 10⁵."""
_BY_CHANCE = 1.2
"""Halfway through a first run, that share is about two divergences, which chance alone may give."""
_AMPLE = 3_000
"""Chains with fewer effective draws may miss a small region by chance."""
_RESERVE = 1.3
"""The chains aim beyond the limit, since their error's estimate is noisy."""
_EXTENSION, _LEAST_EXTENSION = (0.3, 1), 1 / 5
"""A run grows by such shares of its length, since its error is noisy. The last would cut that by only a tenth."""


class Run:
    """The chains' states, thinned so that their number stays between `length` and twice that."""

    def __init__(self, warm: Warm, length: int) -> None:
        self.warm, self._length, self._every = warm, length, 1
        self._kept: list[tuple[int, Array, Array]] = []
        self.transitions, self.divergences, self._refitted_at = 0, 0, 0
        self.divergent_total = np.zeros(warm.state.points.shape[1])
        """The sum of the points from which a transition diverged."""

    def advance(self, transitions: int) -> None:
        kernel, state, tuning, done, evaluations = self.warm
        for index in range(done, done + transitions):
            moved = kernel.transition(state, tuning)
            state, evaluations = moved.state, evaluations + moved.evaluations
            self.divergences += int(moved.is_divergent.sum())
            self.divergent_total += state.points[moved.is_divergent].sum(axis=0)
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

    def draws(self) -> Draws:
        return _stacked([self._kept[k] for k in np.linspace(0, len(self._kept) - 1, self._length).round().astype(int)])

    def go_on_with(self, refitted: Warm) -> None:
        self.warm, self._refitted_at = refitted, refitted.transitions

    def unfitted_draws(self) -> Draws:
        """Those that the kernel's map has not been fitted to. At the others its density is too high."""
        return _stacked([entry for entry in self._kept if entry[0] >= self._refitted_at][-self._length :])

    @property
    def is_refitted(self) -> bool:
        return self._refitted_at > 0

    @property
    def is_long(self) -> bool:
        """Whether it has had to be thinned more than once."""
        return self._every > 2

    @property
    def divergent_share(self) -> float:
        return self.divergences / (self.transitions * len(self.warm.state.noise))


class Draws(NamedTuple):
    """By chain, and then by draw."""

    points: Array
    logp: Array

    @property
    def flat_points(self) -> Array:
        return self.points.reshape(-1, self.points.shape[2])


def _stacked(entries: list[tuple[int, Array, Array]]) -> Draws:
    return Draws(*(np.stack(arrays, axis=1) for arrays in list(zip(*entries, strict=True))[1:]))


class Ended(NamedTuple):
    run: Run
    draws: Draws
    check: Check


def checked_run(
    candidate: Candidate, warm: Warm, length: int, most: float, ambition: float, may_give_up: bool
) -> Ended | Refusal:
    """It is started again with half the step while it diverges, within `most` evaluations in all.

    `ambition` multiplies the effective draws that are aimed for, though not those that are needed to pass.
    """
    for retry in range(_MOST_RETRIES + 1):
        warm = _with_exact_forces(warm) if retry == _MOST_RETRIES else warm
        run = Run(_shortened(warm, 2) if retry else warm, length)
        run.advance(length // 4)
        if may_give_up and (stuck := _stuck(warm.state.points, run, most)):
            return stuck
        run.advance(length // 2 - length // 4)
        if run.divergent_share <= _BY_CHANCE * _DIVERGENT_SHARE or not _can_retry(run, retry, length, most):
            run.advance(length - length // 2)
            ended = _until_precise(candidate, run, most, ambition, caution=2**retry)
            if run.divergent_share <= _DIVERGENT_SHARE or not _can_retry(run, retry, run.transitions, most):
                break
        warm = run.warm
    return ended


def _stuck(starts: Array, run: Run, most: float) -> Refusal | None:
    """Early in a run: whether the chains have hardly moved along a coordinate in which they lie apart."""
    ends, chains = run.warm.state.points, len(starts)
    forgotten = ((ends - starts) ** 2).mean(axis=0) / (starts.var(axis=0) + ends.var(axis=0) + TINY)
    needed = FEWEST_FOR_ONE / chains * 2 * run.transitions / (forgotten.min() + TINY) * run.warm.tuning.steps
    if forgotten.min() < _STUCK and needed > _EARLY_DOUBT * most:
        return Refusal("the chains hardly move from where they started", int(forgotten.argmin()))
    return None


def _shortened(warm: Warm, factor: float) -> Warm:
    return warm._replace(tuning=warm.tuning._replace(step=warm.tuning.step / factor))


def _with_exact_forces(warm: Warm) -> Warm:
    """Divergences that shorter steps did not end may come from forces that are good enough only at typical points."""
    kernel = replace(warm.kernel, forces=warm.kernel.coordinates.forces, dtype=np.float64)
    return warm._replace(kernel=kernel, state=kernel.at(warm.state.conditions, warm.state.noise))


def _can_retry(run: Run, retry: int, transitions: int, most: float) -> bool:
    return retry < _MOST_RETRIES and run.warm.evaluations + 2 * transitions * run.warm.tuning.steps < most


def _until_precise(candidate: Candidate, run: Run, most: float, ambition: float, caution: float) -> Ended:
    regions = candidate.regions
    while True:
        draws = run.draws()
        noise = noise_of_chains(candidate.quantities(draws.flat_points).reshape(*draws.logp.shape, -1))
        per_transition = run.warm.tuning.steps + CONDITION_MOVES * bool(run.warm.state.conditions.size)
        affordable = (most - run.warm.evaluations) / per_transition
        needed = (noise.shortfall - 1) * run.transitions / (1 if run.is_long or run.is_refitted else _EARLY_DOUBT)
        coverage = coverage_check(regions, draws.flat_points)
        if (noise.shortfall <= 1 or run.is_long) and not coverage.passed:
            regions = unrefuted(regions, run.warm, draws.flat_points, run.transitions * len(draws.logp))
            coverage = coverage_check(regions, draws.flat_points)
        is_hopeless = needed > affordable or run.divergent_share > 2 * _DIVERGENT_SHARE
        is_hopeless |= run.is_long and not coverage.passed
        shortfall = max(noise.shortfall * ambition, 0 if coverage.passed else _AMPLE / noise.ess)
        if shortfall <= 1 or is_hopeless or affordable < _LEAST_EXTENSION * run.transitions:
            return Ended(run, draws, _verdict(run, draws, noise).beside(coverage))
        if not run.is_refitted and noise.shortfall > _WORTH_REWARMING:
            run.go_on_with(_shortened(rewarmed(run.warm, draws.points), caution))
        extension = np.clip(_RESERVE * shortfall - 1, *_EXTENSION)
        run.advance(int(min(run.transitions * extension, affordable)))


def _verdict(run: Run, draws: Draws, noise: Noise) -> Check:
    check, points = Check(ess=noise.ess), draws.flat_points
    if run.divergent_share > _DIVERGENT_SHARE:  # the coordinate that is most unusual there is blamed
        offsets = np.abs(run.divergent_total / run.divergences - points.mean(axis=0)) / points.std(axis=0)
        failure = f"{run.divergent_share:.1%} of the chains' transitions diverged"
        check = replace(check, failure=failure, column=int(np.nan_to_num(offsets).argmax()))
    return check.beside(noise.check("the chains"))
