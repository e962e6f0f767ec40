"""Nodes built again on other arguments."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from pymc_laplace.tape import primitives as prim
from pymc_laplace.tape.derivatives.partials import guarded
from pymc_laplace.tape.elementwise import apply, is_check
from pymc_laplace.tape.moves import broadcast, element_ids, reshape
from pymc_laplace.tape.node import Node, ancestors, constant, operation
from pymc_laplace.tape.picking import Picker
from pymc_laplace.tape.program import cost_of
from pymc_laplace.tape.reach import picked

_SPARING = 2
"""A gather is worth moving inwards if it takes under one element in so many."""


def substituted(outputs: Sequence[Node], known: dict[Node, Node]) -> list[Node]:
    """With the nodes in `known` replaced. It gains what is rebuilt, so that later calls share that."""
    return _rewritten(outputs, known, lambda node: node)


def for_gradient(term: Node) -> Node:
    """The term where it is possible: without its guards, and so without the elements that only those read."""
    in_sums = set(ancestors(node for node in ancestors([term]) if node.primitive is prim.FROZEN))
    # Inside a log-sum-exp, a guard rules out one summand and not the point.
    kept = {node: node for node in in_sums if guarded(node) and not is_check(node)}
    [plain] = _rewritten([term], kept, _unguarded)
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
        if all(arg.is_constant for arg in args):  # it is folded with each of its items
            return Node(prim.OPAQUE, (), args=args, data=data)
    if node.primitive is prim.ITEM and (folded := _folded(node, args[0])):
        return folded
    return operation(node.primitive, args, node.shape, node.dtype, data, key=("as", node.serial))


def _folded(item: Node, call: Node) -> Node | None:
    if (reach := call.data.reach) and all(arg.is_constant for arg in call.args[1:]):
        return picked(call.args[0], reach.places([call.args[index.slot].data for index in reach.indices])[0, ...])
    if all(arg.is_constant for arg in call.args):
        with np.errstate(all="ignore"):
            return constant(call.kernel(*(arg.data for arg in call.args))[item.data][0, ...])
    return None
