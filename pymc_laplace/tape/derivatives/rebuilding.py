"""Nodes built again on other arguments."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from pymc_laplace.tape import primitives as prim
from pymc_laplace.tape.derivatives.partials import guarded
from pymc_laplace.tape.elementwise import apply, is_check
from pymc_laplace.tape.moves import broadcast, element_ids, reshape
from pymc_laplace.tape.node import Node, ancestors, operation
from pymc_laplace.tape.picking import Picker
from pymc_laplace.tape.program import cost_of

_SPARING = 2
"""A gather is worth moving inwards if it takes under one element in so many."""


def substituted(outputs: Sequence[Node], known: dict[Node, Node]) -> list[Node]:
    """With the nodes in `known` replaced. It gains what is rebuilt, so that later calls share that."""
    return _rewritten(outputs, known, lambda node: node)


def for_gradient(term: Node) -> Node:
    """The term where it is possible: without its guards, and so without the elements that only those read."""
    [plain] = _rewritten([term], {}, _unguarded)
    pick = Picker()

    def spared(node: Node) -> Node:
        if node.primitive is not prim.GATHER or _SPARING * node.size > sum(arg.size for arg in node.args):
            return node
        return reshape(pick(node, element_ids((node.size,))), node.shape)

    [picked] = _rewritten([plain], {}, spared)
    return min(plain, picked, key=lambda node: cost_of([node]))


def _unguarded(node: Node) -> Node:
    live = node.args[1] if is_check(node) else guarded(node)
    return broadcast(live, node.shape) if live else node


def _rewritten(outputs: Sequence[Node], known: dict[Node, Node], change: Callable[[Node], Node]) -> list[Node]:
    for node in ancestors(outputs, known):
        if node not in known:
            known[node] = change(_on(node, known) if any(known[arg] is not arg for arg in node.args) else node)
    return [known[node] for node in outputs]


def _on(node: Node, known: Mapping[Node, Node]) -> Node:
    args, data = tuple(known[arg] for arg in node.args), node.data
    if node.primitive.is_elementwise:
        return broadcast(apply(data, *args), node.shape)
    if node.primitive is prim.OPAQUE:
        data = replace(data, operands=[known[x] if isinstance(x, Node) else x for x in data.operands])
    return operation(node.primitive, args, node.shape, node.dtype, data, key=("as", node.serial))
