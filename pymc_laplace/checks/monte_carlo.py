"""The verdict on draws that follow the target itself, by weights or by Markov chains.

What remains is their Monte Carlo error, and any region that they never reached.
"""

from collections.abc import Sequence

import numpy as np

from pymc_laplace.checks.psis import Weights
from pymc_laplace.checks.weights import standardised
from pymc_laplace.contracts.candidate import Regions
from pymc_laplace.contracts.fit import Check
from pymc_laplace.support.arrays import Array, blocks

FEWEST_EFFECTIVE = 2_000
"""With so many effective draws, the promised 0.1 sd is 4.5 Monte Carlo errors."""
FEWEST_FOR_ONE = 900
"""The same for the worst single quantity, at 3 Monte Carlo errors."""
_BLOCK_COLUMNS = 256
"""Quantities are taken in blocks, to bound temporary arrays. Any moderate number would do."""
_LEAST_VISITED = 1 / 3
"""A region's mass is only a Laplace estimate, which may be off by a factor of two."""
_FEWEST_EXPECTED = 4
"""Exact draws miss a region in which so many are expected only one time in fifty. With fewer effective draws
in it, weights say nothing of its mass."""
_LEAST_SQUARE_VARIANCE = 4
"""An sd's error is half its square's, so with this variance it is as large as the mean's."""


class Noise:
    """The worst Monte Carlo errors of a mean and of an sd, and the fewest exact draws that would be as noisy."""

    def __init__(self) -> None:
        self.mean_error, self.sd_error, self.ess, self.column = 0.0, 0.0, np.inf, -1

    def add(self, columns: Array, mean_variance: Array, square_variance: Array, exact_square_variance: Array) -> None:
        """The variances of the estimated means of scores and of their squares, and that of one exact square.

        Under a heavy tail even exact draws have a noisy sd, so an sd is held to those unless it is precise anyway.
        """
        self.mean_error = max(self.mean_error, float(np.sqrt(mean_variance.max(initial=0))))
        self.sd_error = max(self.sd_error, float(np.sqrt(square_variance.max(initial=0))) / 2)
        for_sd = np.maximum(exact_square_variance, _LEAST_SQUARE_VARIANCE) / square_variance
        effective = np.fmin(1 / mean_variance, for_sd)
        if effective.min(initial=np.inf) < self.ess:
            self.ess, self.column = float(effective.min()), int(columns[effective.argmin()])

    @property
    def shortfall(self) -> float:
        """The factor by which the draws must grow."""
        return FEWEST_FOR_ONE / self.ess

    def check(self, method: str) -> Check:
        failure = f"{method} reached only {self.ess:.0f} effective draws of one quantity" if self.shortfall > 1 else ""
        return Check(self.mean_error, self.sd_error, failure=failure, column=self.column)


def noise_of_weights(values: Array, weights: Array) -> Noise:
    noise = Noise()
    for block in blocks(values.shape[1], _BLOCK_COLUMNS):
        scores, columns = standardised(values[:, block], weights)
        influence = (scores**2 - 1) ** 2
        noise.add(block.start + columns, weights**2 @ scores**2, weights**2 @ influence, weights @ influence)
    return noise


def noise_of_chains(values: Array) -> Noise:
    """From the spread between the means of independent chains, which are the first axis (nested R-hat's idea)."""
    chains, length = values.shape[:2]
    noise = Noise()
    for block in blocks(values.shape[2], _BLOCK_COLUMNS):
        flat = values[:, :, block].reshape(chains * length, -1)
        scores, columns = standardised(flat, np.full(len(flat), 1 / len(flat)))
        scores = scores.reshape(chains, length, -1)
        of_mean, of_square = (moment.mean(axis=1).var(axis=0, ddof=1) / chains for moment in (scores, scores**2))
        noise.add(block.start + columns, of_mean, of_square, (scores**2).var(axis=(0, 1)))
    return noise


def resampled_check(values: Array, weights: Weights, count: float) -> Check:
    """The one rule for accepting importance weights."""
    if not weights.ess:
        return Check(np.inf, np.inf, failure="every draw of the proposal is impossible under the model")
    check = noise_of_weights(values, weights.values).check("importance sampling")
    if weights.ess < FEWEST_EFFECTIVE or not weights.is_reliable:
        # The weights' own variance is not to be trusted, and the error may be that of the largest of them.
        error = float(np.sqrt(weights.values.max()))
        shape = f"the importance weights' Pareto k is {weights.pareto_k:.2f}"
        few = f"importance sampling reached only {weights.ess:.0f} effective draws"
        check = Check(
            error, error, failure=few if weights.ess < FEWEST_EFFECTIVE else shape, column=check.column
        ).beside(check)
    return check.beside(Check(pareto_k=weights.pareto_k, ess=min(weights.ess, count)))


def coverage_check(known: Sequence[Regions], points: Array, weights: Array | None = None) -> Check:
    """Draws that all stay in one place look converged, so they are held to the regions that are known."""
    for regions in known:
        is_missed, count = missed(regions, points, weights), len(regions.masses)
        # Among many small regions, a few are missed by chance.
        if regions.masses[is_missed].sum() * len(points) > _FEWEST_EXPECTED * is_missed.sum():
            return Check(failure=f"the draws hardly reach {is_missed.sum()} of the posterior's {count} {regions.kind}")
    return Check()


def missed(regions: Regions, points: Array, weights: Array | None = None) -> Array:
    weights = np.full(len(points), 1 / len(points)) if weights is None else weights
    is_inside = regions.contain(points)
    found = weights @ is_inside
    is_missed = (found < _LEAST_VISITED * regions.masses) | (found**2 < _FEWEST_EXPECTED * (weights**2 @ is_inside))
    return is_missed & (regions.masses > 0)
