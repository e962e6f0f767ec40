"""A large, well-conditioned matrix A with a unit diagonal, known through its products with vectors.

Lanczos's iteration brackets its spectrum, and finds the few eigenvalues that lie far below the rest. On the bracket,
any smooth function of A is a short Chebyshev series. The trace of ln A is exact for that series' first three terms,
and random signs estimate the remainder (Han, Malioutov and Shin 2015, arXiv 1503.06394). The signs are always the same,
so the estimate is a smooth function of A.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.polynomial import Chebyshev

from pymc_laplace.support.arrays import Array, blocks

type Product = Callable[[Array], Array]
"""A times each column."""

TOLERANCE = 1e-4
"""The relative error of a root. Over 10,000 coordinates, it changes a log density by about 0.01."""
_STEPS, _MOST_APART = 24, 8
"""They bracket a spectrum to about 1% of its width, and resolve a few eigenvalues that stand apart."""
_RESOLVED, _GAP, _PADDING = 1e-4, 0.75, 0.03
"""A Ritz residual over its value's root; the ratio of eigenvalues that sets one apart; and the bracket's margin."""
_SINGULAR = 1e-8
"""About the error of a resolved Ritz value."""
_MOST_DEGREE = 80
"""At this degree the condition number is about 300, and the estimate of the trace grows noisy."""
_COLUMNS = 32
"""The vectors that are multiplied at once."""
_MOST_MISSED = 0.05
"""An eigenvalue outside the bracket leaves a residual near 1 in a solve, where the series leaves about 0.01."""


@lru_cache(maxsize=4)
def signs(count: int, size: int) -> Array:
    return np.random.default_rng(0).choice([-1.0, 1.0], (count, size))


@dataclass(frozen=True)
class Spectrum:
    """All of A's eigenvalues lie between `low` and `high`, except the `values` of the rows of `vectors`."""

    product: Product
    low: float
    high: float
    values: Array
    vectors: Array

    @classmethod
    def of(cls, product: Product, size: int) -> Spectrum | None:
        """None unless A is positive definite and a short series will do."""
        values, vectors, residuals = _ritz_pairs(product, size)
        resolved = np.logical_and.accumulate(residuals[:-1] < _RESOLVED * np.sqrt(np.abs(values[:-1])))
        is_last = resolved & (values[:-1] < _GAP * values[1:])
        apart = int(np.flatnonzero(is_last[:_MOST_APART]).max(initial=-1)) + 1
        for count in dict.fromkeys([apart, 0]) if values[0] > _SINGULAR else ():
            low, high = values[count] * (1 - _PADDING), values[-1] * (1 + _PADDING)
            found = cls(product, low, high, values[:count], vectors[:count])
            if found.degree(TOLERANCE) <= _MOST_DEGREE and found._is_complete():
                return found
        return None

    def _is_complete(self) -> bool:
        """Lanczos's iteration finds only one vector for a repeated eigenvalue."""
        rows = signs(1, self.vectors.shape[1])
        return bool(np.linalg.norm(self.product(self.power(rows, -1, TOLERANCE / 10).T) - rows.T) < _MOST_MISSED)

    def degree(self, tolerance: float) -> int:
        root = np.sqrt(self.high / self.low)
        return max(2, int(np.ceil(np.log(tolerance) / np.log((root - 1) / (root + 1)))) - 1)

    def _series(self, function: Callable[[Array], Array], tolerance: float) -> Chebyshev:
        return Chebyshev.interpolate(function, self.degree(tolerance), (self.low, self.high))

    def power(self, rows: Array, exponent: float, tolerance: float = TOLERANCE) -> Array:
        """That power of A times each row."""
        apart = (rows @ self.vectors.T * self.values**exponent) @ self.vectors
        return apart + self.bulk(self._times(self._series(lambda x: x**exponent, tolerance), self.bulk(rows)))

    def bulk(self, rows: Array) -> Array:
        """Without their parts along the `vectors`."""
        return rows - (rows @ self.vectors.T) @ self.vectors

    def _times(self, series: Chebyshev, rows: Array) -> Array:
        result = np.empty_like(rows)
        for block in blocks(len(rows), _COLUMNS):
            terms = self._terms(np.ascontiguousarray(rows[block].T), series)
            total = series.coef[0] * next(terms)
            for coefficient, term in zip(series.coef[1:], terms, strict=False):
                total += coefficient * term
            result[block] = total.T
        return result

    def _terms(self, columns: Array, series: Chebyshev) -> Iterator[Array]:
        """Chebyshev's polynomials of A, times the columns."""
        shift, scale = series.mapparms()
        yield (last := columns)
        current = scale * self.product(columns) + shift * columns
        while True:
            yield current
            following = self.product(current)
            following *= 2 * scale
            following += 2 * shift * current
            following -= last
            last, current = current, following

    def log_det(self, trace_of_square: float, count: int) -> tuple[float, float]:
        """ln det A from so many probes, and its standard error."""
        size, series = self.vectors.shape[1], self._series(np.log, TOLERANCE)
        head, probes = series.truncate(3), self.bulk(signs(count, size))
        samples = (probes * self._times(series - head, probes)).sum(axis=1)
        exact = np.pad(head.convert(kind=np.polynomial.Polynomial).coef, (0, 2))[:3] @ [size, size, trace_of_square]
        apart = (np.log(self.values) - head(self.values)).sum()
        return float(exact + apart + samples.mean()), float(samples.std(ddof=1) / np.sqrt(count))


def _ritz_pairs(product: Product, size: int) -> tuple[Array, Array, Array]:
    """Their values in increasing order, their vectors as rows, and their residuals."""
    basis, projected = np.zeros((_STEPS + 1, size)), np.zeros((_STEPS, _STEPS))
    start = np.random.default_rng(0).standard_normal(size)
    basis[0] = start / np.linalg.norm(start)
    for step in range(_STEPS):
        image, known = product(basis[step, :, None])[:, 0], basis[: step + 1]
        projected[step, : step + 1] = known @ image
        image -= projected[step, : step + 1] @ known
        image -= (known @ image) @ known  # what rounding left of them
        if (length := np.linalg.norm(image)) < _SINGULAR:
            break
        basis[step + 1] = image / length
    values, rotation = np.linalg.eigh(projected[: step + 1, : step + 1])
    return values, rotation.T @ known, length * np.abs(rotation[-1])
