"""The primitives in NumPy, on arrays with a batch axis.

A function that takes a node returns that node's kernel. The kernel must not hold the node, which holds the kernel.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import cache, partial, reduce
from operator import methodcaller
from typing import TYPE_CHECKING, Any

import numpy as np

from pymc_laplace.support.arrays import Array, Shape

if TYPE_CHECKING:
    from pymc_laplace.tape.node import Node

type Kernel = Callable[..., Any]

_WORTH_PRODUCTS, _MOST_HALVES = 500, 16
"""A power takes as long as about 30 products, and their calls as long as a few hundred elements."""
_WORTH_RUNS, _SHORTEST_RUN = 200, 100
"""Copying a stretch beats indexing it once it has about so many elements."""
_FEW_MEMBERS, _LONG_PRODUCT = 6, 3_000
"""SciPy multiplies so few long vectors sooner one by one than together."""
_SHORT_PRODUCT = 2_000
"""A sparse product of fewer terms takes less time in NumPy than SciPy needs to dispatch it."""


def log1mexp(x: Array) -> Array:
    return np.where(x < -np.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


def power(base: Array, exponent: Array) -> Array:
    """A small multiple of ½, as in a Matérn spectrum, takes a few products, which are five times as fast."""
    halves = 2 * exponent.item() if exponent.size == 1 and base.size >= _WORTH_PRODUCTS else 0.0
    if not (0 < abs(halves) <= _MOST_HALVES and halves.is_integer()):
        return np.power(base, exponent)
    whole, is_odd = divmod(int(abs(halves)), 2)
    base = np.reciprocal(base) if halves < 0 else base
    return reduce(np.multiply, [base] * whole, np.sqrt(base) if is_odd else np.ones((), base.dtype))


def switch(condition: Array, chosen: Array, otherwise: Array) -> Array:
    """`np.where`, skipped for the usual guard that changes nothing."""
    if condition.size and chosen.size and otherwise.size:
        shape = tuple(map(max, condition.shape, chosen.shape, otherwise.shape))
        if chosen.shape == shape and condition.all():
            return chosen
        if otherwise.shape == shape and not condition.any():
            return otherwise
    return np.where(condition, chosen, otherwise)


def absorbing_multiply(left: Array, right: Array) -> Array:
    """A product in which zero wins over NaN and infinity, as a branch that was not taken requires."""
    product = left * right
    invalid = np.isnan(product)
    if invalid.any():
        product[invalid & ((left == 0) | (right == 0))] = 0
    return product


def cast(node: Node) -> Kernel:
    return methodcaller("astype", node.dtype)


def frozen(array: Array) -> Array:
    return np.where(np.isfinite(array), array, 0.0)


def reshape(node: Node) -> Kernel:
    shape = node.shape
    return lambda array: array.reshape(len(array), *shape)


def transpose(node: Node) -> Kernel:
    axes = (0, *(axis + 1 for axis in node.data))
    arrange = np.asarray if node.args[0].is_constant else np.ascontiguousarray  # views are slow, but data are large
    return lambda array: arrange(array.transpose(axes))


def broadcast(node: Node) -> Kernel:
    shape = node.shape
    return lambda array: np.broadcast_to(array, (len(array), *shape))


def gather(node: Node) -> Kernel:
    index, shape = as_slice(node.data.ravel()), node.shape
    if len(node.args) > 1 and node.size >= _WORTH_RUNS and (runs := _runs(node)):
        return partial(_copy_runs, runs, shape)

    size, places = sum(arg.size for arg in node.args), node.data

    def kernel(*arrays: Array) -> Array:
        flat = side_by_side(arrays) if len(arrays) > 1 else arrays[0].reshape(len(arrays[0]), size)
        return flat[:, index].reshape(len(flat), *shape) if isinstance(index, slice) else flat.take(places, 1)

    return kernel


def _runs(node: Node) -> list[tuple[int, slice, slice]]:
    """If a gather takes a few long stretches of its sources, or of one element: each one's source, and both places."""
    starts = np.cumsum([0, *(arg.size for arg in node.args)])
    index = node.data.ravel()
    owners = np.searchsorted(starts, index, side="right") - 1
    is_scalar = np.diff(starts)[owners[1:]] == 1
    breaks = np.flatnonzero((np.diff(owners) != 0) | ((np.diff(index) != 1) & ~is_scalar)) + 1
    if (len(breaks) + 1) * _SHORTEST_RUN > len(index):
        return []
    return [
        (owners[a], slice(index[a] - starts[owners[a]], index[b - 1] + 1 - starts[owners[a]]), slice(a, b))
        for a, b in itertools.pairwise([0, *breaks, len(index)])
    ]


