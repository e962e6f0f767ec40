"""A term split by where its data are zero or false, so that each part computes only what it needs.

A Poisson grid takes no logarithm in a cell without an event, and nothing at all in one without exposure. A censored
outcome needs either its density or its tail.
"""

import numpy as np
import pandas as pd

from pymc_laplace.support.arrays import Array
from pymc_laplace.tape import primitives as prim
from pymc_laplace.tape.elementwise import PARAMETER_CHECK, add, apply, is_check
from pymc_laplace.tape.moves import origins, reshape
from pymc_laplace.tape.node import Node, ancestors
from pymc_laplace.tape.picking import Picker
from pymc_laplace.tape.program import cost_of
from pymc_laplace.tape.structure.constraints import all_of, unproved
from pymc_laplace.tape.structure.contraction import contracted

_FEWEST_ELEMENTS = 1_000
"""With fewer, the further calls cost more than they save."""
_MOST_PARTS, _MOST_MASKS = 6, 16
"""Budgets, since each part is a copy of the formula."""
_WORTHWHILE = 0.7
"""The share of the cost that the parts must stay below."""


def split_by_zeros(term: Node) -> Node:
    """A term with the same sum."""
    is_checked = is_check(term) and term.args[1].shape == term.shape
    inside = term.args[1] if is_checked else term
    masks = _masks(inside) if inside.size >= _FEWEST_ELEMENTS else []
    if not masks:
        return term
    labels, kinds = pd.factorize(sum(mask.ravel().astype(int) << bit for bit, mask in enumerate(masks[:_MOST_MASKS])))
    if len(kinds) > _MOST_PARTS:
        return term
    pick = Picker()
    parts = [pick(inside, np.flatnonzero(labels == kind)) for kind in range(len(kinds))]
    split = add(*(contracted(part, np.ones(part.size)) for part in parts))
    if is_checked and (conditions := unproved(term)):
        split = apply(PARAMETER_CHECK, all_of(conditions), split, reshape(term.args[2], ()))
    return split if cost_of([split]) < _WORTHWHILE * cost_of([term]) else term


def _masks(term: Node) -> list[Array]:
    """Where the constants are zero that multiply or choose between the term's elements, and where arrays are joined."""
    edge = {node for node in ancestors([term]) if node.shape != term.shape or not node.primitive.is_elementwise}
    own = [node for node in ancestors([term], edge) if node.shape == term.shape]
    choosing = (node.args[0] for node in own if node.primitive in (prim.MUL, prim.SWITCH, prim.AND))
    masks = [np.broadcast_to(node.value == 0, term.shape) for node in dict.fromkeys(choosing) if node.is_constant]
    masks = [mask for mask in masks if mask.any()]
    joins = (node for node in own if masks and node.primitive is prim.GATHER and len(node.args) == 2)
    return masks + [origins(node)[0] < 0 for node in joins]
