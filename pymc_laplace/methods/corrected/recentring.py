"""A Gaussian moved until the target's mean gradient under it is zero and its mean negative Hessian is the precision.

That is the Gaussian q that minimises KL(q ‖ p) (Opper and Archambeau 2009, Neural Computation 21). Its mean and
covariance are right to first order in the target's departure from a Gaussian, which those at the mode are not.
"""

from typing import NamedTuple

import numpy as np

from pymc_laplace.checks import evidence, stein
from pymc_laplace.checks.promise import EVIDENCE_LIMIT, MEAN_LIMIT
from pymc_laplace.checks.quantities import Scale
from pymc_laplace.contracts.candidate import Quantities
from pymc_laplace.contracts.target import Target
from pymc_laplace.linalg.dense import DenseFactor, cholesky, spectrum
from pymc_laplace.methods.gaussian.laplace import Gaussian

_MOST_STEPS = 8
"""A budget. Near a Gaussian, each step removes most of the error."""
_RESOLVED, _MEAN_NOISE = 0.02, 0.01
"""Errors of a mean or an sd that are small enough to leave, and the noise of an estimate that can resolve them."""
_SMALL_SHIFT, _SMOOTH = 0.1, 1e-3
"""After such a shift, with residuals of such a variance, the error that remains is about their product."""
_LARGE_SHIFT = 0.3
"""In sds. From this far, the Hessian is worth computing again, and more draws are not yet worth it."""
_TOO_ROUGH = 0.15
"""With residuals of this variance, the second order alone exceeds the limit on an sd, for any Gaussian."""
_RESCALING = (0.3, 10.0)
"""The most that one step may change the precision in any direction, since its estimate is noisy."""
_STALLED = 0.8
"""A step that leaves this share of the sds' error has met its noise. Any value clearly below 1 would do."""
_WORTH_REDRAWING = 1.5
"""A smaller factor on the draws would cut the noise by under a fifth."""


class Trial(NamedTuple):
    """A Gaussian, the target's gradients at its draws, and the worst errors that those show."""

    gaussian: Gaussian
    probe: stein.Probe
    shift: float = np.inf
    stretch: float = np.inf
    roughness: float = np.inf

    @classmethod
    def of(cls, gaussian: Gaussian, probe: stein.Probe) -> Trial:
        if not probe.is_valid:
            return cls(gaussian, probe)
        moves = stein.Moves.of(gaussian, probe, Quantities(np.zeros(gaussian.size)), Scale(gaussian.mean, gaussian.sd))
        found = stein.Regression(moves.scores, moves.changes)
        return cls(gaussian, probe, np.abs(found.shift).max(), np.abs(found.stretch).max(), found.roughness.max())


def first_trial(target: Target, gaussian: Gaussian, rng: np.random.Generator) -> Trial:
    return Trial.of(gaussian, stein.fresh_probe(target, gaussian, rng))


def looks_exact(trial: Trial, log_normalizer: float) -> bool:
    """Whether the errors are within half their limits, so that a correction would gain nothing worth having."""
    if not max(trial.shift, trial.stretch) + trial.roughness < MEAN_LIMIT / 2:
        return False
    estimate = evidence.from_ratios(trial.probe.log_ratios, paired=True)
    return abs(estimate.value - log_normalizer) + estimate.se < EVIDENCE_LIMIT / 2


def recentred(target: Target, trial: Trial, rng: np.random.Generator) -> Gaussian:
    """Steps are taken until the first-order errors are small, with more draws once their noise matters."""
    if not trial.probe.is_valid:
        return trial.gaussian
    if trial.shift < _SMALL_SHIFT and trial.roughness < _SMOOTH:
        return _step(target, trial)
    for _ in range(_MOST_STEPS):
        previous, keeps_draws = trial, _has_enough_draws(target, trial)
        noise = trial.probe.noise if keeps_draws else stein.antithetic(_pairs_for(target, trial), target.size, rng)
        gaussian = _step(target, trial)
        trial = Trial.of(gaussian, stein.typical_probe(target, gaussian, noise))
        if not _is_no_worse(trial.probe, previous.probe):
            return previous.gaussian
        has_stalled = keeps_draws and trial.stretch > _STALLED * previous.stretch
        is_resolved = trial.shift < _RESOLVED and (trial.stretch < _RESOLVED or has_stalled)
        if is_resolved and _has_enough_draws(target, trial):
            return _step(target, trial)
        if trial.roughness > _TOO_ROUGH and trial.shift < _LARGE_SHIFT:
            break
    return trial.gaussian


def _is_no_worse(probe: stein.Probe, previous: stein.Probe) -> bool:
    """The typical log ratio estimates the evidence's lower bound, which a sound step raises."""
    return probe.is_valid and np.median(probe.log_ratios) > np.sort(previous.log_ratios)[previous.pairs // 2] - 1


def _has_enough_draws(target: Target, trial: Trial) -> bool:
    return _pairs_for(target, trial) < _WORTH_REDRAWING * trial.probe.pairs


def _pairs_for(target: Target, trial: Trial) -> int:
    """Enough to resolve the mean and, if need be, the covariance; but only once the mean is roughly right."""
    for_mean = trial.roughness / _MEAN_NOISE**2 if trial.roughness < _TOO_ROUGH else 0
    for_covariance = 2 * target.size * (trial.stretch > _RESOLVED and isinstance(trial.gaussian.factor, DenseFactor))
    wanted = max(for_mean, for_covariance) if trial.shift < 2 * _LARGE_SHIFT else 0
    return int(max(trial.probe.pairs, min(wanted, stein.affordable_pairs(target))))


def _step(target: Target, trial: Trial) -> Gaussian:
    mean, factor, slope = trial.gaussian.mean, trial.gaussian.factor, trial.probe.slopes.mean(axis=0)
    can_regress = trial.probe.pairs >= 2 * target.size
    if trial.stretch > _RESOLVED / 2 and can_regress and isinstance(factor, DenseFactor):
        factor = _rescaled(trial.probe, factor)
    moved = mean + factor.solve(slope)
    if factor is trial.gaussian.factor and trial.shift > _LARGE_SHIFT:
        factor = target.precision(moved).factor() or factor
    return Gaussian(moved, factor)


def _rescaled(probe: stein.Probe, factor: DenseFactor) -> DenseFactor:
    """The mean Hessian, by regressing the gradients on the draws."""
    excess = probe.residuals.T @ probe.noise / len(probe.noise)
    values, vectors = spectrum(np.eye(factor.size) - (excess + excess.T) / 2)
    root = factor.lower @ vectors * np.sqrt(np.clip(values, *_RESCALING))
    return cholesky(root @ root.T) or factor
