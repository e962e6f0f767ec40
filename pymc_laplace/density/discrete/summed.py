"""A model without its discrete variables, as the ladder sees it, and the way back to joint draws."""

import copy
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from pymc_laplace.density.bound import BoundModel
from pymc_laplace.density.density import Density
from pymc_laplace.density.discrete.arrangement import Arrangement
from pymc_laplace.density.discrete.rows import RowSum
from pymc_laplace.density.discrete.windows import Windows
from pymc_laplace.density.hessian import sum_of
from pymc_laplace.density.space import Space, flatten
from pymc_laplace.support import progress
from pymc_laplace.support.arrays import Array, blocks
from pymc_laplace.tape import Node, Program, as_slice, constant, element_ids, raised, substituted

_FOR_THE_EDGES = 500
"""The draws that show a window's edges. Each gives the chances of all values, however small."""
_LONGER = 2
"""Blocks are longer than a density's by this factor, since drawing takes many more calls."""


class SummedModel(BoundModel):
    """Its space has the continuous variables and the enumerated ones. A sum is the term of its first variable."""

    def __init__(self, joint: BoundModel, arrangement: Arrangement) -> None:
        self._inherit(joint)
        self._joint, self.graph, self.sums = joint, arrangement.graph, arrangement.sums()
        self.enumerated, self._fixed = arrangement.enumerated, dict[Node, Node]()
        self._take(Space(v for v in joint.space.variables if v not in self.graph.variables))
        parts: dict[Any, list[Node]] = {}
        for each in self.sums:
            parts.setdefault(self.graph.variables[self.graph.owners[each.elements.min()]].rv, []).append(each.term)
        self._summed, self.terms = list(parts), joint.terms | self.graph.remainders()
        for rv, own in parts.items():
            own += [self.terms[rv]] * (self.terms[rv].uniform != 0)
            self.terms[rv] = own[0] if len(own) == 1 else sum_of(own)

    def _take(self, space: Space) -> None:
        self.space, self.columns = space, self._joint.space.coordinates(space.variables)
        self.start = self._joint.start[self.columns]
        self._left_out = set(self.graphs.free).difference(variable.rv for variable in space.variables)

    def given(self, point: Array) -> SummedModel:
        """With the enumerated variables fixed as in this point of the model's space."""
        twin, values = copy.copy(self), self.space.split(point[None], self.enumerated)
        for name in self.LOWERED:
            vars(twin).pop(name, None)
        twin._fixed = {v.node: constant(value[0, ...]) for v, value in zip(self.enumerated, values, strict=True)}
        twin.terms = dict(zip(self.terms, substituted(list(self.terms.values()), twin._fixed), strict=True))
        twin._take(Space(variable for variable in self.space.variables if not variable.is_discrete))
        return twin

    def describe_configuration(self, point: Array) -> str:
        return Space(self.enumerated).describe(point[self.space.is_discrete])

    @property
    def joint(self) -> BoundModel:
        return self._joint

    @property
    def likelihood(self) -> list[Any]:
        return super().likelihood + self._summed

    @cached_property
    def density(self) -> Density:
        density = super().density
        if self.sums:  # a single sum is no log-sum-exp over rows, but may have a mode for each of its terms
            density.has_mixture = True
        return density

    def outputs(self, names: Sequence[str]) -> list[Node]:
        return substituted(super().outputs(names), self._fixed)

    @cached_property
    def constrained(self) -> dict[Any, Node]:
        """Bounds that depend on a summed value are taken at its start."""
        found, starts = super().constrained, {v.node: constant(v.node.data[0, ...]) for v in self.graph.variables}
        return dict(zip(found, substituted(list(found.values()), starts), strict=True))

    def logp_graph(self, flat: Any) -> Any:
        inputs = {v.node: flat[span].reshape(v.shape) for v, span in self.space.spans.items()}
        return raised([sum_of(list(self.merged_terms.values()))], inputs)[0]

    def _tables(self, needed: Sequence[Node], points: Array) -> Iterator[tuple[slice, list[Array]]]:
        program = Program(self.space.nodes, needed)
        for block in blocks(len(points), _LONGER * program.batch_length()):
            progress.advance(block.stop, len(points))
            tables = program(*self.space.split(points[block]))
            yield block, [np.broadcast_to(table, (block.stop - block.start, *table.shape[1:])) for table in tables]

    def completed(self, points: Array, rng: np.random.Generator) -> Array:
        joint, size = self._joint.space, len(self.graph.low)
        draws, columns = np.empty((len(points), joint.size)), np.empty(size, int)
        draws[:, self.columns] = points
        columns[self._numbers()] = joint.coordinates(self.graph.variables)
        for each in self.sums:
            places = as_slice(columns[each.elements])
            for block, tables in self._tables(each.needed, points):
                draws[block, places] = each.draw(tables, rng)
        return draws

    def _numbers(self) -> Array:
        """The graph's numbers of the summed elements, in PyTensor's order."""
        nodes = [variable.node for variable in self.graph.variables]
        starts = np.cumsum([0, *(node.size for node in nodes)])
        return flatten([element_ids(x.shape, at)[None] for x, at in zip(nodes, starts, strict=False)])[0].astype(int)

    def widened(self, windows: Windows, points: Array) -> Windows:
        """The summed variables' windows, each grown where these draws put too much mass at its edge."""
        found, points = dict(windows), points[:: -(-len(points) // _FOR_THE_EDGES)]
        for each in (each for each in self.sums if isinstance(each, RowSum)):
            owners = self.graph.owners[each.elements]
            for number in np.unique(owners):
                variable, is_own = self.graph.variables[number], owners == number
                if windows[variable].is_cut:
                    chances = np.sum([each.chances(tables) for _, tables in self._tables(each.needed, points)], axis=0)
                    own = np.zeros((2, len(each.values), variable.size))
                    places = each.elements[is_own] - np.searchsorted(self.graph.owners, number)
                    own[:, :, places] = each.values[:, is_own], chances[:, is_own] / len(points)
                    if (wider := windows[variable].widened(*own)) is not windows[variable]:
                        found[variable] = wider
        return found
