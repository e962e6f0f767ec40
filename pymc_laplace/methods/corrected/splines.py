"""Increasing maps of standard normal scores, as rational quadratic splines (Gregory and Delbourgo 1982).

They are smooth and increasing for any knots, and have an inverse in closed form. Beyond the knots they are linear.
"""

import numpy as np

from pymc_laplace.support.arrays import Array


class Splines:
    """Column j maps each of the evenly spaced `scores` to `values[j]`, with the slopes `slopes[j]`."""

    def __init__(self, scores: Array, values: Array, slopes: Array) -> None:
        self._scores, self._step, self._values, self._slopes = scores, scores[1] - scores[0], values, slopes
        self._offsets = len(scores) * np.arange(len(values))

    def _pieces(self, knot: Array) -> tuple[Array, Array, Array, Array]:
        """The value at each knot, the mean slope up to the next one, and the slopes at both."""
        low, high = self._offsets + knot, self._offsets + knot + 1
        start = self._values.take(low)
        return start, (self._values.take(high) - start) / self._step, self._slopes.take(low), self._slopes.take(high)

    def __call__(self, scores: Array) -> tuple[Array, Array, Array]:
        """The values, their slopes, and the slopes of the log slopes."""
        inside = np.clip(np.nan_to_num(scores), self._scores[0], self._scores[-1])
        position = (inside - self._scores[0]) / self._step
        knot = np.minimum(position.astype(int), len(self._scores) - 2)
        start, mean, left, right = self._pieces(knot)
        done = position - knot
        both, excess = done * (1 - done), left + right - 2 * mean
        below, above = mean + excess * both, right * done**2 + 2 * mean * both + left * (1 - done) ** 2
        slopes = above * (mean / below) ** 2
        values = start + self._step * mean * (mean * done**2 + left * both) / below + slopes * (scores - inside)
        bends = (mean - left + excess * done) / above - excess * (1 - 2 * done) / below
        return values, slopes, np.where(scores == inside, 2 * bends / self._step, 0)

    def invert(self, values: Array) -> Array:
        inside = np.clip(values, self._values[:, 0], self._values[:, -1])
        knot = sum((inside >= level for level in self._values.T[1:-1]), np.zeros(values.shape, int))
        start, mean, left, right = self._pieces(knot)
        rise, excess = (inside - start) / self._step, left + right - 2 * mean
        a, b, c = mean * (mean - left) + rise * excess, mean * left - rise * excess, mean * rise
        done = 2 * c / (b + np.sqrt(np.maximum(b**2 + 4 * a * c, 0)))
        return self._scores[knot] + self._step * done + (values - inside) / np.where(values < inside, left, right)
