"""Coordinates without funnels, for Markov chains.

An element x with the prior N(μ, 1/q), which the likelihood sees multiplied by a, has about the precision
h = q + d a² and the mean m = (q μ + e a) / h given the other parameters. The graph gives μ, q and a as functions of
those. The numbers d and e stand for the likelihood, and are fitted to its derivatives. So w = (x - m) √h is centred
where the data are strong and non-centred where they are weak, for each element and at each value of its scale,
however the model was written (Kleppe 2019, JCGS 28). Any d and e give an exact change of variables.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from graphlib import TopologicalSorter
from typing import Any, NamedTuple

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt

from pymc_laplace.density.bound import BoundModel
from pymc_laplace.density.chart import Chart, charted
from pymc_laplace.density.hessian import sum_of
from pymc_laplace.density.space import Space, Variable, flatten
from pymc_laplace.support.arrays import TINY, Array, blocks
from pymc_laplace.tape import (
    LANES,
    InexpressibleError,
    LaneProgram,
    Node,
    NoDerivativeError,
    Plan,
    Program,
    add,
    apply,
    broadcast,
    constant,
    cost_of_plan,
    for_gradient,
    gradient,
    multiply,
    placeholder,
    prior_of,
    raised,
    squared_multiplier,
    substituted,
)

_MOST_IN_LANES = 2e6
"""A budget: the plan for a gradient of this cost takes about half a second and 100 MB."""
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


class _Programs:
    """Each takes d and e for every effect, after a batch for every variable."""

    def __init__(self, bound: BoundModel, effects: dict[Variable, _Effect], is_charted: bool) -> None:
        space, self.effects = bound.space, Space(effects)
        self.space, self.chart = space, Chart(Space(space.variables if is_charted else []))
        weights, pulls = ([placeholder(np.zeros(v.node.shape)) for v in effects] for _ in "de")
        self.inputs = [*space.nodes, *weights, *pulls]
        moments = dict(zip(effects, map(_moments, effects.values(), weights, pulls), strict=True))
        parts = [broadcast(part, v.node.shape) for v, effect in effects.items() for part in (*moments[v], *effect)]
        self.parts = Program(self.inputs, parts)
        known, logs = dict[Node, Node](), list[Node]()
        for variable in space.variables if is_charted else []:
            if found := charted(variable):
                known[variable.node] = found[0]
                logs.append(found[1])
        for variable, moment in moments.items():
            mean, sd = substituted(moment, known)
            known[variable.node] = add(mean, multiply(sd, variable.node))
            logs.append(broadcast(apply(ps.log, sd), variable.node.shape))
        self.values, self.log_volume = substituted(space.nodes, known), sum_of(logs)
        self.forward = Program(self.inputs, [*self.values, self.log_volume])
        terms = substituted([for_gradient(term) for term in bound.density.split_terms], known)
        self.slopes = gradient(sum_of([*terms, self.log_volume]), space.nodes)
        self.forces = Program(self.inputs, self.slopes)

    @cached_property
    def plan(self) -> Plan | None:
        """For running the forces in lanes, where that is quicker."""
        if self.forces.cost > _MOST_IN_LANES:
            return None
        plan = Plan(self.inputs, self.slopes)
        return plan if cost_of_plan(plan) < self.forces.cost + self.forces.overhead / (2 * LANES) else None

    @cached_property
    def lanes(self) -> list[LaneProgram]:
        """In double precision, and in single."""
        return [LaneProgram(self.plan, dtype) for dtype in (np.float64, np.float32)] if self.plan else []


def _moments(effect: _Effect, weight: Node, pull: Node) -> tuple[Node, Node]:
    variance = apply(ps.reciprocal, add(effect.precision, multiply(weight, effect.multiplier)))
    size = apply(ps.sqrt, add(effect.multiplier, TINY))
    return multiply(add(effect.pull, multiply(pull, size)), variance), apply(ps.sqrt, variance)


@dataclass(frozen=True)
class Centring:
    """`weights` and `pulls` are d and e for the effects' elements."""

    _programs: _Programs
    weights: Array
    pulls: Array

    @classmethod
    def of(cls, bound: BoundModel, is_plain: bool = False) -> Centring | None:
        """With `is_plain`, the model's own coordinates. None if the density has no exact gradient."""
        if bound.density.is_differenced:
            return None
        with suppress(NoDerivativeError):
            programs = _Programs(bound, {} if is_plain else _effects(bound), not is_plain)
            return cls(programs, np.ones(programs.effects.size), np.zeros(programs.effects.size))
        return None

    @property
    def is_plain(self) -> bool:
        return self._programs.values == self._programs.space.nodes

    @property
    def cost(self) -> float:
        return cost_of_plan(plan) if (plan := self._programs.plan) else self._programs.forces.cost

    @property
    def overhead(self) -> float:
        return 0 if self._programs.plan else self._programs.forces.overhead

    @cached_property
    def _settings(self) -> list[Array]:
        return [array for flat in (self.weights, self.pulls) for array in self._programs.effects.split(flat[None])]

    @cached_property
    def _length(self) -> int:
        return 2 * self._programs.forces.batch_length(self._programs.space.nodes)

    def _run(self, program: Callable[..., list[Array]], points: Array) -> Array:
        """The outputs side by side."""
        split, parts = self._programs.space.split, blocks(len(points), self._length)
        found = [_stretched(flatten(program(*split(points[part]), *self._settings)), part) for part in parts]
        return found[0] if len(found) == 1 else np.concatenate(found)

    def to_model(self, points: Array) -> tuple[Array, Array]:
        found = self._run(self._programs.forward, points)
        return found[:, :-1], found[:, -1]

    def from_model(self, values: Array) -> Array:
        points = self._programs.chart.from_model(values)
        if len(self.weights):
            mean, sd, *_ = self._parts(values)
            points[:, self._own] = (values[:, self._own] - mean) / sd
        return points

    @property
    def has_graph(self) -> bool:
        with suppress(InexpressibleError):
            return bool(self.graph(pt.dvector()))
        return False

    def graph(self, point: Any) -> tuple[Any, Any]:
        programs = self._programs
        given = [point[span].reshape(variable.shape) for variable, span in programs.space.spans.items()]
        given += [pt.constant(array[0, ...].T, dtype="float64") for array in self._settings]
        inputs = dict(zip(programs.inputs, given, strict=True))
        *values, log_volume = raised([*programs.values, programs.log_volume], inputs)
        return (point, 0.0) if self.is_plain else (pt.concatenate([value.ravel() for value in values]), log_volume)

    def forces(self, points: Array) -> Array:
        lanes = self._programs.lanes
        return lanes[0](points, self._flat_settings) if lanes else self._run(self._programs.forces.safely, points)

    def quicker_forces(self) -> list[Callable[[Array], Array]]:
        return [partial(program, shared=self._flat_settings) for program in self._programs.lanes[1:]]

    @cached_property
    def _flat_settings(self) -> Array:
        return np.append(self.weights, self.pulls)

    @cached_property
    def _own(self) -> Array:
        return self._programs.space.coordinates(self._programs.effects.variables)

    def _parts(self, values: Array) -> list[Array]:
        """m, 1 / √h, q, q μ and a²."""
        arrays, count = (
            self._programs.parts(*self._programs.space.split(values), *self._settings),
            2 + len(_Effect._fields),
        )
        return [_stretched(flatten(arrays[k::count]), slice(0, len(values))) for k in range(count)]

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
        return replace(self, weights=np.nan_to_num(weights), pulls=np.nan_to_num(pulls))


def _stretched(rows: Array, part: slice) -> Array:
    """Outputs that are all constant have a single row."""
    return rows if len(rows) == part.stop - part.start else rows.repeat(part.stop - part.start, axis=0)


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
