"""Some elements of a node, computed without the others."""

from collections.abc import Hashable

import numpy as np

from pymc_laplace.support.arrays import Array
from pymc_laplace.tape.elementwise import apply
from pymc_laplace.tape.moves import broadcast, element_ids, fingerprint, gather, origins, reshape
from pymc_laplace.tape.node import Node


class Picker:
    """Moves a gather inwards through elementwise nodes and other moves, as far as that saves work.

    The nodes are simplified as they are rebuilt, so whatever is constant among the picked elements folds.
    """

    def __init__(self) -> None:
        self._known: dict[tuple[Node, Hashable], Node] = {}

    def __call__(self, node: Node, index: Array) -> Node:
        """The elements with these flat numbers, as a vector."""
        key = node, fingerprint(index)
        if key not in self._known:
            self._known[key] = broadcast(self._pick(node, index), index.shape)
        return self._known[key]

    def _pick(self, node: Node, index: Array) -> Node:
        if node.primitive.is_move:
            return self._through_move(node, index)
        if node.primitive.is_elementwise and node.size > len(index):
            places = (np.broadcast_to(element_ids(arg.shape), node.shape).take(index) for arg in node.args)
            return apply(node.data, *map(self, node.args, places))
        return gather([node], index)

    def _through_move(self, node: Node, index: Array) -> Node:
        parts, order = list[Node](), np.empty(len(index), int)
        for arg, origin in zip(node.args, origins(node), strict=True):
            places = origin.take(index)
            if (is_own := places >= 0).any():
                order[is_own] = sum(part.size for part in parts) + np.arange(is_own.sum())
                parts.append(reshape(arg, (1,)) if arg.size == 1 == is_own.sum() else self(arg, places[is_own]))
        return gather(parts, order)
