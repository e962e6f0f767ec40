"""A cumulative sum c of u = a x + b, in which each element of u reads one element of x.

Every c then reads all earlier x, so the Hessian in x is dense. In the levels w, which are c wherever u reads x, it is
banded: x = (w - the c before it - b) / a.
"""

from typing import NamedTuple

import numpy as np
import pytensor.scalar as ps

from pymc_laplace.support.arrays import Array
from pymc_laplace.tape.derivatives.rebuilding import substituted
from pymc_laplace.tape.derivatives.tangents import Tangents, UnstructuredError
from pymc_laplace.tape.elementwise import apply, log, negate, subtract
from pymc_laplace.tape.moves import SHORT_AXIS, broadcast, element_ids, gather
from pymc_laplace.tape.node import Node, ancestors, constant, full, placeholder
from pymc_laplace.tape.program import examples
from pymc_laplace.tape.ranges import bounds
from pymc_laplace.tape.reductions import cumulative_sum
from pymc_laplace.tape.structure.degree import degrees


class Walk(NamedTuple):
    """`levels` is a new input, and `of_steps` its value in the old ones. `known` has x and c in the new ones."""

    levels: Node
    of_steps: Node
    known: dict[Node, Node]
    log_jacobian: Node
    """For each element."""


def as_levels(sums: Node, x: Node) -> Walk | None:
    """None unless the cumulative sum has that form, with x in all but its first few places."""
    [u], (axis, backwards) = sums.args, sums.data
    if backwards or (found := _slopes(u, x)) is None:
        return None
    slope, places = found
    ids = np.moveaxis(element_ids(u.shape), axis, 0)
    lead, rest = np.split(ids, [(u.size - x.size) // ids[0].size])
    if len(lead) > SHORT_AXIS or not np.array_equal(np.sort(places, axis=None), np.sort(rest, axis=None)):
        return None
    of_steps, [offset] = gather([sums], places), substituted([u], {x: full(x.shape, 0.0)})
    levels = placeholder(np.nan_to_num(examples([of_steps])[0]))
    index, before = np.empty(u.size, int), np.full(u.size, u.size)
    index[places], index[lead], before[ids[1:]] = element_ids(x.shape), element_ids(lead.shape, x.size), ids[:-1]
    sources = [levels, *([cumulative_sum(gather([offset], lead), 0)] if len(lead) else [])]
    previous = gather([*sources, constant(0.0)], np.append(index, u.size)[before[places]])
    steps = apply(ps.true_div, subtract(subtract(levels, previous), gather([offset], places)), slope)
    known = {x: steps, sums: gather(sources, index.reshape(u.shape))}
    return Walk(levels, of_steps, known, negate(log(apply(ps.abs, slope))))


def _slopes(u: Node, x: Node) -> tuple[Node, Array] | None:
    """For each element of x: its a, which may not pass through zero, and its place in u."""
    try:
        blocks = Tangents([u], [x]).blocks(u) if degrees(ancestors([u]), [x]).get(u) == 1 else ()
    except UnstructuredError:
        return None
    if len(blocks) != 1 or blocks[0].width != 1:
        return None
    slope, read = broadcast(blocks[0].values, (1, *u.shape)), np.broadcast_to(blocks[0].cols, (1, *u.shape)).ravel()
    reading = np.flatnonzero(np.broadcast_to(examples([slope])[0], slope.shape))
    low, high = bounds(slope)
    if not np.array_equal(np.sort(read[reading]), np.arange(x.size)) or (low < 0 < high and not slope.is_constant):
        return None
    places = reading[read[reading].argsort()].reshape(x.shape[::-1]).T  # columns are numbered in PyTensor's order
    return gather([slope], places), places
