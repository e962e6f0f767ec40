"""An approximation is a distribution. Every method returns one, or a refusal with its reason."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pymc_laplace.support.arrays import BLOCK_ELEMENTS, Array, blocks

LOG_2PI = float(np.log(2 * np.pi))


@dataclass(frozen=True)
class Refusal:
    """Why a method does not apply to a model, as a clause. It is empty where the method had nothing to add."""

    reason: str
    column: int = -1
    """The watched quantity that it concerns, where one stands out."""


class Sample(NamedTuple):
    points: Array
    logq: Array


class Approximation(ABC):
    """A normalised distribution of flat points, which are rows."""

    size: int
    logq_se: float = 0.0
    """The error of `logq`'s normaliser, where that had to be estimated."""

    @abstractmethod
    def sample(self, count: int, rng: np.random.Generator) -> Sample: ...

    @abstractmethod
    def logq(self, points: Array) -> Array: ...

    def sample_coordinates(self, count: int, rng: np.random.Generator, wanted: Array) -> Array:
        """Draws of some coordinates, which may cost less than drawing all."""
        return columns(self.sample(count, rng).points, wanted)


class Image(NamedTuple):
    """Where a transport takes some noise."""

    points: Array
    log_volume: Array
    """ln det of the Jacobian."""
    pull: Callable[[Array], Array]
    """Turns gradients with respect to the points into gradients with respect to the noise."""
    score: Callable[[Array], Array]
    """The same with the gradient of `log_volume` added, in one pass: from a log density's gradients to the noise's."""

    @classmethod
    def affine(cls, points: Array, log_volume: Array, pull: Callable[[Array], Array]) -> Image:
        return cls(points, log_volume, pull, pull)


type Map = Callable[[Array], Image]


class Transport(Approximation):
    """The image of standard normal noise under a smooth, invertible map: the approximation's own coordinates.

    The map may depend on conditions that are drawn first, such as a model's hyperparameters.
    """

    width: int
    """The length of the noise."""

    @abstractmethod
    def given(self, conditions: Array) -> Map:
        """The map for as many rows of noise as there are conditions."""

    @abstractmethod
    def invert(self, points: Array) -> tuple[Array, Array]:
        """The conditions and the noise behind the points."""

    def conditions(self, count: int, rng: np.random.Generator) -> Array:
        return np.zeros((count, 0))

    def condition_logq(self, conditions: Array) -> Array:
        return np.zeros(len(conditions))

    def typical_conditions(self, count: int) -> Array:
        """Copies of the most probable conditions."""
        return np.zeros((count, 0))

    def outright(self, count: int, rng: np.random.Generator) -> Transport:
        """If the map is interpolated between conditions: the one computed at `count` draws of them, and only there."""
        return self

    def defensive(self) -> Transport:
        """For a proposal: the same map under conditions with heavy tails, since weights see only where draws go."""
        return self

    def sample(self, count: int, rng: np.random.Generator) -> Sample:
        conditions = self.conditions(count, rng)
        points, logq = np.empty((count, self.size)), self.condition_logq(conditions)
        for block in blocks(count, max(1, BLOCK_ELEMENTS // self.size)):
            noise = rng.standard_normal((block.stop - block.start, self.width))
            image = self.given(conditions[block])(noise)
            points[block] = image.points
            logq[block] += log_normal(noise) - image.log_volume
        return Sample(points, logq)

    def logq(self, points: Array) -> Array:
        conditions, noise = self.invert(points)
        return self.condition_logq(conditions) + log_normal(noise) - self.given(conditions)(noise).log_volume


class Composed(Transport):
    """`base` after a map of its noise, which subclasses define with its inverse."""

    def __init__(self, base: Transport) -> None:
        self.base, self.size, self.width, self.logq_se = base, base.size, base.width, base.logq_se

    @abstractmethod
    def move(self, noise: Array) -> Image: ...

    @abstractmethod
    def unmove(self, moved: Array) -> Array: ...

    def given(self, conditions: Array) -> Map:
        onward = self.base.given(conditions)

        def composed(noise: Array) -> Image:
            first = self.move(noise)
            second = onward(first.points)
            return Image(
                second.points,
                first.log_volume + second.log_volume,
                lambda slopes: first.pull(second.pull(slopes)),
                lambda slopes: first.score(second.score(slopes)),
            )

        return composed

    def invert(self, points: Array) -> tuple[Array, Array]:
        conditions, moved = self.base.invert(points)
        return conditions, self.unmove(moved)

    def conditions(self, count: int, rng: np.random.Generator) -> Array:
        return self.base.conditions(count, rng)

    def condition_logq(self, conditions: Array) -> Array:
        return self.base.condition_logq(conditions)

    def typical_conditions(self, count: int) -> Array:
        return self.base.typical_conditions(count)

    def outright(self, count: int, rng: np.random.Generator) -> Transport:
        return self._after(self.base.outright(count, rng))

    def defensive(self) -> Transport:
        return self._after(self.base.defensive())

    def _after(self, base: Transport) -> Transport:
        if base is self.base:
            return self
        twin = copy.copy(self)
        twin.base = base
        return twin


def log_normal(noise: Array) -> Array:
    """The standard normal log density of each row."""
    return -0.5 * (np.einsum("ij,ij->i", noise, noise) + noise.shape[1] * LOG_2PI)


def columns(points: Array, wanted: Array) -> Array:
    """`wanted` is increasing, so the full set needs no copy."""
    return points if len(wanted) == points.shape[1] else points[:, wanted]
