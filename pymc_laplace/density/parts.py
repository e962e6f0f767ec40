"""A posterior that is a product of independent parts, as when regions share no parameter."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from pymc_laplace.density.bound import BoundModel
from pymc_laplace.density.hessian import sum_of
from pymc_laplace.density.space import Space, Variable
from pymc_laplace.support.arrays import Array
from pymc_laplace.tape import Dependence, Node, constant, elements_of, gather, pieces, placeholder, substituted


class Division:
    """`numbers` has each coordinate's part. `point` is any possible one."""

    def __init__(self, whole: BoundModel, point: Array) -> None:
        self.whole, self.point, space = whole, point, whole.space
        self.pieces = {factor: list(pieces(term, space.nodes)) for factor, term in whole.terms.items()}
        self._places = np.concatenate([space.places(variable) for variable in space.variables])
        dependence = Dependence([piece for own in self.pieces.values() for piece in own], space.nodes)
        left, right = self._places[np.hstack(dependence.pairs)]
        links = sparse.coo_array((np.ones(len(left)), (left, right)), (space.size, space.size))
        self.count, self.numbers = connected_components(links, directed=False)
        self._reads = dependence.reads

    def within(self, node: Node, number: int) -> Array:
        """The node's elements that read only this part."""
        if node not in self._reads:
            self._reads = self._reads | Dependence([node], self.whole.space.nodes).reads
        if (reads := self._reads.get(node)) is None:
            return np.zeros(0, int)
        reading = np.flatnonzero(reads.last >= 0)
        first, last = (self.numbers[self._places[ends[reading]]] for ends in (reads.first, reads.last))
        return reading[(first == number) & (last == number)]


class Part(BoundModel):
    """Its variables are flat, and hold the `columns` of the whole. Its density lacks the other parts' terms."""

    def __init__(self, division: Division, number: int) -> None:
        whole = division.whole
        self._inherit(whole)
        self._division, self._number, self._stand_ins = division, number, dict[Node, Node]()
        self.columns = np.flatnonzero(division.numbers == number)
        self._originals = {own: v for v in whole.space.variables if (own := self._cut(v)) is not None}
        self.space, self.start = Space(self._originals), division.point[self.columns]
        self.terms = {factor: self._term_from(own) for factor, own in division.pieces.items()}

    def _cut(self, variable: Variable) -> Variable | None:
        """The variable's elements in this part. The others are fixed, so that nothing is left that reads them."""
        division = self._division
        places = division.whole.space.places(variable)
        fixed, is_own = constant(division.point[places]), division.numbers[places] == self._number
        own = np.sort(places[is_own])
        node = placeholder(division.point[own])
        index = np.where(is_own, np.searchsorted(own, places), len(own) + np.arange(len(places)))
        sources = [node, fixed] if len(own) else [fixed]
        self._stand_ins[variable.node] = gather(sources, index.reshape(variable.node.shape))
        return replace(variable, node=node) if len(own) else None

    def _own(self, node: Node) -> Node:
        if not len(numbers := self._division.within(node, self._number)):
            return constant(np.zeros(0))
        return substituted([elements_of(node, numbers)], self._stand_ins)[0]

    def _term_from(self, whole: Sequence[Node]) -> Node:
        own = [node for node in map(self._own, whole) if node.size]
        return own[0] if len(own) == 1 else sum_of(own)

    def outputs(self, names: Sequence[str]) -> list[Node]:
        return list(map(self._own, self._division.whole.outputs(names)))

    @cached_property
    def constrained(self) -> dict[Any, Node]:
        whole = self._division.whole.constrained
        return {own: self._own(whole[v]) if v.transform else own.node for own, v in self._originals.items()}

    def prior_points(self, count: int, rng: np.random.Generator) -> Array:
        return self._division.whole.prior_points(count, rng)[:, self.columns]
