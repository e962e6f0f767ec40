"""Coordinates without funnels, for Markov chains.

An element x with the prior N(μ, 1/q), which the likelihood sees multiplied by a, has about the precision
h = q + d a² and the mean m = (q μ + e a) / h given the other parameters. The graph gives μ, q and a as functions of
those. The numbers d and e stand for the likelihood, and are fitted to its derivatives. So w = (x - m) √h is centred
where the data are strong and non-centred where they are weak, for each element and at each value of its scale,
however the model was written (Kleppe 2019, JCGS 28). Any d and e give an exact change of variables.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from graphlib import TopologicalSorter
from typing import NamedTuple

import numpy as np
import pytensor.scalar as ps

from pymc_laplace.density.bound import BoundModel
from pymc_laplace.density.chart import charted
from pymc_laplace.density.mapping import Mapped, Mapping, charts, stretched
from pymc_laplace.density.space import Space, Variable, flatten
from pymc_laplace.support.arrays import TINY, Array
from pymc_laplace.tape import (
    Node,
    NoDerivativeError,
    Program,
    add,
    apply,
    broadcast,
    constant,
    for_gradient,
    multiply,
    placeholder,
    prior_of,
    squared_multiplier,
    substituted,
)

_DIFFERENCE = 1e-3
"""In conditional sds: a step over which the gradient is linear, and far above its rounding."""
_NEGLIGIBLE = 1e-6
"""A likelihood with a smaller share of the curvature is lost in rounding, which must not raise d."""
_LARGEST_CURVATURE = 1e8
"""One refit changes a precision by at most this factor, so that a stray point cannot make it overflow."""


class _Effect(NamedTuple):
    """q, q μ and a², as functions of the variables that come before."""

    precision: Node
    pull: Node
    multiplier: Node


def _moments(effect: _Effect, weight: Node, pull: Node) -> tuple[Node, Node]:
    variance = apply(ps.reciprocal, add(effect.precision, multiply(weight, effect.multiplier)))
    size = apply(ps.sqrt, add(effect.multiplier, TINY))
    return multiply(add(effect.pull, multiply(pull, size)), variance), apply(ps.sqrt, variance)


@dataclass(frozen=True)
class Centring(Mapped):
    """Its settings are d and then e for each of the `effects`."""

    effects: Space
    _program_of_parts: Program

    @classmethod
    def of(cls, bound: BoundModel, is_plain: bool = False) -> Centring | None:
        """With `is_plain`, the model's own coordinates. None if the density has no exact gradient."""
        if bound.density.is_differenced:
            return None
        with suppress(NoDerivativeError):
            return cls._of(bound, {} if is_plain else _effects(bound), [] if is_plain else bound.space.variables)
        return None

    @classmethod
    def _of(cls, bound: BoundModel, effects: dict[Variable, _Effect], in_chart: list[Variable]) -> Centring:
        weights, pulls = ([placeholder(np.full(v.node.shape, first)) for v in effects] for first in (1.0, 0.0))
        moments = dict(zip(effects, map(_moments, effects.values(), weights, pulls), strict=True))
        parts = [broadcast(part, v.node.shape) for v, effect in effects.items() for part in (*moments[v], *effect)]
        (known, logs), settings = charts(in_chart), [*weights, *pulls]
        for variable, moment in moments.items():
            mean, sd = substituted(moment, known)
            known[variable.node] = add(mean, multiply(sd, variable.node))
            logs.append(broadcast(apply(ps.log, sd), variable.node.shape))
        mapping, program = Mapping(bound, known, logs, settings), Program([*bound.space.nodes, *settings], parts)
        return cls(mapping, [node.data for node in settings], Space(effects), program)

    @cached_property
    def weights(self) -> Array:
        return flatten(self.settings)[0, : self.effects.size]

    def from_model(self, values: Array) -> Array:
        points = self.mapping.chart.from_model(values)
        if len(self.weights):
            mean, sd, *_ = self._parts(values)
            points[:, self._own] = (values[:, self._own] - mean) / sd
        return points

    @cached_property
    def _own(self) -> Array:
        return self.mapping.space.coordinates(self.effects.variables)

    def _parts(self, values: Array) -> list[Array]:
        """m, 1 / √h, q, q μ and a²."""
        arrays = self._program_of_parts(*self.mapping.space.split(values), *self.settings)
        count = 2 + len(_Effect._fields)
        return [stretched(flatten(arrays[k::count]), len(values)) for k in range(count)]

    def refitted(self, values: Array, rng: np.random.Generator) -> Centring:
        """To the curvatures at possible points, which differences along random signs estimate, and to their slopes."""
        if not len(self.weights):
            return self
        points = self.from_model(values)
        slopes = self.forces(points)[:, self._own]
        signs = rng.choice([-1.0, 1.0], slopes.shape)
        points[:, self._own] += _DIFFERENCE * signs
        bends = np.nan_to_num((slopes - self.forces(points)[:, self._own]) * signs / _DIFFERENCE)
        _, sd, precision, pull, multiplier = self._parts(values)
        excess = np.clip(bends, -_LARGEST_CURVATURE, _LARGEST_CURVATURE) - precision * sd**2
        weights = np.maximum(excess.sum(axis=0), 0) / ((multiplier * sd**2).sum(axis=0) + TINY)
        weights = np.where(excess.mean(axis=0) > _NEGLIGIBLE, weights, np.minimum(weights, self.weights))
        precision = precision + weights * multiplier
        wanted = (
            (np.nan_to_num(slopes) / sd + precision * values[:, self._own] - pull) * np.sqrt(multiplier) / precision
        )
        pulls = weights * wanted.sum(axis=0) / (weights * (multiplier / precision).sum(axis=0) + 1)
        settings = [array for flat in (weights, pulls) for array in self.effects.split(np.nan_to_num(flat[None]))]
        return replace(self, settings=settings)


def _effects(bound: BoundModel) -> dict[Variable, _Effect]:
    """Each after those that it reads. Of two that read each other, the longer is the effect."""
    space, found, reads = bound.space, {}, dict[Variable, list[Variable]]()
    for variable in sorted(space.variables, key=lambda variable: -variable.size):
        if effect := _effect(bound, variable):
            sources = space.behind(effect)
            if sources and variable not in _reachable(sources, reads):
                found[variable], reads[variable] = effect, sources
    return {variable: found[variable] for variable in TopologicalSorter(reads).static_order() if variable in found}


def _effect(bound: BoundModel, variable: Variable) -> _Effect | None:
    prior = prior_of(for_gradient(bound.terms[variable.rv]), variable.node)
    if prior is None or charted(variable):
        return None
    others = [term for factor, term in bound.merged_terms.items() if factor is not variable.rv]
    multiplier = squared_multiplier(others, variable.node) or constant(1.0)
    if prior.precision.is_constant and multiplier.is_constant:
        return None
    return _Effect(prior.precision, multiply(prior.precision, prior.location), multiplier)


def _reachable(starts: Iterable[Variable], reads: dict[Variable, list[Variable]]) -> set[Variable]:
    found, pending = set(), list(starts)
    while pending:
        if (variable := pending.pop()) not in found:
            found.add(variable)
            pending += reads.get(variable, [])
    return found
