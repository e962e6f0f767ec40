"""The errors of an approximation, from the target's gradients at antithetic draws.

In the approximation's own coordinates u, it is standard normal and the target is that times a weight w(u). The
residual r = ∇ ln w is zero where the approximation is exact. To first order, moving each draw by E r + (r - E r) / 2
makes it a draw of the target: by Stein's identity, that mends every mean and covariance exactly, and overstates
the error of a third moment by a half. So the change in any quantity under that move estimates its error. The second
order adds Cov(ln w, r) to a mean and Var r to a variance. Each quantity has its own estimate, so this works where
importance weights collapse.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from pymc_laplace.checks.promise import MARGIN, TAIL_SCORE, Error, Errors
from pymc_laplace.checks.quantities import Scale
from pymc_laplace.contracts.approximation import Transport, log_normal
from pymc_laplace.contracts.candidate import Candidate, Quantities
from pymc_laplace.contracts.target import GRADIENT_COST, Target
from pymc_laplace.support.arrays import HUGE, Array, blocks

FEWEST_PAIRS = 8
"""With fewer, the standard errors are themselves too noisy to rest a verdict on."""
_QUICK_PAIRS, _QUICK_WORK = 128, 2e6
"""A first probe is as large as costs nothing that can be noticed."""
_ASSURED_PAIRS, _MOST_PAIRS, _MOST_WORK, _MOST_ELEMENTS = 256, 4_096, 1e9, 3e7
"""Even on a dear target, a few hundred pairs cost far less than the thousands of draws of any later method."""
_AT_LIMIT = 1.2
"""An error known to lie within this factor of its limit would take very many draws to settle, and may as well fail."""
_LONGEST_MOVE = 2.0
"""In sds. Any longer move means failure already, and could overflow."""
_WIDEST_RATIO = 10.0
"""A log ratio further out means failure already, and would only blur the estimate."""
_FALSE_ALARM = 0.05
"""The conventional level, shared among all quantities as Bonferroni's rule has it."""
_FARTHEST, _LEAST_VARIANCE = 1e6, 1e-12
"""Bounds on a score and on a variance that keep their powers and ratios within single precision."""
_BATCH_ELEMENTS, _CACHE_ELEMENTS = 2**19, 2**17
"""A batch of pairs takes a dozen arrays of 8 MB, and a block of quantities stays in cache."""
_ROUGHEST = 16
"""Correlations are checked between so many quantities and all others. An error is bounded by their roughness."""
_FEWEST_AFFORDED = 4 * FEWEST_PAIRS
"""Even the largest model may halve the standard errors of its first probe. Until then, the largest of thousands of
errors must be twice as far beyond its limit to fail."""
_CORRELATION_SE = 1.5
"""About √2, by which the two terms of a covariance's change are noisier if they move together."""


class Probe(NamedTuple):
    """The target at some draws of a transport. `slopes` are its gradients at the `points`."""

    conditions: Array
    noise: Array
    points: Array
    logp: Array
    slopes: Array
    log_ratios: Array
    residuals: Array

    @property
    def pairs(self) -> int:
        return len(self.noise) // 2

    @property
    def is_possible(self) -> Array:
        return np.isfinite(self.log_ratios) & (np.abs(self.residuals) < HUGE).all(axis=1)

    @property
    def is_valid(self) -> bool:
        return bool(self.is_possible.all())


def prober(target: Target, transport: Transport, conditions: Array) -> Callable[[Array], Probe]:
    """A function of the noise, for fixed conditions."""
    place, condition_logq = transport.given(conditions), transport.condition_logq(conditions)

    def at(noise: Array) -> Probe:
        image = place(noise)
        logp, slopes = target.logp_grad(image.points)
        log_ratios = logp - (condition_logq + log_normal(noise) - image.log_volume)
        residuals = image.score(slopes) + noise
        return Probe(conditions, noise, image.points, logp, slopes, log_ratios, residuals)

    return at


