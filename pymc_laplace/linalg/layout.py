"""From a fixed list of entries to a precision matrix, and from its inverse back to those entries.

The entries describe M, and the matrix is M + Mᵀ. They may refer to extra coordinates, numbered from `size` on.
Each of those is a long sum of the real ones (a row of `sums`), and would otherwise make the matrix dense.
"""

import numpy as np
from scipy.linalg import block_diag

from pymc_laplace.linalg.base import Factor, Precision
from pymc_laplace.linalg.dense import DensePrecision, dense_work
from pymc_laplace.linalg.sparse import Pattern, SparsePrecision
from pymc_laplace.support.arrays import Array

ALWAYS_DENSE = 150
_UPDATE_COST = 1
"""Of the orthogonal basis for the term of low rank: for each coordinate, and each pair of sums."""


class DenseLayout:
    def __init__(self, size: int, extra: int, rows: Array, cols: Array) -> None:
        self.size, self._width, self._slots = size, size + extra, rows * (size + extra) + cols
        self.cost = dense_work(size)

    def assemble(self, values: Array, sums: Array) -> Precision:
        half = np.bincount(self._slots, values, self._width**2).reshape(self._width, -1)
        if len(sums):
            half = half[: self.size] + sums.T @ half[self.size :]
            half = half[:, : self.size] + half[:, self.size :] @ sums
        return DensePrecision(half + half.T)

    def covariances(self, factor: Factor, sums: Array) -> Array:
        index = np.arange(self.size)
        covariance = factor.entries(index[:, None], index)
        if len(sums):
            covariance = np.vstack([covariance, sums @ covariance])
            covariance = np.hstack([covariance, covariance @ sums.T])
        return covariance.take(self._slots)


class SparseLayout:
    def __init__(self, size: int, extra: int, rows: Array, cols: Array, may_estimate: bool = False) -> None:
        width = size + extra
        keys = np.concatenate([np.maximum(rows, cols) * width + np.minimum(rows, cols), np.arange(size) * (width + 1)])
        keys, slots = np.unique(keys, return_inverse=True)
        cols, rows = np.divmod(keys, width)
        self.size, self._slots, self._multiplicity = size, slots[:-size], 1.0 + (rows == cols)
        self._extra, self._count = extra, int(np.searchsorted(cols, size))
        self._pattern = Pattern(size, rows[: self._count], cols[: self._count], may_estimate and not extra)
        self._border = cols[self._count :] - size, rows[self._count :]
        self._bordered = np.unique(self._border[1][self._border[1] < size])
        self._is_linked = np.bincount(np.append(self._pattern.rows, self._pattern.cols)) > 2

    @property
    def cost(self) -> float:
        """Of one factorisation, in about nanoseconds."""
        return self._pattern.analysis.cost + _UPDATE_COST * self.size * self._extra**2

    def assemble(self, values: Array, sums: Array) -> Precision:
        data = np.bincount(self._slots, values, len(self._multiplicity)) * self._multiplicity
        data, border_data = data[: self._count], data[self._count :]
        if not len(sums):
            return SparsePrecision(self._pattern, data, sums, np.zeros((0, 0)))
        border = np.zeros((len(sums), self.size + len(sums)))
        border[self._border] = border_data
        corner = border[:, self.size :] + np.tril(border[:, self.size :], -1).T
        pinned, strength = self._pins(data[self._pattern.diagonal], sums, corner)
        data[self._pattern.diagonal[pinned]] += strength
        if len(self._bordered) > len(sums):
            links, others = np.eye(len(sums)), border[:, : self.size]
        else:
            links, others = border[:, self._bordered], self._units(self._bordered)
        core = block_diag(np.block([[corner, links], [links.T, np.zeros((len(others),) * 2)]]), np.diag(-strength))
        return SparsePrecision(self._pattern, data, np.vstack([sums, others, self._units(pinned)]), core)

    def _units(self, coordinates: Array) -> Array:
        return (coordinates[:, None] == np.arange(self.size)).astype(float)

    def _pins(self, diagonal: Array, sums: Array, corner: Array) -> tuple[Array, Array]:
        """The sums may be all that makes H definite. So some coordinates are stiffened, which the low rank undoes.

        They are those without a positive curvature of their own, and a term of each sum over a field such as ICAR.
        """
        weak, largest = np.flatnonzero(diagonal <= 0)[: len(sums)], np.abs(sums).argmax(axis=1)
        pinned = np.union1d(weak, largest[self._is_linked[largest]])
        through_sums = np.abs(corner.diagonal()) @ sums[:, pinned] ** 2
        return pinned, np.abs(diagonal[pinned]) + through_sums * (diagonal[pinned] <= 0)

    def covariances(self, factor: Factor, sums: Array) -> Array:
        inner = factor.entries(self._pattern.rows, self._pattern.cols)
        if not len(sums):
            return inner[self._slots]
        border = factor.solve(sums)
        return np.concatenate([inner, np.hstack([border, border @ sums.T])[self._border]])[self._slots]


type Layout = DenseLayout | SparseLayout


def choose_layout(size: int, extra: int, rows: Array, cols: Array, may_estimate: bool = False) -> Layout:
    is_dense = size <= ALWAYS_DENSE or (len(rows) > 0.3 * size**2 and _fill(size + extra, rows, cols) > 0.3)
    return DenseLayout(size, extra, rows, cols) if is_dense else SparseLayout(size, extra, rows, cols, may_estimate)


def _fill(width: int, rows: Array, cols: Array) -> float:
    filled = np.zeros((width, width), bool)
    filled[rows, cols] = True
    return float((filled | filled.T).mean())
