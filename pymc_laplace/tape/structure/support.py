"""The bounds that a log density's own guards and indices put on an integer input."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pymc_laplace.support.arrays import Array
from pymc_laplace.tape import primitives as prim
from pymc_laplace.tape.elementwise import add, is_check
from pymc_laplace.tape.moves import element_ids, origins
from pymc_laplace.tape.node import Node, ancestors, constant

_OPPOSITE = {prim.LT: prim.GE, prim.LE: prim.GT, prim.GT: prim.LE, prim.GE: prim.LT}


class Limit(NamedTuple):
    """The input's `elements` are at least, or at most, the `value` that is broadcast to them."""

    elements: Array
    value: Node
    is_upper: bool


def limits(term: Node, x: Node) -> Iterator[Limit]:
    for condition, holds in _conditions(term):
        for slot in (0, 1) if condition.primitive in _OPPOSITE else ():
            own, other = condition.args[slot], condition.args[1 - slot]
            if (ids := _elements(own, x)) is not None and x not in ancestors([other]):
                relation = condition.primitive if holds else _OPPOSITE[condition.primitive]
                is_upper = (relation in (prim.LT, prim.LE)) != bool(slot)
                is_strict = relation in (prim.LT, prim.GT) and other.dtype.kind in "iu"
                value = add(other, is_strict * (-1 if is_upper else 1))
                yield Limit(np.broadcast_to(ids, condition.shape), value, is_upper)
    for call in (node for node in ancestors([term]) if node.primitive is prim.OPAQUE and node.data.reach):
        for index in call.data.reach.indices:
            if (ids := _elements(call.args[index.slot], x)) is not None:
                yield from (Limit(ids, constant(0.0), False), Limit(ids, constant(index.length - 1.0), True))


def _conditions(term: Node) -> Iterator[tuple[Node, bool]]:
    """Each with the outcome that it must have for the term to be possible."""
    pending = [term]
    while pending:
        node = pending.pop()
        if is_check(node):
            pending.append(node.args[1])
        elif node.primitive is prim.SWITCH and -np.inf in (ends := [arg.uniform for arg in node.args[1:]]):
            holds = ends[1] == -np.inf
            yield from ((part, holds) for part in _parts(node.args[0], prim.AND if holds else prim.OR))
            pending.append(node.args[1 if holds else 2])
        elif node.primitive in (prim.ADD, prim.SUB, prim.SUM, prim.RESHAPE):
            pending += node.args[: 1 + (node.primitive is prim.ADD)]


def _parts(condition: Node, connective: prim.Primitive) -> list[Node]:
    """PyMC's multivariate distributions join their elements' conditions by `any` or `all`."""
    if condition.primitive not in (connective, prim.ALL if connective is prim.AND else prim.ANY, prim.RESHAPE):
        return [condition]
    return [part for arg in condition.args for part in _parts(arg, connective)]


def _elements(node: Node, x: Node) -> Array | None:
    """If the node only rearranges x, which of its elements it holds."""
    if node is x:
        return element_ids(x.shape)
    is_widened = node.primitive is prim.CAST and node.dtype.itemsize >= x.dtype.itemsize
    if not (is_widened or (node.primitive.is_move and len(node.args) == 1)):
        return None
    inner = _elements(node.args[0], x)
    return inner if inner is None or is_widened else np.asarray(inner.take(origins(node)[0]))
