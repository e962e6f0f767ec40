"""A change of variables that is written on the tape, with the density's gradient in the new ones."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pytensor.tensor as pt

from pymc_laplace.density.bound import BoundModel
from pymc_laplace.density.chart import Chart, charted
from pymc_laplace.density.hessian import sum_of
from pymc_laplace.density.space import Space, Variable, flatten
from pymc_laplace.support.arrays import Array, blocks
from pymc_laplace.tape import (
    LANES,
    InexpressibleError,
    LaneProgram,
    Node,
    Plan,
    Program,
    cost_of_plan,
    fixed_parts,
    for_gradient,
    gradient,
    raised,
    substituted,
)

_MOST_IN_LANES = 2e6
"""A budget: the plan for a gradient of this cost takes about half a second and 100 MB."""


def charts(variables: Iterable[Variable]) -> tuple[dict[Node, Node], list[Node]]:
    """For the inputs that hold charted values, the model's own; and the logarithms in the Jacobian."""
    found = {variable.node: nodes for variable in variables if (nodes := charted(variable))}
    return {node: values for node, (values, _) in found.items()}, [logs for _, logs in found.values()]


class Mapping:
    """The model's inputs hold the new coordinates, and `known` has its own values. Those may read `settings`.

    What reads only the settings is `shared` by all points, and computed once.
    """

    def __init__(self, bound: BoundModel, known: dict[Node, Node], logs: list[Node], settings: Sequence[Node]) -> None:
        self.space, self.settings = bound.space, settings
        self.chart = Chart(Space(variable for variable in bound.space.variables if known))
        self.values, self.log_volume = substituted(bound.space.nodes, known), sum_of(logs)
        terms = substituted([for_gradient(term) for term in bound.density.split_terms], known)
        self._slopes = gradient(sum_of([*terms, self.log_volume]), bound.space.nodes)
        self.shared = Program(settings, fixed_parts([*self.values, self.log_volume, *self._slopes], bound.space.nodes))
        self._inputs = [*bound.space.nodes, *self.shared.outputs]
        self.forward = Program(self._inputs, [*self.values, self.log_volume])
        self.forces = Program(self._inputs, self._slopes)

    @cached_property
    def plan(self) -> Plan | None:
        """For running the forces in lanes, where that is quicker."""
        if self.forces.cost > _MOST_IN_LANES:
            return None
        plan = Plan(self._inputs, self._slopes)
        return plan if cost_of_plan(plan) < self.forces.cost + self.forces.overhead / (2 * LANES) else None

    @cached_property
    def lanes(self) -> list[LaneProgram]:
        """In double precision, and in single."""
        return [LaneProgram(self.plan, dtype) for dtype in (np.float64, np.float32)] if self.plan else []

    @cached_property
    def length(self) -> int:
        return 2 * self.forces.batch_length(self.space.nodes)


@dataclass(frozen=True)
class Mapped:
    """All of `Coordinates` but the way back and the refit. `settings` has an array for each of the mapping's."""

    mapping: Mapping
    settings: list[Array]

    @property
    def is_plain(self) -> bool:
        return self.mapping.values == self.mapping.space.nodes

    @property
    def cost(self) -> float:
        return cost_of_plan(plan) if (plan := self.mapping.plan) else self.mapping.forces.cost

    @property
    def overhead(self) -> float:
        return 0 if self.mapping.plan else self.mapping.forces.overhead

    @cached_property
    def _shared(self) -> list[Array]:
        return self.mapping.shared(*self.settings)

    @cached_property
    def _flat_shared(self) -> Array:
        return flatten(self._shared)[0]

    def run(self, program: Callable[..., list[Array]], points: Array, others: Sequence[Array]) -> Array:
        """The outputs side by side. `others` are the program's inputs after the variables."""
        split, parts = self.mapping.space.split, blocks(len(points), self.mapping.length)
        found = [stretched(flatten(program(*split(points[part]), *others)), len(points[part])) for part in parts]
        return found[0] if len(found) == 1 else np.concatenate(found)

    def to_model(self, points: Array) -> tuple[Array, Array]:
        found = self.run(self.mapping.forward, points, self._shared)
        return found[:, :-1], found[:, -1]

    @property
    def has_graph(self) -> bool:
        with suppress(InexpressibleError):
            return bool(self.graph(pt.dvector()))
        return False

    def graph(self, point: Any) -> tuple[Any, Any]:
        mapping = self.mapping
        given = [point[span].reshape(variable.shape) for variable, span in mapping.space.spans.items()]
        given += [pt.constant(array[0, ...].T, dtype="float64") for array in self.settings]
        inputs = dict(zip([*mapping.space.nodes, *mapping.settings], given, strict=True))
        *values, log_volume = raised([*mapping.values, mapping.log_volume], inputs)
        return (point, 0.0) if self.is_plain else (pt.concatenate([value.ravel() for value in values]), log_volume)

    def forces(self, points: Array) -> Array:
        if lanes := self.mapping.lanes:
            return lanes[0](points, self._flat_shared)
        return self.run(self.mapping.forces.safely, points, self._shared)

    def quicker_forces(self) -> list[Callable[[Array], Array]]:
        return [partial(program, shared=self._flat_shared) for program in self.mapping.lanes[1:]]


def stretched(rows: Array, count: int) -> Array:
    """Outputs that are all constant have a single row."""
    return rows if len(rows) == count else rows.repeat(count, axis=0)
