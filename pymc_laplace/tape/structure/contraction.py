"""A long sum of products of gathered elements, as a matrix product.

Σₙ cₙ a[iₙ] b[jₙ] is aᵀ C b for a constant matrix C. A Cox model's expected events have that form.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import sparse

from pymc_laplace.support.arrays import Array
from pymc_laplace.tape import primitives as prim
from pymc_laplace.tape.elementwise import add, multiply
from pymc_laplace.tape.moves import gather, origins, reshape
from pymc_laplace.tape.node import Node, constant
from pymc_laplace.tape.reductions import matmul, total

_MOST_KEPT, _MOST_CELLS = 1 / 3, 20
"""The sum must shrink to this share, and C may have this many cells for each of its terms."""


def contracted(vector: Node, weights: Array) -> Node:
    """The sum of the vector's elements times the weights."""
    if vector.primitive.slopes and all(arg.shape == vector.shape for arg in vector.args):
        return add(*(contracted(arg, s * weights) for arg, s in zip(vector.args, vector.primitive.slopes, strict=True)))
    factors = list[Node]()
    for factor in _factors(vector):
        weights = weights * factor.value if factor.is_constant else weights
        factors += [factor] * (not factor.is_constant)
    if len(factors) == 1 and factors[0] is not vector and factors[0].shape == vector.shape:
        return contracted(factors[0], weights)
    if vector.primitive is prim.GATHER and len(vector.args) > 1 and all(arg.ndim == 1 for arg in vector.args):
        shares = (np.bincount(origin[origin >= 0], weights[origin >= 0], arg.size) for arg, origin in _sources(vector))
        return add(*map(contracted, vector.args, shares))
    return _as_matrix_product(factors, weights) or total(multiply(constant(weights), *factors))


def _sources(move: Node) -> Iterator[tuple[Node, Array]]:
    return zip(move.args, origins(move), strict=True)


def _factors(node: Node) -> list[Node]:
    return [factor for arg in node.args for factor in _factors(arg)] if node.primitive is prim.MUL else [node]


def _as_matrix_product(factors: list[Node], weights: Array) -> Node | None:
    """The factor with the shortest source becomes b, and each distinct combination of the others an element of a."""
    long = [factor for factor in factors if factor.size > 1]
    if len(long) < 2 or not all(factor.primitive is prim.GATHER for factor in long):
        return None
    short, *others = sorted(long, key=lambda factor: len(np.unique(factor.data)))
    rows = np.zeros(len(weights), int)
    for factor in others:
        rows = pd.factorize(rows * (factor.data.max() + 1) + factor.data)[0]
    (columns, used), height = pd.factorize(short.data), int(rows.max()) + 1
    if height > _MOST_KEPT * len(weights) or height * len(used) > _MOST_CELLS * len(weights):
        return None
    first = np.empty(height, int)
    first[rows] = np.arange(len(rows))
    matrix = constant(sparse.coo_array((weights, (columns, rows))).toarray())
    summed = reshape(matmul(gather(short.args, used[None]), matrix), (height,))
    scalars = [factor for factor in factors if factor.size == 1]
    return total(multiply(summed, *(gather(factor.args, factor.data[first]) for factor in others), *scalars))
