"""Means of importance weights for many folds, taken a few draws at a time, with a bound on each one's error."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from pymc_laplace.support import progress
from pymc_laplace.support.arrays import BLOCK_ELEMENTS, Array, blocks

LIMIT = 0.05
"""On each fold's score."""
_ERRORS, _UNSEEN_TAIL = 3, 3
"""Standard errors; and what a Pareto tail of shape 0.75 may hide, in units of the largest weight's share."""
_ANY_MISS = 0.01
_BATCHES = 32
"""Runs of consecutive draws, whose spread gives a standard error that allows for autocorrelation."""
_FEWEST_DRAWS, _QUICK_WORK = 500, 1e8
"""A first round takes so many draws, or as many as cost a tenth of a second."""
_HOPELESS = 1.3
"""A fold is given up if it would miss the limit by this factor even with all the draws."""

type Weigher = Callable[[Array], Array]
"""From points to log weights, with a column for each fold."""


class Draws(NamedTuple):
    """Flat points, whose `weights` make them follow the posterior."""

    points: Array
    weights: Array


class Scores(NamedTuple):
    """NaN for a fold that was not settled."""

    values: Array
    errors: Array


class Tally:
    """Weighted sums of exp(log weights), by batch and fold."""

    def __init__(self, count: int) -> None:
        self._sums, self._masses = np.zeros((_BATCHES, count)), np.zeros((_BATCHES, count))
        self._largest, self._shift = np.zeros(count), np.full(count, np.nan)

    def add(self, folds: Array, log_weights: Array, batch: int, weights: Array) -> None:
        shift = self._shift[folds] = np.where(np.isnan(self._shift[folds]), log_weights[0], self._shift[folds])
        terms = np.exp(log_weights - shift) * weights[:, None]
        self._sums[batch, folds] += terms.sum(axis=0)
        self._masses[batch, folds] += weights.sum()
        self._largest[folds] = np.maximum(self._largest[folds], terms.max(axis=0))

    def summary(self) -> tuple[Array, Array, Array]:
        """The log means, their standard errors, and bounds on their errors."""
        total, mass = self._sums.sum(axis=0), self._masses.sum(axis=0)
        se = np.linalg.norm(self._sums / total - self._masses / mass, axis=0) * np.sqrt(_BATCHES / (_BATCHES - 1))
        bound = np.nan_to_num(_ERRORS * se + _UNSEEN_TAIL * self._largest / total, nan=np.inf)
        return self._shift + np.log(total / mass), se, bound


def weighed(weigher_for: Callable[[Array], Weigher], count: int, cost: float, draws: Draws) -> Scores:
    """The draws are doubled for the folds that are still open. `cost` is that of one draw for all `count` folds."""
    tally, pending, total, used = Tally(count), np.arange(count), len(draws.points), 0
    scores = Scores(np.full(count, np.nan), np.full(count, np.nan))
    # Many folds that stop early all end near the limit, so the worst of them needs more standard errors.
    allowance = max(0, -special.ndtri(_ANY_MISS / max(count, 1)) - _ERRORS)
    for chosen in _rounds(total, cost):
        _tally_up(tally, weigher_for(pending), pending, draws, chosen)
        used += len(chosen)
        log_means, se, bound = (part[pending] for part in tally.summary())
        is_settled = bound + (used < total) * allowance * se <= LIMIT
        scores.values[pending[is_settled]], scores.errors[pending[is_settled]] = -log_means[is_settled], se[is_settled]
        pending = pending[~is_settled & (bound * np.sqrt(used / total) < _HOPELESS * LIMIT)]
        if not len(pending):
            break
    return scores


def log_means(weigher: Weigher, count: int, cost: float, draws: Draws) -> Array:
    """From one round, unchecked."""
    tally = Tally(count)
    _tally_up(tally, weigher, np.arange(count), draws, next(_rounds(len(draws.points), cost)))
    return tally.summary()[0]


def _rounds(total: int, cost: float) -> Iterator[Array]:
    """Evenly spread draws, and then those halfway between the ones taken so far."""
    stride = 2 ** int(np.log2(max(1, total / max(_FEWEST_DRAWS, _QUICK_WORK / (cost + 1)))))
    yield np.arange(0, total, stride)
    while stride > 1:
        yield np.arange(stride // 2, total, stride)
        stride //= 2


def _tally_up(tally: Tally, weigher: Weigher, folds: Array, draws: Draws, chosen: Array) -> None:
    length = max(1, BLOCK_ELEMENTS // (4 * max(len(folds), draws.points.shape[1])))
    for block in blocks(len(chosen), length):
        own = chosen[block]
        log_weights, batches = weigher(draws.points[own]), own * _BATCHES // len(draws.points)
        for batch in np.unique(batches):
            run = slice(*np.searchsorted(batches, [batch, batch + 1]))
            tally.add(folds, log_weights[run], batch, draws.weights[own[run]])
        progress.advance(block.stop, len(chosen))
