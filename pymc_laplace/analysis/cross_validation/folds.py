"""The elements of a likelihood, divided into folds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_laplace.density.bound import BoundModel
from pymc_laplace.density.space import Function
from pymc_laplace.support.arrays import Array
from pymc_laplace.tape import Node, constant, constraints, elements_of, is_check, scatter, switch


@dataclass(frozen=True)
class Folds:
    """`numbers` has the fold of each element of `term`, in the tape's order.

    The term's checks would tie every row to all others, so they stand apart as `conditions`.
    """

    bound: BoundModel
    factor: Any
    term: Node
    conditions: list[Node]
    numbers: Array

    @classmethod
    def of(cls, bound: BoundModel, factor: Any, numbers: Array) -> Folds:
        """Here `numbers` are in PyTensor's order."""
        term, conditions = bound.terms[factor], list[Node]()
        while is_check(term) and term.args[1].shape == term.shape:
            conditions += [switch(condition, 0, -np.inf) for condition in constraints(term)]
            term = term.args[1]
        return cls(bound, factor, term, conditions, numbers.T.ravel())

    @property
    def count(self) -> int:
        return int(self.numbers.max()) + 1

    def totals(self, chosen: Array) -> Node:
        """The log likelihood of each chosen fold."""
        places = np.full(self.count, -1)
        places[chosen] = np.arange(len(chosen))
        return summed(self.term, places[self.numbers], len(chosen))

    def function(self, outputs: Sequence[Node]) -> Function:
        return Function(self.bound.space, outputs)


def summed(node: Node, destinations: Array, count: int) -> Node:
    """Each element is added to its destination. Those with -1 are not computed."""
    used = np.flatnonzero(destinations >= 0)
    return scatter(elements_of(node, used), destinations[used], (count,)) if len(used) else constant(np.zeros(count))
