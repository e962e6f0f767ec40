"""The configurations' Gaussians, mixed by their Laplace evidence."""

import numpy as np
from scipy import special

from pymc_laplace.checks.psis import resample
from pymc_laplace.contracts.approximation import Approximation, Image, Map, Sample, Transport
from pymc_laplace.contracts.target import Integrand
from pymc_laplace.methods.enumerated.indexed import whole_parts
from pymc_laplace.methods.importance.mixture import Component, Mixture, usual_degrees
from pymc_laplace.methods.importance.weighting import weigh
from pymc_laplace.support.arrays import BLOCK_ELEMENTS, Array, blocks

_FLATTENED_SHARE, _FLATTENING = 0.15, 0.6
"""Some draws follow this power of the masses, since Laplace's formula may understate any of them."""
_PILOT, _PILOT_PER_ENTRY = 2_000, 4
"""The draws to which the noise's mean and covariance are fitted, and the effective ones that each entry needs."""


class Gaussians(Transport):
    """Its condition is the number of an `Indexed` density. Triangular roots give like noise a like meaning in all."""

    def __init__(self, means: Array, roots: Array, log_masses: Array) -> None:
        self.width, self.size, self._means = means.shape[1], means.shape[1] + 1, means
        triangles = np.linalg.qr(roots, mode="r")
        diagonals = triangles.diagonal(axis1=1, axis2=2)
        self._roots, self._log_volumes = (
            triangles * np.sign(diagonals)[:, :, None],
            np.log(np.abs(diagonals)).sum(axis=1),
        )
        flattened = special.softmax(_FLATTENING * log_masses)
        self._chances = (1 - _FLATTENED_SHARE) * special.softmax(log_masses) + _FLATTENED_SHARE * flattened

    def _index(self, conditions: Array) -> Array:
        return whole_parts(conditions[:, 0], len(self._means))[0]

    def conditions(self, count: int, rng: np.random.Generator) -> Array:
        return (rng.permutation(resample(self._chances, count, rng)) + rng.random(count))[:, None]

    def condition_logq(self, conditions: Array) -> Array:
        index, exists = whole_parts(conditions[:, 0], len(self._means))
        return np.where(exists, np.log(self._chances[index]), -np.inf)

    def typical_conditions(self, count: int) -> Array:
        return np.full((count, 1), self._chances.argmax() + 0.5)

    def given(self, conditions: Array) -> Map:
        index = self._index(conditions)
        means, roots = self._means[index], self._roots[index]

        def image(noise: Array) -> Image:
            points = np.hstack([means + (noise[:, None] @ roots)[:, 0], conditions])
            return Image.affine(
                points, self._log_volumes[index], lambda slopes: (roots @ slopes[:, :-1, None])[:, :, 0]
            )

        return image

    def invert(self, points: Array) -> tuple[Array, Array]:
        index = self._index(points[:, -1:])
        offsets = points[:, :-1] - self._means[index]
        return points[:, -1:], np.linalg.solve(self._roots[index].mT, offsets[:, :, None])[:, :, 0]


class WithNoise(Approximation):
    """A transport whose noise has another distribution."""

    def __init__(self, transport: Transport, noise: Mixture) -> None:
        self._transport, self._noise, self.size = transport, noise, transport.size

    def sample(self, count: int, rng: np.random.Generator) -> Sample:
        conditions, (noise, logq) = self._transport.conditions(count, rng), self._noise.sample(count, rng)
        points, logq = np.empty((count, self.size)), logq + self._transport.condition_logq(conditions)
        for block in blocks(count, max(1, BLOCK_ELEMENTS // self.size**2)):
            image = self._transport.given(conditions[block])(noise[block])
            points[block], logq[block] = image.points, logq[block] - image.log_volume
        return Sample(points, logq)

    def logq(self, points: Array) -> Array:
        conditions, noise = self._transport.invert(points)
        log_volume = self._transport.given(conditions)(noise).log_volume
        return self._noise.logq(noise) + self._transport.condition_logq(conditions) - log_volume


def proposal_from(gaussians: Gaussians, target: Integrand, rng: np.random.Generator) -> WithNoise:
    """With heavy tails, and with the shift and the widening that the configurations have in common."""
    width = gaussians.width
    noise = Mixture((Component(1.0, np.zeros(width), np.eye(width), usual_degrees(width)),))
    pilot = weigh(target, WithNoise(gaussians, noise), _PILOT, rng)
    is_informative = pilot.weights.ess > _PILOT_PER_ENTRY * width**2
    refitted = is_informative and noise.refitted(gaussians.invert(pilot.points)[1], pilot.weights.values, 1)
    return WithNoise(gaussians, refitted or noise)
