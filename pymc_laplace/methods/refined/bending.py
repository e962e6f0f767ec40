"""Coordinates bent until each one's marginal is normal.

The logarithm of a scale that may be near zero has a long tail on one side and a wall on the other. No one step suits
both, unless the coordinate is stretched in the tail and squeezed at the wall. A marginal's score is the mean of the
target's gradient given that coordinate, so a regression finds it from far fewer draws than a histogram would need.
"""

import itertools
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from pymc_laplace.contracts.approximation import LOG_2PI, Composed, Image, Transport
from pymc_laplace.methods.corrected.splines import Splines
from pymc_laplace.support.arrays import TINY, Array

_KNOTS = special.ndtr([-2.3, -1.85, -1.35, -0.7, 0, 0.7, 1.35, 1.85, 2.3])
"""The quantiles between which a score is linear. They crowd in the tails, where a wall holds little mass."""
_FEWEST_BETWEEN = 8
"""Draws between two knots."""
_SCORES, _SUBSTEPS = np.linspace(-4, 4, 25), 16
"""Where the map is tabulated; and cells between knots, enough for its second derivative to be within about 1%."""
_TAIL_FALL, _LONGEST_TAIL = 12, 1.0
"""Beyond the draws, the log density is followed down by so much. It falls by 1 within so many times their range."""
_CURVED = 0.05
"""A score is left straight if its curve adds less than this to the squared misfit."""
_CAUTION = 0.03
"""The gain that a bend must bring, for each unit of misfit. A large one may be a tight constraint, which it curves."""
_FOR_SKEWNESS = 1.5
"""So a skewness of 0.7 is worth a bend by itself. A smaller one is hard to tell from the noise of a warm-up."""


class Bent(Composed):
    """`splines` map some `columns` of the noise."""

    def __init__(self, base: Transport, columns: Array, splines: Splines) -> None:
        super().__init__(base)
        self._columns, self._splines = columns, splines

    def move(self, noise: Array) -> Image:
        moved = noise.copy()
        moved[:, self._columns], slopes, bends = self._splines(noise[:, self._columns])

        def pull(gradients: Array, offsets: Array | float = 0.0) -> Array:
            pulled = gradients.copy()
            pulled[:, self._columns] = gradients[:, self._columns] * slopes + offsets
            return pulled

        return Image(moved, np.log(slopes).sum(axis=1), pull, partial(pull, offsets=bends))

    def graph(self, noise: Any) -> tuple[Any, Any]:
        """Where `move` takes a PyTensor vector, and the log volume."""
        values, slopes = self._splines.graph(noise[self._columns])
        return noise[self._columns].set(values), slopes.log().sum()

    def unmove(self, moved: Array) -> Array:
        noise = moved.copy()
        noise[:, self._columns] = self._splines.invert(moved[:, self._columns])
        return noise


def bent(base: Transport, noise: Array, slopes: Array) -> tuple[Transport, Array, Array]:
    """From draws of the target in `base`'s coordinates and its gradients, which are returned in the new ones."""
    knots, scores, curve, end_errors = _marginal_scores(noise.T, slopes.T)
    columns = np.flatnonzero(curve > _CURVED)
    values, stretches = _quantiles(*_with_tails(knots[columns], scores[columns], end_errors[columns]))
    splines = Splines(_SCORES, values, stretches)
    normal = splines.invert(noise[:, columns])
    _, stretch, bend = splines(normal)
    before, by_chance = _misfit(noise[:, columns], slopes[:, columns]), knots.shape[1] / len(noise)
    is_better = _misfit(normal, slopes[:, columns] * stretch + bend) * (1 + by_chance + _CAUTION * before) < before
    if not is_better.any():
        return base, noise, slopes
    transport = Bent(base, columns[is_better], Splines(_SCORES, values[is_better], stretches[is_better]))
    image = transport.move(noise := transport.unmove(noise))
    return transport, noise, image.score(slopes)


def _misfit(values: Array, slopes: Array) -> Array:
    """A coordinate's sd times its gradient's is 1 for a Gaussian, and else more. Skewness shows long tails better."""
    centred = values - values.mean(axis=0)
    variance = (centred**2).mean(axis=0) + TINY
    skewness = (centred**2 * centred).mean(axis=0) / variance / np.sqrt(variance)
    return np.hypot(np.sqrt(variance) * slopes.std(axis=0), _FOR_SKEWNESS * skewness)


