"""Lowering of matrix algebra. A solve becomes an inverse and a product, which shows that it is linear."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from scipy import sparse

from pymc_laplace.linalg.dense import lower_inverse
from pymc_laplace.support.arrays import Array
from pymc_laplace.tape import primitives as prim
from pymc_laplace.tape.elementwise import cast, exp, multiply, switch
from pymc_laplace.tape.lower.opaque import Call, InexpressibleError, flip, one_at_a_time, opaque
from pymc_laplace.tape.lower.sealed import core_op
from pymc_laplace.tape.moves import element_ids, gather, reshape, sparse_map, swap_last, transpose
from pymc_laplace.tape.node import Node, constant
from pymc_laplace.tape.picking import Picker
from pymc_laplace.tape.ranges import bounds
from pymc_laplace.tape.reductions import matmul

_SMALL_MATRIX = 24
"""Up to this order, one general inverse of a whole stack beats a Python loop of triangular ones."""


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
    if isinstance(left, Node):
        return _reverse(sparse_dot(apply, right.T, _reverse(left)))
    if left.shape[1] != right.shape[-1]:
        raise ValueError(f"a matrix product joins axes of lengths {left.shape[1]} and {right.shape[-1]}")
    matrix = sparse.kron(sparse.eye_array(right.size // right.shape[-1]), left, format="csr")
    return sparse_map(sparse.csr_array(matrix, dtype=float), cast(right, float), (*right.shape[:-1], left.shape[0]))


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
        return lower_inverse(matrix) if lower else lower_inverse(matrix.T).T

    return _each(invert, matrices)


def _matrix_call(apply: Apply, x: Node) -> Call:
    if x.shape[0] != x.shape[1]:
        raise ValueError(f"a matrix of shape {x.shape[1::-1]} is not square")
    return Call(apply, [cast(x, float)], x.size * (10 + x.shape[0] / 20), calls=10, is_factorisation=True)


def _matrix_function(apply: Apply, x: Node, function: Callable[[Array], Array]) -> Node:
    return opaque(_matrix_call(apply, x), lambda array: [flip(function(flip(array)))], [(x.shape, float)])[0]


@cache
def _apply_of(function: Callable[..., Any], ndim: int) -> Apply:
    """A node of PyTensor's from which to take the derivative."""
    return function(pt.tensor(dtype="float64", shape=(None,) * ndim)).owner


def _known_factor(x: Node) -> Node | None:
    """L, if x is L Lᵀ for a lower triangle with a diagonal that cannot be negative, as after an LKJ prior."""
    if x.primitive is prim.RESHAPE and x.shape[:2] == x.args[0].shape:
        return (inner := _known_factor(x.args[0])) and reshape(inner, x.shape)
    if x.primitive is not prim.MATMUL or x.ndim != 2 or x.args[1].shape != x.shape or x.size == 1:
        return None
    factor = x.args[1]
    pick, (columns, rows), ids = Picker(), np.indices(x.shape), element_ids(x.shape)
    is_triangle = x.args[0] is swap_last(factor) and pick(factor, ids[columns > rows]).uniform == 0
    return factor if is_triangle and bounds(pick(factor, ids.diagonal()))[0] >= 0 else None


def cholesky(apply: Apply, x: Node) -> Node:
    if core_op(apply).lower and (factor := _known_factor(x)):
        return factor
    factorise = partial(np.linalg.cholesky, upper=not core_op(apply).lower)
    return _matrix_function(apply, x, partial(_or_nan, factorise))


def lower_root(x: Node) -> Node:
    return cholesky(_apply_of(pt.linalg.cholesky, x.ndim), x)


def inverse(apply: Apply, x: Node) -> Node:
    return _matrix_function(_apply_of(pt.linalg.inv, x.ndim), x, partial(_or_nan, np.linalg.inv))


def _triangle(x: Node, lower: bool, offset: int = 0) -> Node:
    """A mask of the lower or upper triangle, less `offset` diagonals."""
    columns, rows = np.indices(x.shape[:2])
    mask = (rows - columns if lower else columns - rows) >= offset
    return constant(mask.reshape(*x.shape[:2], *(1,) * (x.ndim - 2)))