def _copy_runs(runs: list[tuple[int, slice, slice]], shape: Shape, *arrays: Array) -> Array:
    flat = [array.reshape(len(array), -1 if array.size else 0) for array in arrays]
    result = np.empty((max(map(len, arrays)), runs[-1][2].stop), np.result_type(*arrays))
    for source, taken, place in runs:
        result[:, place] = flat[source][:, taken]
    return result.reshape(len(result), *shape)


def as_slice(index: Array) -> Array | slice:
    if len(index) and index[-1] - index[0] == len(index) - 1 and (np.diff(index) == 1).all():
        return slice(index[0], index[-1] + 1)
    return index


def side_by_side(arrays: Sequence[Array]) -> Array:
    """Batched arrays, flattened and joined."""
    if not arrays:
        return np.zeros((1, 0))
    batch = max(map(len, arrays))
    flat = [
        (x if len(x) == batch else x.repeat(batch, 0)).reshape(batch, -1 if x.size else math.prod(x.shape[1:]))
        for x in arrays
    ]
    return np.concatenate(flat, axis=1) if len(flat) > 1 else flat[0]


def sparse_map(node: Node) -> Kernel:
    matrix, shape, size, count = node.data, node.shape, node.size, node.data.nnz

    @cache
    def targets(batch: int) -> Array:
        return np.arange(batch * size).repeat(np.tile(np.diff(matrix.indptr), batch))

    def kernel(array: Array) -> Array:
        flat = array.reshape(len(array), -1)
        if 0 < len(flat) * count < _SHORT_PRODUCT:
            products = flat.take(matrix.indices, 1) * matrix.data
            return np.bincount(targets(len(flat)), products.ravel(), len(flat) * size).reshape(len(flat), *shape)
        if len(flat) <= _FEW_MEMBERS and count > _LONG_PRODUCT:
            return np.array([matrix @ member for member in flat]).reshape(len(flat), *shape)
        return np.ascontiguousarray((matrix @ flat.T).T).reshape(len(flat), *shape)

    return kernel


def reduction(function: np.ufunc) -> Callable[[Node], Kernel]:
    return lambda node: partial(function.reduce, axis=tuple(axis + 1 for axis in node.data), keepdims=True)


def cumulative_sum(node: Node) -> Kernel:
    axis, backwards = node.data
    flip = (slice(None),) * (axis + 1) + (slice(None, None, -1 if backwards else 1),)
    return lambda array: array[flip].cumsum(axis + 1)[flip]


def matmul(left: Array, right: Array) -> Array:
    """One BLAS call wherever either side is a single matrix."""
    if right.size == right.shape[-2] * right.shape[-1]:
        product = left.reshape(-1, left.shape[-1]) @ right.reshape(right.shape[-2:])
        return product.reshape(*left.shape[:-1], right.shape[-1])
    if left.size == left.shape[-2] * left.shape[-1] and right.shape[-1] == 1:
        return matmul(right.mT, left.mT).mT
    if len(left) == 1 and right.size == len(right) * left.shape[-1]:  # a stack of data times each member's vector
        product = right.reshape(len(right), -1) @ left.reshape(-1, left.shape[-1]).T
        return product.reshape(len(right), *left.shape[1:-1], 1)
    return left @ right


def positions(node: Node) -> Kernel:
    index, width = node.data, node.shape[0]
    return lambda array: array.reshape(len(array), width, -1).take(index, axis=2)


def stack(node: Node) -> Kernel:
    shape = node.shape[1:]

    def kernel(*arrays: Array) -> Array:
        rows = np.concatenate([np.broadcast_to(array[0], (array.shape[1], *shape)) for array in arrays])
        return np.asfortranarray(rows)[None]

    return kernel


def gram(node: Node) -> Kernel:
    products, share = node.data

    def kernel(left: Array, right: Array, weights: Array) -> Array:
        first = left[0]
        return share * products(first, first if left is right else right[0], weights[0, ...])[None]

    return kernel