def typical_probe(target: Target, transport: Transport, noise: Array) -> Probe:
    return prober(target, transport, transport.typical_conditions(len(noise)))(noise)


def fresh_probe(target: Target, transport: Transport, rng: np.random.Generator, pairs: int | None = None) -> Probe:
    """At antithetic pairs, which are consecutive rows."""
    pairs = pairs or int(np.clip(_QUICK_WORK / (2 * GRADIENT_COST * target.cost), FEWEST_PAIRS, _QUICK_PAIRS))
    conditions = transport.conditions(pairs, rng).repeat(2, axis=0)
    return prober(target, transport, conditions)(antithetic(pairs, transport.width, rng))


def affordable_pairs(target: Target) -> int:
    by_work = np.clip(_MOST_WORK / (2 * GRADIENT_COST * target.cost), _ASSURED_PAIRS, _MOST_PAIRS)
    return int(max(min(by_work, _MOST_ELEMENTS / target.size), _FEWEST_AFFORDED))


def antithetic(pairs: int, size: int, rng: np.random.Generator) -> Array:
    """Pairs ±ε, with exactly unit covariance where there are enough of them.

    Rescaling fewer would thin their tails, and that bias adds up over thousands of coordinates.
    """
    half = rng.standard_normal((pairs, size))
    if pairs >= 2 * size:
        half = half @ np.linalg.inv(np.linalg.cholesky(half.T @ half / pairs)).T
    return in_pairs(half)


def in_pairs(rows: Array) -> Array:
    """Each row, and then its negative."""
    return np.stack([rows, -rows], axis=1).reshape(2 * len(rows), rows.shape[1])


