"""Which discrete variables are summed inside the density, and which are enumerated outside it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pymc_laplace.density.bound import BoundModel
from pymc_laplace.density.discrete.chains import ChainSum, is_chain
from pymc_laplace.density.discrete.factors import FactorGraph, Piece
from pymc_laplace.density.discrete.rows import RowSum
from pymc_laplace.density.discrete.windows import MOST_CONFIGURATIONS, Windows, can_enumerate
from pymc_laplace.density.space import Variable
from pymc_laplace.support.arrays import Array

MOST_IN_A_ROW, MOST_STATES = 4_096, 32
"""The configurations of one row's values, and the states of a chain, whose steps each cost their cube."""
_MOST_CELLS, _FEW_PER_ELEMENT = 2e5, 300
"""Tables may hold so many numbers, or so many for each element of the terms."""
_SHORTEST_CHAIN, _CHAINS = 3, -1
_GLOBAL_SHARE = 1 / 3
"""A component that this share of the other variables' terms read changes the whole posterior."""

type Sum = RowSum | ChainSum


@dataclass(frozen=True)
class Arrangement:
    """`kinds` gives each of the graph's components a group.

    Rows go by the bits that their table needs. Chains are one group, and below it each long change point has its own.
    """

    graph: FactorGraph
    kinds: Array
    enumerated: list[Variable]

    def sums(self) -> list[Sum]:
        kinds = self.kinds[self.graph.components]
        return [(ChainSum if kind == _CHAINS else RowSum)(self.graph, kinds == kind) for kind in np.unique(kinds)]


def arrangements(bound: BoundModel, windows: Windows) -> Iterator[Arrangement]:
    """The best first. If that enumerates anything, then also the one that enumerates least."""
    variables, first = sorted(windows, key=lambda variable: windows[variable].log_count), None
    for count in range(len(variables) + 1):
        if not can_enumerate(windows, variables[:count]):
            break
        enumerated = [variable for variable in windows if variable in variables[:count]]
        graph = FactorGraph(bound, windows, [variable for variable in windows if variable not in enumerated])
        if (kinds := _kinds(graph, windows)) is None:
            continue
        found = Arrangement(graph, kinds, enumerated)
        if not _has_a_global(bound, found):
            yield found
            break
        first = first or found
    yield from [first] if first else []


def _kinds(graph: FactorGraph, windows: Windows) -> Array | None:
    """None if some component cannot be summed."""
    sizes, bits = np.bincount(graph.components), np.bincount(graph.components, np.log2(graph.counts))
    are_chains = is_chain(graph) & (sizes >= _SHORTEST_CHAIN) & _have_few_states(graph, windows)
    stepped = _times_read(graph, [piece for piece in graph.pieces if piece.steps is not None]) * (sizes == 1)
    read = _times_read(graph, graph.pieces)
    most = np.where(stepped, MOST_CONFIGURATIONS, MOST_IN_A_ROW)
    if (bits > np.log2(most + 0.5))[~are_chains].any():
        return None
    if np.exp2(bits[~are_chains]) @ (read - stepped)[~are_chains] > max(_MOST_CELLS, _FEW_PER_ELEMENT * read.sum()):
        return None
    alone = _CHAINS - 1 - np.arange(len(bits))
    return np.select([are_chains, stepped > 0], [_CHAINS, alone], np.ceil(bits.round(9))).astype(int)


def _have_few_states(graph: FactorGraph, windows: Windows) -> Array:
    is_cut = np.array([windows[variable].is_cut for variable in graph.variables], bool)[graph.owners]
    return np.bincount(graph.components, is_cut | (graph.counts > MOST_STATES)) == 0


def _times_read(graph: FactorGraph, pieces: list[Piece]) -> Array:
    read = np.concatenate([np.zeros(0, int), *(graph.components[piece.reads.last] for piece in pieces)])
    return np.bincount(read, minlength=graph.components.max(initial=-1) + 1)


def _has_a_global(bound: BoundModel, found: Arrangement) -> bool:
    """Values that choose a continuous variable's prior give it a mode each, so a few of those count as global too."""
    graph, priors = found.graph, set(bound.graphs.discrete)
    choose_priors = not priors.issuperset(set(graph.factors).intersection(bound.graphs.free))
    if choose_priors and np.log2(graph.counts).sum() <= np.log2(MOST_IN_A_ROW):
        return True
    read = _times_read(graph, [piece for piece in graph.pieces if piece.factor not in priors])
    unread = (bound.terms[factor].size for factor in bound.likelihood if factor not in graph.factors)
    others = (piece.node.size - len(piece.elements) for piece in graph.pieces if piece.factor not in priors)
    return bool((read[found.kinds >= 0] > _GLOBAL_SHARE * (read.sum() + sum(unread) + sum(others))).any())
