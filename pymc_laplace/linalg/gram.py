"""Aᵀ diag(w) B for blocks of Jacobians.

A block says that element `i` of an array depends on the parameters `cols[:, i]` with slopes `values[:, i]`.
Both broadcast: a design matrix has one set of columns for all rows, a group effect one slope for all.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from pymc_laplace.support.arrays import Array, Shape, blocks, distinct
from pymc_laplace.support.memory import require_dense_block
from pymc_laplace.support.waiting import interruptibly

_CHUNK_ELEMENTS, _FEW_SLICES = 2**17, 32
BLAS_GAIN = 20
"""The BLAS makes about this many multiplications in the time of one elementwise operation."""


class Gram:
    """The products' entries, at the fixed places `rows` and `cols`."""

    def __init__(self, left: Array, right: Array, shape: Shape) -> None:
        varying = np.broadcast_shapes(left.shape[1:], right.shape[1:])
        if shape and math.prod(shape[:-1]) <= _FEW_SLICES:  # merging these with the rows would copy a design matrix
            varying = (*shape[:-1], varying[-1])
        kept = [axis for axis, length in enumerate(varying) if length > 1]
        self._order = (0, *(axis + 1 for axis in kept), *(axis + 1 for axis in range(len(shape)) if axis not in kept))
        self._shape, self._positions, self._widths = shape, math.prod(varying), (len(left), len(right))
        self.is_scatter = self._positions == math.prod(shape) and max(left[0].size, right[0].size) > 1
        left, right = (
            cols.reshape(-1, 1) if cols.size == len(cols) else self._spread(cols, varying) for cols in (left, right)
        )
        if self.is_scatter:
            self._group, first = _group_positions([*left, *right])
            left, right = (cols if cols.shape[1] == 1 else cols[:, first] for cols in (left, right))
            self._groups = len(first)
        count = self._groups if self.is_scatter else self._positions
        require_dense_block(count * math.prod(self._widths), max(self._widths))
        rows, cols, _ = np.broadcast_arrays(left.T[:, :, None], right.T[:, None, :], np.empty((count, 1, 1), bool))
        self.rows, self.cols = rows.ravel(), cols.ravel()
        self._summer: sparse.csc_array | None = None

    @staticmethod
    def _spread(array: Array, shape: Shape) -> Array:
        return (array if array.shape[1:] == shape else np.broadcast_to(array, (len(array), *shape))).reshape(
            len(array), -1
        )

    def arranged(self, array: Any, width: int, broadcast_to: Callable[..., Any] = np.broadcast_to) -> Any:
        """As (positions that differ in their columns, width, positions that are summed over), in any array library."""
        whole = broadcast_to(array, (width, *self._shape)).transpose(self._order)
        return whole.reshape((width, self._positions, math.prod(self._shape) // max(self._positions, 1))).swapaxes(0, 1)

    def __call__(self, left: Array, right: Array, weights: Array) -> Array:
        if self.is_scatter:
            return self._scatter(left, right, weights).ravel()
        is_square = left is right
        left, right, weights = (self.arranged(array, len(array)) for array in (left, right, weights[None]))
        if is_square and left.shape[1] > 8 and (weights.min() >= 0 or weights.max() <= 0):
            return _signed_square(left, weights).ravel()
        if left.shape[1] <= right.shape[1]:
            return _contract(left, right, weights).ravel()
        return _contract(right, left, weights).mT.ravel()

    def _scatter(self, left: Array, right: Array, weights: Array) -> Array:
        if len(left) < len(right):
            return self._scatter(right, left, weights).mT
        if len(left) == 1:
            products = self._spread(left * right * weights, self._shape)[0]
            return np.bincount(self._group, products, self._groups)[:, None, None]
        if self._summer is None:
            structure = (np.ones(self._positions), self._group, np.arange(self._positions + 1))
            self._summer = sparse.csc_array(structure, (self._groups, self._positions))
        wide, columns = np.ascontiguousarray(self._spread(left, self._shape).T), []
        for weighted in self._spread(right * weights, self._shape):
            self._summer.data = np.ascontiguousarray(weighted)
            columns.append(self._summer @ wide)
        return np.stack(columns, axis=-1)

    def covariance(self, entries: Array, values: Array, with_left: bool) -> Array:
        """For flat blocks: the covariance of one block's parameters with the other's weighted sum, row by row.

        `entries` holds the parameters' covariances at `rows` and `cols`, and `values` the other block's slopes.
        """
        tables = entries.reshape(-1, *self._widths)
        tables = tables if with_left else tables.mT
        if not self.is_scatter:
            return _product(tables[0], values)
        if tables.shape[2] == 1:
            return tables[:, :, 0].T.take(self._group, axis=1) * values
        return np.einsum("nab,bn->an", tables.take(self._group, axis=0), self._spread(values, self._shape))


def _group_positions(columns: list[Array]) -> tuple[Array, Array]:
    """A label for each position, equal where all columns agree, and one position for each label."""
    varying = [column for column in columns if len(column) > 1]
    labels = np.zeros(len(varying[0]), int)
    for column in varying:
        labels, first = distinct(labels * (column.max() + 1) + column)
    return labels, first


def _product(left: Array, right: Array) -> Array:
    return interruptibly(left.size * right.shape[-1] / BLAS_GAIN, lambda: left @ right)


def _chunks(array: Array) -> list[slice]:
    return list(blocks(array.shape[2], max(2_048, _CHUNK_ELEMENTS // (array.shape[0] * array.shape[1]))))


def _contract(narrow: Array, wide: Array, weights: Array) -> Array:
    parts = (
        _product(np.multiply(narrow[..., part], weights[..., part], order="C"), wide[..., part].mT)
        for part in _chunks(narrow)
    )
    return sum(parts, np.zeros(()))


def _signed_square(values: Array, weights: Array) -> Array:
    """With weights of one sign, BLAS computes only half of the product."""
    roots, product = np.sqrt(np.abs(weights)), np.zeros((len(values), values.shape[1], values.shape[1]))
    for part in _chunks(values):
        for position, scaled in enumerate(values[..., part] * roots[..., part]):
            product[position] += _product(scaled, scaled.T)
    return product if weights.min() >= 0 else -product
