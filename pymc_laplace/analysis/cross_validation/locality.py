"""The few parameters that a fold says most about, and the elements of the log density that read them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from pymc_laplace.analysis.cross_validation.folds import Folds, summed
from pymc_laplace.density.space import Variable
from pymc_laplace.support.arrays import Array
from pymc_laplace.tape import Dependence, Node, add, pieces

_MOST_LOCAL = 8
"""Each draw takes a number of evaluations that grows with the square of a fold's parameters."""
_LEAST_SHARE, _NEAR_THE_TOP = 1 / 50, 0.5
"""A parameter is a fold's own if the fold has this share of the rows that read it, and nearly its largest share."""


@dataclass(frozen=True)
class Team:
    """Folds that no element of the log density joins, so that one evaluation serves all.

    `coordinates` has a row for each. `places` gives each element of the `parts` the member whose coordinates it reads
    from outside that member's fold, or -1.
    """

    folds: Folds
    members: Array
    coordinates: Array
    parts: list[Node]
    places: Array

    def nodes(self, chosen: Array) -> list[Node]:
        """For some members: the log density that reads their coordinates outside the fold, and the fold's."""
        renumbered = np.full(len(self.members) + 1, -1)
        renumbered[chosen] = np.arange(len(chosen))
        destinations = np.split(renumbered[self.places], np.cumsum([part.size for part in self.parts])[:-1])
        sums = [summed(part, own, len(chosen)) for part, own in zip(self.parts, destinations, strict=True)]
        return [reduce(add, sums), self.folds.totals(self.members[chosen])]


class Locality:
    def __init__(self, folds: Folds) -> None:
        self._folds, self._space = folds, folds.bound.space

    @cached_property
    def _membership(self) -> sparse.csr_array:
        numbers = self._folds.numbers
        return _incidence(numbers, np.arange(len(numbers)), (self._folds.count, len(numbers)))

    @cached_property
    def _shares(self) -> sparse.csr_array:
        """For each fold and coordinate. What every row reads, or reads with many others, has none."""
        reads = self._reads(self._folds.term, self._space.variables, is_for_shares=True)
        readers = reads.sum(axis=0)
        shares = (self._membership @ reads).multiply((readers < reads.shape[0]) / np.maximum(readers, 1)).tocsr()
        shares.data[shares.data < _LEAST_SHARE] = 0
        shares.eliminate_zeros()
        return shares

    @property
    def has_discrete(self) -> Array:
        """For each fold, whether a discrete value is its own. Draws may never show that value's other states."""
        return self._shares @ self._space.is_discrete > 0

    def _own(self, fold: int) -> Array:
        span = slice(*self._shares.indptr[fold : fold + 2])
        coordinates, shares = self._shares.indices[span], self._shares.data[span]
        if (is_discrete := self._space.is_discrete[coordinates]).any():
            return coordinates[is_discrete] if is_discrete.sum() == 1 else coordinates[:0]
        coordinates = np.sort(coordinates[shares >= _NEAR_THE_TOP * shares.max(initial=0)])
        return coordinates if len(coordinates) <= _MOST_LOCAL else coordinates[:0]

    def _reads(self, node: Node, variables: list[Variable], is_for_shares: bool = False) -> sparse.csr_array:
        """Elements by coordinates. One that reads over two of a variable counts for all that are joined to them."""
        found = sparse.csr_array((node.size, self._space.size))
        for variable in set(self._space.behind([node])).intersection(variables):
            dependence = Dependence([node], [variable.node])
            if (reads := dependence.reads.get(node)) is None:
                continue
            left, right = np.hstack(dependence.pairs)
            joined = _incidence(left, right, (variable.size, variable.size))
            blocks = connected_components(joined, directed=False)[1]
            members = _incidence(blocks, np.arange(variable.size), (variable.size, variable.size))
            is_wide = reads.has_more.copy()
            if is_for_shares and not variable.is_discrete:
                is_wide[is_wide] = np.bincount(blocks)[blocks[reads.first[is_wide]]] <= _MOST_LOCAL
            narrow, shape = np.flatnonzero(~reads.has_more & (reads.last >= 0)), (node.size, variable.size)
            own = _incidence(np.tile(narrow, 2), np.append(reads.first[narrow], reads.last[narrow]), shape)
            own += _incidence(np.flatnonzero(is_wide), blocks[reads.first[is_wide]], shape) @ members
            places = self._space.places(variable)
            found += own @ _incidence(np.arange(variable.size), places, (variable.size, self._space.size))
        return (found > 0).astype(float)

    def teams(self, pending: Array) -> Iterator[Team]:
        """Of those folds that have parameters of their own."""
        own = {fold: coordinates for fold in pending.tolist() if len(coordinates := self._own(fold))}
        if not own:
            return
        numbers, coordinates = np.repeat(list(own), list(map(len, own.values()))), np.concatenate(list(own.values()))
        local = _incidence(numbers, coordinates, (self._folds.count, self._space.size))
        variables = [self._space.variables[k] for k in np.unique(self._space.owner_numbers[coordinates])]
        parts = self._parts(variables)
        touched = [local @ self._reads(part, variables).T for part in parts]
        touched = sparse.hstack([touched[0] + self._membership, *touched[1:]], "csr")
        kinds = {fold: (len(x), self._space.is_discrete[x[0]]) for fold, x in own.items()}
        for kind in dict.fromkeys(kinds.values()):
            for members in _independent_sets([fold for fold in own if kinds[fold] == kind], touched):
                yield self._team(members, np.array([own[fold] for fold in members]), parts, touched)

    def _parts(self, variables: list[Variable]) -> list[Node]:
        """The folds' term, and then the rest of the log density that reads these variables, with its sums undone."""
        folds, nodes = self._folds, [variable.node for variable in variables]
        rest = [term for factor, term in folds.bound.terms.items() if factor is not folds.factor] + folds.conditions
        return [folds.term, *(piece for term in rest for piece in pieces(term, nodes) if not piece.is_constant)]

    def _team(self, members: Array, coordinates: Array, parts: list[Node], touched: sparse.csr_array) -> Team:
        entries, places = touched[members].tocoo(), np.full(touched.shape[1], -1)
        places[entries.col] = entries.row
        places[: parts[0].size][np.isin(self._folds.numbers, members)] = -1
        return Team(self._folds, members, coordinates, parts, places)


def _incidence(rows: Array, columns: Array, shape: tuple[int, int]) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape)


def _independent_sets(folds: list[int], touched: sparse.csr_array) -> Iterator[Array]:
    """By greedy colouring. Each element keeps the colours of its folds as the bits of an integer."""
    taken, sets = np.zeros(touched.shape[1], object), dict[int, list[int]]()
    for fold in folds:
        elements = touched.indices[touched.indptr[fold] : touched.indptr[fold + 1]]
        used = np.bitwise_or.reduce(taken[elements])
        colour = ~used & (used + 1)
        taken[elements] |= colour
        sets.setdefault(colour, []).append(fold)
    return map(np.array, sets.values())
