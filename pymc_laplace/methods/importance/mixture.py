"""Mixtures of multivariate t distributions, and their fit to weighted draws."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from pymc_laplace.contracts.approximation import Approximation, Sample
from pymc_laplace.methods.gaussian.laplace import Gaussian
from pymc_laplace.support.arrays import Array

_DEFENSIVE_SHARE, _DEFENSIVE_DEGREES = 0.06, 2.5
"""A twin with this share bounds the weights for tails no heavier than its own (Hesterberg 1995, Technometrics 37)."""
_LEAST_MODE_SHARE, _LEAST_SHARE = 0.03, 0.005
"""A small mode needs enough draws to be fitted, and no component may die out."""
_MOST_IN_TAILS, _FULL_TAILS = 0.5, 5.0
"""Heavy tails get up to half as many draws as the modes, once their own weights add up to this."""
_MOST_TAIL_PARTS = 80
"""A budget, since every draw's density costs a product with each part."""
_LEAST_KEPT = 0.7
"""Of a component's share, in one refit. While it fits badly, its weights understate its mass, and it would starve."""
_EM_STEPS, _EM_STEPS_ALONE = 6, 2
"""Budgets for one refit, which the next round continues. A lone component has no shares to settle."""
_LEAST_DEGREES, _DEGREES_PER_DIMENSION = 5.0, 2
"""The kurtosis is finite, and growing with the dimension keeps the t's radius about as spread as a Gaussian's."""
_WIDENING = 1.5
"""A twin is wider by this over √size: about two sds of a Gaussian's radius."""
_NEARBY_PER_DIMENSION, _NEARBY = 4, 10
"""A squared distance that holds nearly all of a component, and keeps outliers from deciding its split."""
_SPLIT_OFFSET = 0.6
"""In sds. At this distance the halves together still have one peak."""
_PRIOR_DRAWS = 3
"""The old component counts as this many draws more than its dimension, like a weak inverse Wishart prior."""
_LEAST_DIRECTION, _LEAST_MASS, _JITTER = 1e-9, 1e-12, 1e-10
"""Guards against a zero direction, an empty component and a singular scale matrix."""

type Tail = Sequence[tuple[float, Array, Array]]
"""For each of a tail's parts: its share of a variance, its mean, and a root of its covariance."""


@dataclass(frozen=True)
class Component:
    weight: float
    mean: Array
    root: Array
    """The scale matrix is root @ root.T."""
    degrees: float

    @cached_property
    def _inverse(self) -> Array:
        return np.linalg.inv(self.root)

    def distances(self, points: Array) -> Array:
        white = (points - self.mean) @ self._inverse.T
        return np.einsum("ij,ij->i", white, white)

    def log_density(self, distances: Array) -> Array:
        log_scale = np.log(self.weight) - np.linalg.slogdet(self.root)[1]
        return log_scale + log_student(distances, len(self.mean), self.degrees)


def log_student(distances: Array, size: int, degrees: float) -> Array:
    """The standard multivariate t's log density at the given squared distances."""
    constant = special.gammaln((degrees + size) / 2) - special.gammaln(degrees / 2) - size / 2 * np.log(degrees * np.pi)
    return constant - (degrees + size) / 2 * np.log1p(distances / degrees)


def student_noise(count: int, size: int, degrees: float, rng: np.random.Generator) -> Array:
    return rng.standard_normal((count, size)) * np.sqrt(degrees / rng.chisquare(degrees, (count, 1)))


def usual_degrees(size: int) -> float:
    """Tails as heavy as the dimension allows without wasting most draws."""
    return _LEAST_DEGREES + _DEGREES_PER_DIMENSION * size


