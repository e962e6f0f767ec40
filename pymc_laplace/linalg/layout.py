"""From a fixed list of entries to a precision matrix, and from its inverse back to those entries.

The entries describe M, and the matrix is M + Mᵀ. They may refer to extra coordinates, numbered from `size` on.
Each of those is a long sum of the real ones (a row of `sums`), and would otherwise make the matrix dense.
"""

import numpy as np

from pymc_laplace.linalg.base import Factor, Precision
from pymc_laplace.linalg.dense import DensePrecision, dense_work
from pymc_laplace.linalg.sparse import Pattern, SparsePrecision
from pymc_laplace.support.arrays import Array

ALWAYS_DENSE = 150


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
        self._count = int(np.searchsorted(cols, size))
        self._pattern = Pattern(size, rows[: self._count], cols[: self._count], may_estimate and not extra)
        self._border = cols[self._count :] - size, rows[self._count :]

    @property
    def cost(self) -> float:
        """Of one factorisation, in about nanoseconds."""
        return self._pattern.analysis.cost

    def assemble(self, values: Array, sums: Array) -> Precision:
        data = np.bincount(self._slots, values, len(self._multiplicity)) * self._multiplicity
        data, border_data = data[: self._count], data[self._count :]
        if not len(sums):
            return SparsePrecision(self._pattern, data, sums, np.zeros((0, 0)))
        border = np.zeros((len(sums), self.size + len(sums)))
        border[self._border] = border_data
        corner = border[:, self.size :] + np.tril(border[:, self.size :], -1).T
        # A sum may be all that makes H definite, as in an ICAR field. So pin one of its terms, then unpin it.
        pinned = np.unique(np.abs(sums).argmax(axis=1))
        pins = np.zeros((len(pinned), self.size))
        pins[np.arange(len(pinned)), pinned] = 1
        strength = np.abs(data[self._pattern.diagonal[pinned]])
        data[self._pattern.diagonal[pinned]] += strength
        core = np.diag(np.concatenate([np.zeros(2 * len(sums)), -strength]))
        core[: 2 * len(sums), : 2 * len(sums)] = np.block(
            [[corner, np.eye(len(sums))], [np.eye(len(sums)), 0 * corner]]
        )
        return SparsePrecision(self._pattern, data, np.vstack([sums, border[:, : self.size], pins]), core)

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