def _marginal_scores(values: Array, slopes: Array) -> tuple[Array, Array, Array, Array]:
    """For each row: knots, the least-squares score at those, what its curve adds to the squared misfit, and its
    standard errors at both ends."""
    count, order = values.shape[1], values.argsort(axis=1)
    values, slopes = np.take_along_axis(values, order, 1), np.take_along_axis(slopes, order, 1)
    inner = (_KNOTS * count).astype(int)
    ranks = [0, *inner[np.minimum(inner, count - inner) >= _FEWEST_BETWEEN], count - 1]
    knots = values[:, ranks]
    gram, moments = np.tile(1e-6 * np.eye(len(ranks)), (len(values), 1, 1)), np.zeros(knots.shape)
    for k, (low, high) in enumerate(itertools.pairwise([*ranks[:-1], count])):
        share = (values[:, low:high] - knots[:, [k]]) / (knots[:, [k + 1]] - knots[:, [k]] + TINY)
        hats = np.stack([1 - share, share], axis=1)
        gram[:, k : k + 2, k : k + 2] += hats @ hats.mT
        moments[:, k : k + 2] += np.matvec(hats, slopes[:, low:high])
    scores = np.linalg.solve(gram, moments[..., None])[..., 0]
    explained = np.vecdot(scores, moments) / count - slopes.mean(axis=1) ** 2
    by_chance = (slopes.var(axis=1) - explained) * len(ranks) / count
    straight = np.vecdot(values - values.mean(axis=1, keepdims=True), slopes) / count
    ends = [2 * end.std(axis=1) / np.sqrt(end.shape[1]) for end in (slopes[:, : ranks[1]], slopes[:, ranks[-2] :])]
    return knots, scores, (explained - by_chance) * values.var(axis=1) - straight**2, np.column_stack(ends)


def _with_tails(knots: Array, scores: Array, end_errors: Array) -> tuple[Array, Array]:
    """With one more knot at each end. Out to there, the score points inwards, and steepens as both last pieces do.

    A tail that noise had made too light would hold up any chain that enters it. One that it had made too heavy would
    hide a wall and make the chain diverge, so no score counts as flatter than its error.
    """
    outwards, span = np.array([-1, 1]), knots[:, [-1]] - knots[:, [0]]
    ends, scores = [0, -1], scores.copy()
    rate = np.maximum(-outwards * scores[:, ends], np.maximum(end_errors, 1 / (_LONGEST_TAIL * span)))
    scores[:, ends] = -outwards * rate
    bends = np.maximum(-np.diff(scores) / (np.diff(knots) + TINY), 0)
    bend = np.minimum(bends[:, ends], bends[:, [1, -2]])
    length = 2 * _TAIL_FALL / (rate + np.sqrt(rate**2 + 2 * _TAIL_FALL * bend))
    far, steep = knots[:, ends] + outwards * length, -outwards * (rate + bend * length)
    return np.hstack([far[:, :1], knots, far[:, 1:]]), np.hstack([steep[:, :1], scores, steep[:, 1:]])


def _quantiles(knots: Array, scores: Array) -> tuple[Array, Array]:
    """F⁻¹(Φ(z)) at `_SCORES`, and its slope, for densities whose scores are linear between knots."""
    places = np.linspace(0, knots.shape[1] - 1, _SUBSTEPS * (knots.shape[1] - 1) + 1)
    hats = np.maximum(1 - np.abs(places - np.arange(knots.shape[1])[:, None]), 0)
    grid, scores = knots @ hats, scores @ hats
    rises = np.diff(grid) * (scores[:, 1:] + scores[:, :-1]) / 2
    logp = np.cumulative_sum(rises, axis=1, include_initial=True)
    logp -= logp.max(axis=1, keepdims=True)
    masses = np.diff(grid) * np.exp(logp[:, :-1]) * special.exprel(rises)
    below = np.cumulative_sum(masses, axis=1, include_initial=True)
    normal, logp = special.ndtri(np.clip(below / below[:, -1:], 1e-15, 1 - 1e-15)), logp - np.log(below[:, -1:])
    values, logp = (
        np.array([np.interp(_SCORES, *pair) for pair in zip(normal, table, strict=True)]).reshape(-1, len(_SCORES))
        for table in (grid, logp)
    )
    return values, np.exp(-(_SCORES**2 + LOG_2PI) / 2 - logp)
