"""Importance weights with each fold's own parameters u integrated out (Li et al. 2016, Statistics and Computing 26).

With A(u) the log density outside the fold and B(u) the fold's, the weight of a draw is ∫ exp(A) / ∫ exp(A + B). Both
integrals are estimated by importance sampling around their modes. The second counts the draw's own u among its
samples. That makes its reciprocal unbiased, as in conditional importance sampling. So a poor proposal adds only
variance, which the weights' check sees.
"""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pymc_laplace.analysis.cross_validation.weighing import Weigher
from pymc_laplace.methods.importance.mixture import log_student, student_noise
from pymc_laplace.support.arrays import Array

_FREEDOM = 10
"""Of the Student t that is proposed."""
_PILOT, _MOST_STEPS, _SETTLED = 16, 8, 0.15
"""On so many draws, Newton's steps are counted until the next would change the proposal by less than this."""
_LONGEST_STEP = 4.0
"""In sds, of the proposal before the step or after it."""
_CURVATURES, _WHERE_CONVEX = (1e-8, 1e6), 1 / 4

type Integrand = Callable[[Array, Array], Array]
"""From points, and values of shape (points, folds, own parameters) to put in them, to each fold's log density."""


class Proposal(NamedTuple):
    """For each point and fold. It may depend on the point, but not on the fold's own parameters in it."""

    centre: Array
    root: Array

    def at(self, scores: Array) -> Array:
        return self.centre + (self.root * scores[..., None, :]).sum(axis=-1)


def integrated(others: Integrand, whole: Integrand, points: Array, coordinates: Array) -> Callable[..., Weigher]:
    """For continuous parameters. The result takes the chosen folds' places, their integrands, and a generator."""
    values = points[:, coordinates]
    centred = values - values.mean(axis=0)
    variances, axes = np.linalg.eigh(np.einsum("sfi,sfj->fij", centred, centred) / len(points))
    start = Proposal(values.mean(axis=0), axes * np.sqrt(np.abs(variances))[:, None, :])
    pilot = points[:: max(1, len(points) // _PILOT)]
    steps = [_steps_needed(integrand, pilot, start) for integrand in (others, whole)]

    def weigher(chosen: Array, others: Integrand, whole: Integrand, rng: np.random.Generator) -> Weigher:
        first = Proposal(start.centre[chosen], start.root[chosen])

        def log_weights(points: Array) -> Array:
            outside = _log_integral(others, points, _fitted(others, points, first, steps[0]), None, rng)
            own = points[:, coordinates[chosen]]
            return outside - _log_integral(whole, points, _fitted(whole, points, first, steps[1]), own, rng)

        return log_weights

    return weigher


def enumerated(others: Integrand, whole: Integrand, low: Array, high: Array) -> Weigher:
    """For one discrete value in each fold, between these limits."""

    def log_sum(integrand: Integrand, points: Array) -> Array:
        total = np.full((len(points), len(low)), -np.inf)
        for offset in range(int((high - low).max()) + 1):
            terms = integrand(points, np.minimum(low + offset, high)[:, None])
            total = np.logaddexp(total, np.where(low + offset <= high, terms, -np.inf))
        return total

    return lambda points: log_sum(others, points) - log_sum(whole, points)


def _steps_needed(integrand: Integrand, points: Array, proposal: Proposal) -> int:
    proposal = _newton_step(integrand, points, proposal)[0]
    for steps in range(1, _MOST_STEPS):
        proposal, change = _newton_step(integrand, points, proposal)
        if np.quantile(change.mean(axis=0), 0.95) < _SETTLED:
            return steps
    return _MOST_STEPS


def _fitted(integrand: Integrand, points: Array, proposal: Proposal, steps: int) -> Proposal:
    for _ in range(steps):
        proposal = _newton_step(integrand, points, proposal)[0]
    return proposal


def _newton_step(integrand: Integrand, points: Array, proposal: Proposal) -> tuple[Proposal, Array]:
    """By differences over one sd, which smooth a kink. Also how much the proposal changed."""
    units = np.eye(proposal.centre.shape[-1])
    middle = integrand(points, proposal.centre)
    up, down = (np.stack([integrand(points, proposal.at(sign * unit)) for unit in units], -1) for sign in (1, -1))
    slope, curvature = (up - down) / 2, (2 * middle[..., None] - up - down)[..., None] * units
    for i, j in itertools.combinations(range(len(units)), 2):
        corner = integrand(points, proposal.at(units[i] + units[j]))
        curvature[..., i, j] = curvature[..., j, i] = up[..., i] + up[..., j] - middle - corner
    is_lost = ~np.isfinite(curvature).all(axis=(-1, -2))
    slope[is_lost], curvature[is_lost] = 0, units / _WHERE_CONVEX
    bends, axes = np.linalg.eigh(curvature) if len(units) > 1 else (curvature[..., 0], np.ones_like(curvature))
    bends = np.clip(np.where(bends > 0, bends, _WHERE_CONVEX), *_CURVATURES)
    turn = axes / np.sqrt(bends)[..., None, :]
    move = (turn * slope[..., None]).sum(axis=-2)  # in the new proposal's sds
    length = np.linalg.norm(move, axis=-1)
    shortest = np.minimum(length, np.linalg.norm(move / np.sqrt(bends), axis=-1))
    moved = Proposal(proposal.centre, proposal.root @ turn if len(units) > 1 else proposal.root * turn)
    centre = moved.at(move / np.maximum(shortest / _LONGEST_STEP, 1)[..., None])
    return Proposal(centre, moved.root), length + np.abs(np.log(bends)).max(axis=-1) / 2


def _log_integral(
    integrand: Integrand, points: Array, proposal: Proposal, own: Array | None, rng: np.random.Generator
) -> Array:
    """From two antithetic pairs, without the division by four, which cancels in a weight."""
    shape = proposal.centre.shape
    pairs = student_noise(2 * math.prod(shape[:-1]), shape[-1], _FREEDOM, rng).reshape(2, *shape)
    is_scalar = shape[-1] == 1
    if own is not None:
        offsets = (own - proposal.centre)[..., None]
        pairs[0] = (offsets / proposal.root if is_scalar else np.linalg.solve(proposal.root, offsets))[..., 0]
    logq = log_student((pairs**2).sum(axis=-1), shape[-1], _FREEDOM)
    ratios = [integrand(points, proposal.at(sign * pairs[k])) - logq[k] for k in range(2) for sign in (1, -1)]
    volume = np.log(np.abs(proposal.root[..., 0, 0])) if is_scalar else np.linalg.slogdet(proposal.root)[1]
    return np.logaddexp.reduce(ratios, axis=0) + volume
