"""A term's repeated rows, merged into one row with a weight.

Categorical predictors, counts and censoring times repeat so often that thousands of rows are a few dozen functions.
Each element of each node gets a 64-bit signature of the formula behind it, so rows are merged only where they are the
same function of the parameters.
"""

import numpy as np
import pandas as pd
from scipy import sparse

from pymc_laplace.support.arrays import Array
from pymc_laplace.tape import primitives as prim
from pymc_laplace.tape.elementwise import PARAMETER_CHECK, apply, is_check, multiply
from pymc_laplace.tape.moves import element_ids
from pymc_laplace.tape.node import Node, ancestors, constant
from pymc_laplace.tape.structure.constraints import all_of, unproved
from pymc_laplace.tape.structure.subset import RowSlicer

_FEWEST_ROWS = 300
"""With fewer, the calls cost more than the rows."""
_MOST_KEPT = 0.7
"""The share of distinct rows below which merging repays the weights and the copies."""
_SAMPLED, _CONTINUOUS = 2_000, 0.95
"""Data of which so many values are this distinct are continuous, and the rows need no signatures."""
_MULTIPLIERS = np.array([0xBF58476D1CE4E5B9, 0x94D049BB133111EB], np.uint64)
"""Those of the finaliser of SplitMix64."""


def without_repeats(term: Node) -> Node:
    """A term with the same sum."""
    rows = term.shape[-1] if term.ndim else 0
    if rows < _FEWEST_ROWS or any(_is_continuous(node, rows) for node in ancestors([term])):
        return term
    is_checked = is_check(term) and term.args[1].shape == term.shape
    inside, conditions = (term.args[1], unproved(term)) if is_checked else (term, [])
    by_row = [condition for condition in conditions if condition.shape[-1:] == (rows,)]
    labels, distinct = pd.factorize(_row_signatures([inside, *by_row]))
    if len(distinct) > _MOST_KEPT * rows:
        return term
    kept = np.empty(len(distinct), int)
    kept[labels] = np.arange(rows)
    slicer = RowSlicer(kept)
    merged = multiply(constant(np.bincount(labels).astype(float)), slicer(inside))
    conditions = [slicer(condition) if condition in by_row else condition for condition in conditions]
    return apply(PARAMETER_CHECK, all_of(conditions), merged, term.args[2]) if conditions else merged


def _is_continuous(node: Node, rows: int) -> bool:
    if not (node.is_constant and node.size and node.shape[-1:] == (rows,)):
        return False
    sample = node.value[..., :_SAMPLED].reshape(-1, min(rows, _SAMPLED))[-1]
    return len(np.unique(sample)) > _CONTINUOUS * len(sample)


def _row_signatures(nodes: list[Node]) -> Array:
    known: dict[Node, Array] = {}
    for node in ancestors(nodes):
        known[node] = _signatures(node, [known[arg] for arg in node.args])
    lines = np.concatenate([known[node].reshape(-1, node.shape[-1]) for node in nodes])
    return _mixed(lines + _mixed(np.arange(len(lines), dtype=np.uint64))[:, None]).sum(axis=0)


def _signatures(node: Node, args: list[Array]) -> Array:
    """With a batch axis. Sums and products of signatures wrap around."""
    if node.primitive.is_move:
        return node.kernel(*args)
    own = np.full((1,) * (node.ndim + 1), node.serial, np.uint64)
    if node.is_constant:
        return _mixed(_bits(node.data) + own)
    if node.primitive.is_elementwise or node.primitive in (prim.FROZEN, prim.CAST):
        for arg in args:
            own = _mixed(own + arg)
        return own
    if node.primitive in (prim.SUM, prim.PEAK, prim.ALL, prim.ANY):
        return _mixed(own + args[0].sum(axis=tuple(axis + 1 for axis in node.data), keepdims=True))
    if node.primitive is prim.MATMUL:
        return _mixed(own + args[0] @ args[1])
    if node.primitive is prim.SPARSE:
        matrix = sparse.csr_array((_mixed(_bits(node.data.data)), node.data.indices, node.data.indptr), node.data.shape)
        return _mixed(own + (matrix @ args[0].ravel()).reshape(node.shape))
    return _mixed(_mixed(own) + element_ids(node.shape).astype(np.uint64))


def _bits(values: Array) -> Array:
    return values.view(np.uint64) if values.dtype == float else values.astype(np.uint64)


def _mixed(values: Array) -> Array:
    values = (values ^ (values >> np.uint64(30))) * _MULTIPLIERS[0]
    values = (values ^ (values >> np.uint64(27))) * _MULTIPLIERS[1]
    return values ^ (values >> np.uint64(31))
