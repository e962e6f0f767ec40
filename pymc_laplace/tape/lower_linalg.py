"""Lowering of matrix algebra. A solve becomes an inverse and a product, which shows that it is linear."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply
from scipy import sparse

from pymc_laplace.arrays import Array
from pymc_laplace.linalg.dense import DenseFactor
from pymc_laplace.tape.elementwise import add, cast, multiply
from pymc_laplace.tape.moves import element_ids, gather, reshape, sparse_map, swap_last, transpose
from pymc_laplace.tape.node import Node, constant
from pymc_laplace.tape.opaque import Call, flip, one_at_a_time, opaque
from pymc_laplace.tape.reductions import matmul

_SMALL_MATRIX = 24


def core_op(apply: Apply) -> Any:
    return getattr(apply.op, "core_op", apply.op)


def _reverse(x: Node) -> Node:
    return transpose(x, range(x.ndim)[::-1])


def product(left: Node, right: Node) -> Node:
    """PyTensor's `left @ right`, for stacks of matrices in the tape's order."""
    if left.ndim == right.ndim == 2:
        return matmul(right, left)
    if left.size == left.shape[0] * left.shape[1]:
        columns = swap_last(
            reshape(transpose(right, (1, 0, *range(2, right.ndim))), (right.shape[1], right.size // right.shape[1]))
        )
        flat = swap_last(matmul(columns, reshape(left, left.shape[:2])))
        return transpose(
            reshape(flat, (left.shape[1], right.shape[0], *right.shape[2:])), (1, 0, *range(2, right.ndim))
        )
    return _reverse(matmul(_reverse(left), _reverse(right)))


def dot(apply: Apply, left: Node, right: Node) -> Node:
    return product(left, right)


def sparse_dot(apply: Apply, left: Any, right: Any) -> Any:
    """A constant sparse matrix times a dense array, on either side."""
    if isinstance(left, Node) == isinstance(right, Node) or apply.outputs[0].type.__class__.__name__.startswith(
        "Sparse"
    ):
        return one_at_a_time(apply, (left, right))
    if isinstance(left, Node):
        return _reverse(sparse_dot(apply, right.T, _reverse(left)))
    matrix = sparse.kron(sparse.eye_array(right.size // right.shape[-1]), left, format="csr")
    return sparse_map(sparse.csr_array(matrix, dtype=float), right, (*right.shape[:-1], left.shape[0]))


def _each(function: Callable[[Array], Array], matrices: Array) -> Array:
    flat = matrices.reshape(-1, *matrices.shape[-2:])
    if len(flat) == 1:
        return function(flat[0]).reshape(matrices.shape)
    return np.stack([function(matrix) for matrix in flat]).reshape(matrices.shape)


def _or_nan(function: Callable[[Array], Array], matrices: Array) -> Array:
    try:
        return function(matrices)
    except np.linalg.LinAlgError:
        return np.full(matrices.shape, np.nan) if matrices.ndim == 2 else _each(partial(_or_nan, function), matrices)


def _invert_triangle(lower: bool, matrices: Array) -> Array:
    if matrices.shape[-1] <= _SMALL_MATRIX and len(matrices) > 1:
        return _or_nan(np.linalg.inv, matrices)

    def invert(matrix: Array) -> Array:
        if not matrix.diagonal().all():
            return matrix * np.nan
        return DenseFactor(matrix).inverse if lower else DenseFactor(matrix.T).inverse.T

    return _each(invert, matrices)


def _matrix_function(apply: Apply, x: Node, function: Callable[[Array], Array]) -> Node:
    call = Call(apply, [cast(x, float)], x.size * (10 + x.shape[0] / 20), calls=10)
    return opaque(call, lambda array: [flip(function(flip(array)))], [(x.shape, float)])[0]


def cholesky(apply: Apply, x: Node) -> Node:
    factorise = partial(np.linalg.cholesky, upper=not core_op(apply).lower)
    return _matrix_function(apply, x, partial(_or_nan, factorise))


@cache
def _inverse_apply(ndim: int) -> Apply:
    return pt.linalg.inv(pt.tensor(dtype="float64", shape=(None,) * ndim)).owner


def inverse(apply: Apply, x: Node) -> Node:
    return _matrix_function(_inverse_apply(x.ndim), x, partial(_or_nan, np.linalg.inv))


def _triangular_inverse(x: Node, lower: bool, unit_diagonal: bool = False) -> Node:
    size, stack = x.shape[0], (1,) * (x.ndim - 2)
    mask = np.tri(size, k=-unit_diagonal)
    triangle = multiply(constant((mask.T if lower else mask).reshape(size, size, *stack)), x)
    if unit_diagonal:
        triangle = add(triangle, constant(np.eye(size).reshape(size, size, *stack)))
    return _matrix_function(_inverse_apply(x.ndim), triangle, partial(_invert_triangle, lower))


def solve(apply: Apply, matrix: Node, right: Node) -> Node:
    op = core_op(apply)
    if type(op).__name__ == "SolveTriangular":
        factors = [_triangular_inverse(matrix, op.lower, op.unit_diagonal)]
    elif type(op).__name__ == "CholeskySolve":
        root = _triangular_inverse(matrix, op.lower)
        factors = [root, transpose(root, (1, 0, *range(2, root.ndim)))][:: 1 if op.lower else -1]
    else:
        factors = [inverse(apply, matrix)]
    result = reshape(right, (1, *right.shape)) if op.b_ndim == 1 else right
    for factor in factors:
        result = product(factor, result)
    return reshape(result, result.shape[1:]) if op.b_ndim == 1 else result


def determinant(apply: Apply, x: Node) -> list[Node]:
    outputs = [(x.shape[2:], float)] * len(apply.outputs)
    function: Any = np.linalg.slogdet if len(outputs) == 2 else lambda matrices: [np.linalg.det(matrices)]
    call = Call(apply, [x], x.size * (10 + x.shape[0] / 20), calls=10)
    return opaque(call, lambda array: [flip(result) for result in function(flip(array))], outputs)


def convolve(apply: Apply, signal: Node, weights: Node, is_full: Node) -> Node:
    """A convolution as sliding windows times the shorter input."""
    if signal.shape[0] < weights.shape[0]:
        signal, weights = weights, signal
    lags, ids = weights.shape[0], element_ids(signal.shape)
    padding = [(lags - 1, lags - 1) if is_full.uniform else (0, 0)] + [(0, 0)] * (signal.ndim - 1)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(ids, padding, constant_values=signal.size), lags, axis=0)
    lagged = gather([signal, constant(0.0)], np.moveaxis(windows[..., ::-1], -1, 0))
    result = product(lagged, reshape(weights, (1, *weights.shape)))
    return reshape(result, result.shape[1:])
