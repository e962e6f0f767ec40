"""Sums and products along axes."""

import math
from collections.abc import Sequence

import numpy as np
import pytensor.scalar as ps
from scipy import sparse

from pymc_laplace.support.arrays import Shape
from pymc_laplace.tape import primitives as prim
from pymc_laplace.tape.elementwise import add, apply, cast, exp, log, multiply, negate, subtract, switch
from pymc_laplace.tape.moves import broadcast, pad, reduce_axes, reshape, sparse_map, swap_last
from pymc_laplace.tape.node import Node, full, operation
from pymc_laplace.tape.ranges import bounds, interval, softmax_axes

_WIDE, _DENSEST, _FIRST_ROWS = 100, 0.1, 10
"""A sparse product beats the BLAS from about this width and below this share of entries. A few rows rule most out."""


def sum_axes(x: Node, axes: Sequence[int]) -> Node:
    """The sum over `axes`, which stay with length 1."""
    shape = tuple(1 if axis in axes else length for axis, length in enumerate(x.shape))
    if x.size == 0:
        return full(shape, 0.0)
    if x.primitive is prim.BROADCAST:
        repeats = math.prod(x.shape[axis] for axis in axes if x.args[0].shape[axis] == 1)
        return broadcast(multiply(repeats, sum_axes(x.args[0], axes)), shape)
    if axes and softmax_axes(x) == tuple(sorted(axes)) and interval(x).is_finite:
        return full(shape, 1.0)
    if x.primitive is prim.NEG:
        return negate(sum_axes(x.args[0], axes))
    if x.primitive is prim.MUL and x.ndim == 2 and list(axes) == [0] and x.args[0].is_constant:
        data, weights = x.args
        if weights.shape == (data.shape[0], 1) and min(data.shape) > 1:  # (X * beta).sum(-1)
            return matmul(swap_last(weights), data)
    return reduce_axes(prim.SUM, cast(x, float), axes)


def total(x: Node) -> Node:
    return reshape(sum_axes(x, range(x.ndim)), ())


def sum_to(x: Node, shape: Shape) -> Node:
    """The adjoint of broadcasting from `shape`."""
    return sum_axes(x, [axis for axis, length in enumerate(shape) if length == 1])


def frozen(x: Node) -> Node:
    """An offset that cancels analytically, so it needs no derivative; 0 where it is not finite."""
    return operation(prim.FROZEN, (x,), x.shape)


def maximum(x: Node, axes: Sequence[int]) -> Node:
    """The largest element, plus a zero that shares its derivative among those that tie."""
    x = cast(x, float)
    peak = reduce_axes(prim.PEAK, x, axes)
    if peak is x or x.is_constant:
        return peak
    is_largest = apply(ps.eq, x, peak)
    ties = apply(ps.maximum, sum_axes(is_largest, axes), 1)
    zero = apply(ps.true_div, sum_axes(switch(is_largest, subtract(x, peak), 0), axes), ties)
    return switch(apply(ps.isinf, peak), peak, add(peak, zero))


def log_sum_exp(x: Node, axes: Sequence[int]) -> Node:
    if not x.size:
        return log(sum_axes(x, axes))
    peak = frozen(reduce_axes(prim.PEAK, x, axes))
    return add(peak, log(sum_axes(exp(subtract(x, peak)), axes)))


def is_log_sum_exp(node: Node) -> bool:
    return node.primitive is prim.ADD and node.args[0].primitive is prim.FROZEN


def log_add_exp(*terms: Node) -> Node:
    peak = frozen(apply(ps.maximum, *terms))
    return add(peak, log(add(*(exp(subtract(term, peak)) for term in terms))))


def stable_log(x: Node) -> Node:
    """The logarithm, through a log-sum-exp where `x` is a sum of exponentials written out by hand."""
    if x.primitive is prim.RESHAPE:
        return reshape(stable_log(x.args[0]), x.shape)
    if x.primitive is prim.SUM and _is_exponential(x.args[0]):
        return log_sum_exp(stable_log(x.args[0]), x.data)
    if x.primitive is prim.ADD and _is_exponential(x):
        return log_add_exp(*map(stable_log, x.args))
    return log(x)


def _is_exponential(x: Node) -> bool:
    if x.primitive is prim.MUL:
        return any(arg.primitive is prim.EXP for arg in x.args) and all(bounds(arg)[0] >= 0 for arg in x.args)
    return all(map(_is_exponential, x.args)) if x.primitive is prim.ADD else x.primitive is prim.EXP


def matmul(left: Node, right: Node) -> Node:
    """`np.matmul` of arguments with at least two axes."""
    ndim = max(left.ndim, right.ndim)
    left, right = pad(cast(left, float), ndim), pad(cast(right, float), ndim)
    if left.shape[-1] != right.shape[-2]:
        raise ValueError(f"a matrix product joins axes of lengths {right.shape[-2]} and {left.shape[-1]}")
    if left.shape[-1] == 1:
        return multiply(left, right)
    shape = (*np.broadcast_shapes(left.shape[:-2], right.shape[:-2]), left.shape[-2], right.shape[-1])
    if left.uniform == 0 or right.uniform == 0 or left.size * right.size == 0:
        return full(shape, 0.0)
    if left.size == left.shape[-1] and right.size == math.prod(right.shape[-2:]) and _is_mostly_zero(right):
        return sparse_map(sparse.csr_array(right.value.reshape(right.shape[-2:]).T), left, shape)
    if not right.is_constant and (parts := _scaled_constant(left, -2)):
        return matmul(parts[0], multiply(swap_last(parts[1]), right))
    if not left.is_constant and (parts := _scaled_constant(right, -1)):
        return matmul(multiply(left, swap_last(parts[1])), parts[0])
    return operation(prim.MATMUL, (left, right), shape)


def _scaled_constant(x: Node, axis: int) -> tuple[Node, Node] | None:
    """The factors, if x is a constant times something that does not vary along the axis, as a weighted basis is.

    Those weights go to the product's other factor, so that the matrix stays the same for a whole batch.
    """
    if x.primitive is prim.TRANSPOSE and x.ndim == 2 and (parts := _scaled_constant(x.args[0], -3 - axis)):
        return swap_last(parts[0]), swap_last(parts[1])
    if x.primitive is not prim.MUL or x.shape[axis] == 1:
        return None
    data, weights = sorted(x.args, key=lambda arg: not arg.is_constant)
    return (data, weights) if data.is_constant and data.shape == x.shape and weights.shape[axis] == 1 else None


def _is_mostly_zero(matrix: Node) -> bool:
    """Whether this is a large constant with few entries in each row, such as dummy variables or an adjacency."""
    if not matrix.is_constant or matrix.shape[-2] < _WIDE:
        return False
    parts = (matrix.value[..., :1], matrix.value[..., :_FIRST_ROWS], matrix.value)
    return all(np.count_nonzero(part, axis=-2).max() < _DENSEST * matrix.shape[-2] for part in parts)


def matmul_adjoint(node: Node, slot: int, adjoint: Node) -> Node:
    left, right = node.args
    product = matmul(adjoint, swap_last(right)) if slot == 0 else matmul(swap_last(left), adjoint)
    return sum_to(product, node.args[slot].shape)


def cumulative_sum(x: Node, axis: int, backwards: bool = False) -> Node:
    return operation(prim.CUMSUM, (x,), x.shape, x.dtype, (axis, backwards), (axis, backwards))