class Moves(NamedTuple):
    """Each quantity's standard scores at a probe's draws, and their change as the draws move towards the target."""

    scores: Array
    changes: Array
    log_ratios: Array

    @classmethod
    def of(cls, transport: Transport, found: Probe, quantities: Quantities, scale: Scale) -> Moves:
        """From a valid probe. They are kept in single precision, since there may be hundreds for each coordinate."""
        step = np.clip((found.residuals + found.residuals.mean(axis=0)) / 2, -_LONGEST_MOVE, _LONGEST_MOVE)
        place = transport.given(found.conditions)
        ahead, behind = (scale.scores(quantities(place(found.noise + sign * step).points)) for sign in (1, -1))
        arrays = scale.scores(quantities(found.points)), (ahead - behind) / 2
        scores, changes = (np.clip(np.nan_to_num(array), -_FARTHEST, _FARTHEST).astype(np.float32) for array in arrays)
        return cls(scores, changes, found.log_ratios)

    @property
    def pairs(self) -> int:
        return len(self.scores) // 2

    def errors(self) -> Errors:
        log_weights = np.clip(self.log_ratios - np.median(self.log_ratios), -_WIDEST_RATIO, _WIDEST_RATIO)
        scores, rest, parts = np.empty_like(self.scores), np.empty_like(self.changes), []
        for block in blocks(scores.shape[1], max(1, _CACHE_ELEMENTS // len(scores))):
            fitted = Regression(self.scores[:, block], self.changes[:, block])
            scores[:, block], rest[:, block] = fitted.scores, fitted.rest
            parts.append(fitted.errors(log_weights.astype(np.float32), scores.shape[1]))
        mean, sd, quantile = (Error(*np.hstack(errors)) for errors in zip(*parts, strict=True))
        return Errors(mean, sd, quantile, correlation_error(scores, rest))


class Regression:
    """Of each quantity's changes on its scores."""

    def __init__(self, scores: Array, changes: Array) -> None:
        self.scores = scores - scores.mean(axis=0)
        self._variance = (self.scores**2).mean(axis=0) + _LEAST_VARIANCE
        self.shift = changes.mean(axis=0)
        """The first-order error of each mean."""
        self._centred = changes - self.shift
        self.stretch = (self.scores * self._centred).mean(axis=0) / self._variance
        """The first-order relative error of each sd."""
        self.roughness = 4 * (self._centred**2).mean(axis=0)
        """The variance of each residual, which adds to the quantity's variance at second order."""
        self.rest = self._centred - self.stretch * self.scores

    def errors(self, log_weights: Array, count: int) -> tuple[Error, Error, Error]:
        """Of the means, the sds and the tail quantiles, when `count` quantities are watched in all."""
        roughness_se, stretch_se = 4 * _se(self._centred**2), _se(self.scores * self.rest) / self._variance
        drift = self._drift(log_weights, count)
        mean_se = np.sqrt(_se(self._centred) ** 2 + (roughness_se / 4) ** 2 + drift.se**2)
        mean = Error(np.abs(self.shift + drift.size) + self.roughness / 4, mean_se)
        sd = Error(np.abs(self.stretch) + self.roughness / 2, np.hypot(stretch_se, roughness_se / 2))
        skew_terms = (self.scores**2 - 1) * self.rest * ((TAIL_SCORE**2 - 1) / 3)
        quantile = Error(
            mean.size + TAIL_SCORE * sd.size + np.abs(skew_terms.mean(axis=0)),
            np.sqrt(mean.se**2 + (TAIL_SCORE * sd.se) ** 2 + _se(skew_terms) ** 2),
        )
        return mean, sd, quantile

    def _drift(self, log_weights: Array, count: int) -> Error:
        """Cov(ln w, r), where it stands out. It is mostly noise, except for a parameter that many others share."""
        terms = 2 * self._centred * log_weights[:, None]
        drift, se = terms.mean(axis=0), _se(terms)
        stands_out = np.abs(drift) > se * special.stdtrit(len(terms) // 2 - 1, 1 - _FALSE_ALARM / count)
        return Error(stands_out * drift, stands_out * se)


def correlation_error(scores: Array, moves: Array) -> Error:
    """The change that `moves` make to the covariances of the most moved quantities with all others."""
    spread = (moves**2).mean(axis=0)
    own, count = np.argsort(-spread)[:_ROUGHEST], len(moves)
    change = (moves[:, own].T @ scores + scores[:, own].T @ moves) / count
    noise = np.sqrt((spread[own, None] + spread) / count)
    # There are so many pairs that the largest estimate is mostly noise, whose expected maximum is taken off.
    return Error(np.abs(change) - noise * np.sqrt(2 * np.log(change.size)), _CORRELATION_SE * noise)


def _se(terms: Array) -> Array:
    """Of the mean of antithetic rows."""
    pairs = (terms[::2] + terms[1::2]) / 2
    return pairs.std(axis=0, ddof=1) / np.sqrt(len(pairs))


def settled_errors(
    candidate: Candidate[Transport], found: Probe, scale: Scale, rng: np.random.Generator
) -> Errors | None:
    """The probe is doubled while the verdict is open and the budget lasts. None if a draw is impossible."""
    target, transport = candidate.target, candidate.approximation
    probes, parts = iter([found]), list[Moves]()
    while True:
        for probe in probes:
            if not probe.is_valid:
                return None
            parts.append(Moves.of(transport, probe, candidate.quantities, scale))
        moves = Moves(*map(np.concatenate, zip(*parts, strict=True)))
        parts = [moves]
        errors = moves.errors()
        is_at_limit = errors.share(-MARGIN) > 1 / _AT_LIMIT and errors.share(MARGIN) < _AT_LIMIT
        is_open = errors.is_open or (moves.pairs < _FEWEST_AFFORDED and errors.share(-2 * MARGIN) < 1 < errors.share())
        if not is_open or is_at_limit or 2 * moves.pairs > affordable_pairs(target):
            return errors
        batches = blocks(moves.pairs, max(FEWEST_PAIRS, _BATCH_ELEMENTS // target.size))
        probes = (fresh_probe(target, transport, rng, batch.stop - batch.start) for batch in batches)