class Mixture(Approximation):
    """`components`, each with a small, wide and heavy-tailed twin that bounds the importance weights.

    The `fixed` ones cover rare tails. A refit leaves them alone, since it would see too few draws of those.
    """

    def __init__(self, components: tuple[Component, ...], fixed: tuple[Component, ...] = ()) -> None:
        self.components, self.fixed, self.size = components, fixed, len(components[0].mean)

    @classmethod
    def of(cls, modes: Sequence[Gaussian], shares: Sequence[float], tails: Sequence[Tail]) -> Mixture:
        size, degrees = modes[0].size, usual_degrees(modes[0].size)
        components = (
            Component(max(share, _LEAST_MODE_SHARE), mode.mean, mode.factor.root(np.eye(size)).T, degrees)
            for mode, share in zip(modes, shares, strict=True)
        )
        # The square root of a part's variance balances its own noise against that of the rest.
        parts = [(np.sqrt(variance), mean, root) for tail in tails for variance, mean, root in tail]
        parts = sorted(parts, key=lambda part: -part[0])[:_MOST_TAIL_PARTS]
        unit = _MOST_IN_TAILS / max(sum(weight for weight, _, _ in parts), _FULL_TAILS)
        return cls(tuple(components), tuple(Component(unit * w, mean, root, degrees) for w, mean, root in parts))

    @cached_property
    def _twins(self) -> list[tuple[Component, Component]]:
        total = sum(component.weight for component in self.components + self.fixed)
        return [
            (
                Component(c.weight / total * (1 - _DEFENSIVE_SHARE), c.mean, c.root, c.degrees),
                Component(c.weight / total * _DEFENSIVE_SHARE, c.mean, c.root * self._widening, _DEFENSIVE_DEGREES),
            )
            for c in self.components + self.fixed
        ]

    @property
    def _widening(self) -> float:
        return 1 + _WIDENING / np.sqrt(self.size)

    def sample(self, count: int, rng: np.random.Generator) -> Sample:
        parts = [part for twins in self._twins for part in twins]
        counts = rng.multinomial(count, [part.weight for part in parts])
        draws = [
            p.mean + student_noise(n, len(p.mean), p.degrees, rng) @ p.root.T
            for p, n in zip(parts, counts, strict=True)
        ]
        points = np.concatenate(draws)[rng.permutation(count)]
        return Sample(points, self.logq(points))

    def logq(self, points: Array) -> Array:
        terms = []
        for main, wide in self._twins:
            distances = main.distances(points)
            terms += [main.log_density(distances), wide.log_density(distances / self._widening**2)]
        peak = np.max(terms, axis=0)
        return peak + np.log(np.exp(terms - peak).sum(axis=0))

    def refitted(self, points: Array, weights: Array, wanted: int) -> Mixture | None:
        """Weighted EM, after splitting the largest components until there are `wanted`. None if one collapses."""
        components = list(self.components)
        while len(components) < wanted:
            components.sort(key=lambda component: component.weight)
            components = [*_split(components.pop(), points, weights), *components]
        ess, total = 1 / (weights**2).sum(), sum(component.weight for component in components)
        floors = [_LEAST_KEPT * component.weight / total for component in components]
        try:
            for _ in range(_EM_STEPS if len(components) > 1 else _EM_STEPS_ALONE):
                components = _em_step(components, points, weights, ess)
        except np.linalg.LinAlgError:
            return None
        kept = (replace(c, weight=max(c.weight, floor)) for c, floor in zip(components, floors, strict=True))
        return Mixture(tuple(kept), self.fixed)


def _split(component: Component, points: Array, weights: Array) -> list[Component]:
    """Two halves, apart along the direction in which the draws near the component are most skewed."""
    white = (points - component.mean) @ np.linalg.inv(component.root).T
    distances = (white**2).sum(axis=1)
    nearby = weights * (distances < _NEARBY_PER_DIMENSION * len(component.mean) + _NEARBY)
    direction = (nearby * (distances - len(component.mean) - 2)) @ white + _LEAST_DIRECTION
    offset = _SPLIT_OFFSET * component.root @ direction / np.linalg.norm(direction)
    return [
        Component(component.weight / 2, component.mean + sign * offset, component.root, component.degrees)
        for sign in (1, -1)
    ]


def _em_step(components: list[Component], points: Array, weights: Array, ess: float) -> list[Component]:
    size = points.shape[1]
    distances = [component.distances(points) for component in components]
    terms = np.array([c.log_density(d) for c, d in zip(components, distances, strict=True)])
    shares = np.exp(terms - terms.max(axis=0))
    shares *= weights / shares.sum(axis=0)
    updated = []
    for component, share, distance in zip(components, shares, distances, strict=True):
        mass = share.sum() + _LEAST_MASS
        scaled = share * (component.degrees + size) / (component.degrees + distance)
        # With few effective draws, stay near the old component.
        trust = mass * ess / (mass * ess + size + _PRIOR_DRAWS)
        mean = component.mean + trust * (scaled @ (points - component.mean)) / (scaled.sum() + _LEAST_MASS)
        scatter = ((points - mean).T * scaled) @ (points - mean) / mass
        scale = trust * scatter + (1 - trust) * component.root @ component.root.T
        root = np.linalg.cholesky(scale + _JITTER * np.diag(scale.diagonal()))
        updated.append(Component(max(mass, _LEAST_SHARE), mean, root, component.degrees))
    return updated