def _transposed(x: Node) -> Node:
    return transpose(x, (1, 0, *range(2, x.ndim)))


def triangular_inverse(x: Node, lower: bool, unit_diagonal: bool = False) -> Node:
    rest = cast(_triangle(x, lower), float) if unit_diagonal else 0
    triangle = switch(_triangle(x, lower, unit_diagonal), x, rest)
    return _matrix_function(_apply_of(pt.linalg.inv, x.ndim), triangle, partial(_invert_triangle, lower))


def _solved(apply: Apply, factors: Sequence[Node], right: Node) -> Node:
    is_vector = core_op(apply).b_ndim == 1
    result = reshape(right, (1, *right.shape)) if is_vector else right
    for factor in factors:
        result = product(factor, result)
    return reshape(result, result.shape[1:]) if is_vector else result


def solve_triangular(apply: Apply, matrix: Node, right: Node) -> Node:
    op = core_op(apply)
    return _solved(apply, [triangular_inverse(matrix, op.lower, op.unit_diagonal)], right)


def cholesky_solve(apply: Apply, factor: Node, right: Node) -> Node:
    root = triangular_inverse(factor if core_op(apply).lower else _transposed(factor), lower=True)
    return _solved(apply, [root, _transposed(root)], right)


def solve(apply: Apply, matrix: Node, right: Node) -> Any:
    """PyTensor's rewrites solve a definite system from its lower triangle, whatever the Op's `lower` says."""
    match core_op(apply).assume_a:
        case "gen":
            return _solved(apply, [inverse(apply, matrix)], right)
        case "pos":
            root = triangular_inverse(lower_root(matrix), lower=True)
            return _solved(apply, [root, _transposed(root)], right)
    return one_at_a_time(apply, [matrix, right])


class _LogAbsDet(Op):
    """PyTensor's own Op for this has no derivative."""

    __props__ = ()

    def make_node(self, x: Any) -> Apply:
        return Apply(self, [x], [pt.tensor(dtype="float64", shape=x.type.shape[:-2])])

    def perform(self, node: Apply, inputs: list[Array], storage: list[list[Any]]) -> None:
        storage[0][0] = np.asarray(np.linalg.slogdet(inputs[0]).logabsdet)

    def pullback(self, inputs: list[Any], outputs: list[Any], cotangents: list[Any]) -> list[Any]:
        return [cotangents[0][..., None, None] * pt.linalg.inv(inputs[0]).mT]


def determinant(apply: Apply, x: Node) -> Any:
    """As sign · exp(log |det|), so that a logarithm of it never leaves the range of floats."""

    def kernel(array: Array) -> list[Array]:
        sign, log_magnitude = np.linalg.slogdet(flip(array))
        return [flip(log_magnitude), flip(sign) >= 0]

    call = _matrix_call(_apply_of(_LogAbsDet(), x.ndim), x)
    log_magnitude, is_positive = opaque(call, kernel, [(x.shape[2:], float), (x.shape[2:], bool)])
    return multiply(switch(is_positive, 1, -1), exp(log_magnitude))


def convolve(apply: Apply, signal: Node, weights: Node, is_full: Node) -> Any:
    """A convolution as sliding windows times the shorter input."""
    if is_full.uniform is None:
        raise InexpressibleError
    if signal.shape[0] < weights.shape[0]:
        signal, weights = weights, signal
    lags, ids = weights.shape[0], element_ids(signal.shape)
    padding = [(lags - 1, lags - 1) if is_full.uniform else (0, 0)] + [(0, 0)] * (signal.ndim - 1)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(ids, padding, constant_values=signal.size), lags, axis=0)
    lagged = gather([signal, constant(0.0)], np.moveaxis(windows[..., ::-1], -1, 0))
    result = product(lagged, reshape(weights, (1, *weights.shape)))
    return reshape(result, result.shape[1:])
