"""Increasing maps of standard normal scores, as rational quadratic splines (Gregory and Delbourgo 1982).

They are smooth and increasing for any knots, and have an inverse in closed form. Beyond the knots they are linear.
"""

from typing import Any

import numpy as np
import pytensor.tensor as pt

from pymc_laplace.support.arrays import Array


class Splines:
    """Column j maps each of the evenly spaced `scores` to `values[j]`, with the slopes `slopes[j]`."""

    def __init__(self, scores: Array, values: Array, slopes: Array) -> None:
        self._scores, self._step, self._values = scores.tolist(), float(scores[1] - scores[0]), values
        self._offsets = (len(scores) - 1) * np.arange(len(values))
        table = np.stack([values[:, :-1], np.diff(values) / self._step, slopes[:, :-1], slopes[:, 1:]]).reshape(4, -1)
        self._tables = {np.dtype(dtype): table.astype(dtype) for dtype in (np.float32, np.float64)}

    def _pieces(self, knot: Array, dtype: np.dtype) -> Array:
        """The value at each knot, the mean slope up to the next one, and the slopes at both."""
        return self._tables[dtype].take(self._offsets + knot, axis=1, mode="clip")

    def __call__(self, scores: Array) -> tuple[Array, Array, Array]:
        """The values, their slopes, and the slopes of the log slopes, in the precision of the scores."""
        inside = np.fmin(np.fmax(scores, self._scores[0]), self._scores[-1])
        position = (inside - self._scores[0]) / self._step
        knot = np.minimum(np.floor(position), len(self._scores) - 2)
        values, slopes, bends = self._rational(
            position - knot, scores - inside, *self._pieces(knot.astype(int), scores.dtype)
        )
        return values, slopes, bends * (scores == inside) * (2 / self._step)

    def graph(self, scores: Any) -> tuple[Any, Any]:
        """The values and their slopes, for a PyTensor vector."""
        inside = scores.clip(self._scores[0], self._scores[-1])
        position = (inside - self._scores[0]) / self._step
        knot = position.astype("int64").clip(0, len(self._scores) - 2)
        pieces = (pt.constant(line)[self._offsets + knot] for line in self._tables[np.dtype(float)])
        return self._rational(position - knot, scores - inside, *pieces)[:2]

    def _rational(self, done: Any, beyond: Any, *pieces: Any) -> tuple[Any, Any, Any]:
        """`done` is the share of the way to the next knot."""
        start, mean, left, right = pieces
        rise = mean - left
        excess = right - mean - rise
        part = excess * done
        below, above = mean + part - part * done, left + done * (2 * rise + part)
        share = mean / below
        slopes = above * share**2
        values = start + self._step * share * done * (left + rise * done) + slopes * beyond
        bends = (rise + part) / above - (excess - 2 * part) / below
        return values, slopes, bends

    def invert(self, values: Array) -> Array:
        inside = np.clip(values, self._values[:, 0], self._values[:, -1])
        knot = sum((inside >= level for level in self._values.T[1:-1]), np.zeros(values.shape, int))
        start, mean, left, right = self._pieces(knot, values.dtype)
        rise, excess = (inside - start) / self._step, left + right - 2 * mean
        a, b, c = mean * (mean - left) + rise * excess, mean * left - rise * excess, mean * rise
        done = 2 * c / (b + np.sqrt(np.maximum(b**2 + 4 * a * c, 0)))
        return self._scores[0] + self._step * (knot + done) + (values - inside) / np.where(values < inside, left, right)
