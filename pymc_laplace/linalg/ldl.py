"""General sparse precision, factorised by QDLDL."""

import threading
from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import qdldl
from scipy import sparse

from pymc_laplace.linalg.base import SINGULAR, Factor
from pymc_laplace.linalg.dense import dense_work
from pymc_laplace.support.arrays import Array, blocks
from pymc_laplace.support.waiting import LONG, interruptibly

_BLOCK = 32
_SUBSTITUTE_TYPES = "void(uint64[::1], uint64[::1], float64[::1], float64[:, ::1], boolean)"
_INVERSE_TYPES = "void(uint64[::1], uint64[::1], float64[::1], float64[::1], float64[::1])"
"""Numba would test each signed index for a negative value."""


class LdlAnalysis:
    """The ordering and elimination tree of an upper-triangular pattern, reused for every factorisation."""

    def __init__(self, size: int, rows: Array, cols: Array) -> None:
        self._diagonal = np.flatnonzero(rows == cols)
        dominant = np.where(rows == cols, 2.0 * size, -1.0)
        self._matrix = sparse.csc_matrix((dominant, (rows, cols)), (size, size))
        self._solver = interruptibly(dense_work(size), lambda: qdldl.Solver(self._matrix, upper=True))
        self._lock = threading.Lock()  # an interrupted call may still be running
        self.cost = float((np.diff(self._solver.factors()[0].indptr).astype(float) ** 2).sum())

    def _factors(self, data: Array) -> tuple[sparse.csc_matrix, Array, Array]:
        with self._lock:
            self._matrix.data = data
            self._solver.update(self._matrix, upper=True)
            return self._solver.factors()

    def factor(self, data: Array) -> LdlFactor | None:
        lower, pivots, order = interruptibly(self.cost, lambda: self._factors(data))
        # QDLDL accepts indefinite matrices.
        is_definite = (pivots > SINGULAR * np.abs(data[self._diagonal][order])).all()
        return LdlFactor(lower, pivots, order) if is_definite else None


class LdlFactor(Factor):
    """H, permuted by `order`, is (I + L) D (I + L)ᵀ."""

    def __init__(self, lower: sparse.csc_matrix, pivots: Array, order: Array) -> None:
        self._lower = (lower.indptr.astype(np.uint64), lower.indices.astype(np.uint64), lower.data)
        self._pivots, self._order, self._position = pivots, order, np.argsort(order)
        self.size, self.log_det = len(pivots), float(np.log(pivots).sum())

    def root(self, noise: Array) -> Array:
        return self._substitute(noise / np.sqrt(self._pivots), backwards=True).take(self._position, axis=1)

    def unroot(self, deviations: Array) -> Array:
        starts, rows, values = self._lower
        permuted = deviations.take(self._order, axis=1)
        return (permuted + permuted @ sparse.csc_array((values, rows, starts), (self.size,) * 2)) * np.sqrt(
            self._pivots
        )

    def whiten(self, gradients: Array) -> Array:
        return self._substitute(gradients.take(self._order, axis=1), backwards=False) / np.sqrt(self._pivots)

    def _substitute(self, rows: Array, backwards: bool) -> Array:
        for block in blocks(len(rows), _BLOCK):
            columns = np.ascontiguousarray(rows[block].T)
            _compiled(_substitute, _SUBSTITUTE_TYPES)(*self._lower, columns, backwards)
            rows[block] = columns.T
        return rows

    @cached_property
    def _inverse(self) -> sparse.csc_array:
        starts, rows, values = self._lower
        below, diagonal = np.zeros_like(values), 1 / self._pivots
        recursion, work = _compiled(_selected_inverse, _INVERSE_TYPES), 2 * (np.diff(starts) ** 2).sum()
        interruptibly(work, lambda: recursion(starts, rows, values, below, diagonal))
        return sparse.csc_array((below, rows, starts), (self.size, self.size)) + sparse.diags_array(diagonal)

    def entries(self, rows: Array, cols: Array) -> Array:
        rows, cols = self._position[rows], self._position[cols]
        return self._inverse[np.maximum(rows, cols), np.minimum(rows, cols)]


@cache
def _compiled(function: Callable[..., None], signature: str) -> Any:
    """Given a signature, Numba compiles at once, so that any trouble with its cache shows here."""
    import numba  # slow to import, and needed only here

    compiler = partial(numba.njit, signature, nogil=True, fastmath={"reassoc", "contract"})
    try:
        return interruptibly(LONG, lambda: compiler(cache=True)(function))
    except RuntimeError, OSError:  # there is no writable folder for the cache, or its disk is full
        return interruptibly(LONG, lambda: compiler()(function))


def _substitute(starts: Array, rows: Array, values: Array, columns: Array, backwards: bool) -> None:
    """Solve with I + L, or with its transpose, in place. QDLDL itself only solves with the whole product.

    Row j is worked on in an array of its own, which lets the compiler use vectors.
    """
    size, own = len(columns), np.empty(columns.shape[1])
    for step in range(size):
        j = size - 1 - step if backwards else step
        for k in range(len(own)):
            own[k] = columns[j, k]
        for entry in range(starts[j], starts[j + 1]):
            row, value = rows[entry], values[entry]
            if backwards:
                for k in range(len(own)):
                    own[k] -= value * columns[row, k]
            else:
                for k in range(len(own)):
                    columns[row, k] -= value * own[k]
        for k in range(len(own)):
            columns[j, k] = own[k]


def _selected_inverse(starts: Array, rows: Array, values: Array, below: Array, diagonal: Array) -> None:
    """Takahashi's recursion for the inverse on the pattern of L. `diagonal` starts as 1 / D."""
    one = np.uint64(1)
    for j in range(len(diagonal) - 1, -1, -1):
        end = starts[j + 1]
        for first in range(starts[j], end):
            k, value, following = rows[first], values[first], first + one
            entry, total = starts[k], value * diagonal[k]
            if starts[k + one] - entry == end - following:  # the columns have the same rows from here on
                for offset in range(end - following):
                    total += values[following + offset] * below[entry + offset]
                    below[following + offset] -= value * below[entry + offset]
            else:
                for second in range(following, end):
                    while rows[entry] != rows[second]:
                        entry += one
                    total += values[second] * below[entry]
                    below[second] -= value * below[entry]
            below[first] -= total
            diagonal[j] -= value * below[first]
