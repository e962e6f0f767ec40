"""Newton's method for all configurations at once. Each round takes a Hessian by differences, and a few cheap steps."""

from typing import NamedTuple

import numpy as np

from pymc_laplace.contracts.approximation import LOG_2PI
from pymc_laplace.contracts.target import GRADIENT_COST
from pymc_laplace.methods.enumerated.indexed import Indexed
from pymc_laplace.methods.gaussian.newton import History, quasi_newton_step
from pymc_laplace.support import differences, progress
from pymc_laplace.support.arrays import BLOCK_ELEMENTS, HUGE, TINY, Array, blocks

NEGLIGIBLE = 25.0
"""A fall in log mass at which even the most configurations together hold about a millionth."""
_MOST_ROUNDS, _STEPS, _USUAL_ROUNDS = 25, 4, 2
"""A budget; the steps that a Hessian serves; and the rounds that a configuration takes from a neighbour's mode."""
_SCOUTS = 24
"""So many configurations are fitted first. The best of them gives all others their start."""
_ARRIVED = 0.1
"""The squared Newton decrement from which one more step is exact enough for a proposal."""
_DIFFERENCE, _FLATTEST = 1e-4, 1e-6
"""In sds; and a floor on the curvature, so that one Hessian widens a direction at most a thousand times."""
_SHORTER, _LONGER = 0.2, 3.0
"""Factors on a step's length after a loss and after a gain."""
_OPTIMISM = 5.0
"""A search is given up only if so many times its last and next gains would leave its mass negligible."""
_OFFSETS = (1.0, -1.0, 4.0, -4.0, 30.0, -30.0)
"""From the start, for configurations that are impossible there."""


class Modes(NamedTuple):
    """For each configuration, its Gaussian is mean + noise @ root. An impossible one has no mass."""

    means: Array
    roots: Array
    log_masses: Array
    is_settled: Array


def work_of_modes(count: int, size: int, cost: float) -> float:
    """In about nanoseconds, for a density of this cost with `size` continuous parameters."""
    return count * _USUAL_ROUNDS * ((size + _STEPS) * GRADIENT_COST * cost + 10 * size**3)


def conditional_modes(target: Indexed, start: Array) -> Modes:
    everything, offsets = np.arange(len(target.configurations)), [start + offset for offset in _OFFSETS]
    scouts = np.random.default_rng(0).permutation(everything)[:_SCOUTS]
    first = _Search(target, scouts, [start, *offsets], None).run()
    if not np.isfinite(first.log_masses[best := first.log_masses.argmax()]):
        return _Search(target, everything, [start, *offsets], None).run()
    return _Search(target, everything, [first.means[best], start, *offsets], first.roots[best]).run()


class _Search:
    """Each configuration begins at the first of the `starts` at which it is possible."""

    def __init__(self, target: Indexed, numbers: Array, starts: list[Array], root: Array | None) -> None:
        self._target, self._numbers, count = target, numbers, len(numbers)
        self.points, self.slopes = np.zeros((2, count, target.size - 1))
        self.logp, self.log_volumes = np.full(count, -np.inf), np.zeros(count)
        for start in starts:
            if len(rows := np.flatnonzero(self.logp == -np.inf)):
                self.points[rows] = start
                self.logp[rows], self.slopes[rows] = self._evaluate(self.points[rows], rows)
        self.roots = np.tile(self._first_root() if root is None else root, (count, 1, 1))
        self.log_volumes += np.linalg.slogdet(self.roots[0])[1]
        self.is_settled, self._best = self.logp == -np.inf, -np.inf

    def _evaluate(self, points: Array, rows: Array) -> tuple[Array, Array]:
        logp, slopes = self._target.logp_grad(np.column_stack([points, self._numbers[rows]]))
        is_valid = np.isfinite(logp) & (np.abs(slopes) < HUGE).all(axis=1)
        return np.where(is_valid, logp, -np.inf), np.where(is_valid[:, None], slopes[:, :-1], 0)

    def _first_root(self) -> Array:
        best, size = self.logp.argmax(), self._target.size
        point = np.append(self.points[best], self._numbers[best])
        widths = differences.widths(self._target.logp, point, np.eye(size)[:-1])
        return np.diag(np.where((widths > 0) & (widths < np.inf), widths, 1))

    def run(self) -> Modes:
        size = self.points.shape[1]
        for _ in range(_MOST_ROUNDS):
            # The highest go first, so that the others are soon known to be negligible.
            pending = np.flatnonzero(~self.is_settled)
            pending = pending[np.argsort(-self.logp[pending], kind="stable")]
            for block in blocks(len(pending), max(1, BLOCK_ELEMENTS // (size * self._target.density.size))):
                progress.advance(self.is_settled.sum(), len(self.logp))
                self._round(pending[block])
        return Modes(self.points, self.roots, self.logp + self.log_volumes + size * LOG_2PI / 2, self.is_settled)

    def _round(self, rows: Array) -> None:
        is_concave, white = self._whiten(rows), self._white(rows)
        decrements = (white**2).sum(axis=1)
        has_arrived = is_concave & (decrements < _ARRIVED)
        done, rows = rows[has_arrived], rows[~has_arrived]
        self.points[done] += (white[has_arrived, None] @ self.roots[done])[:, 0]
        self.logp[done] += decrements[has_arrived] / 2
        self.is_settled[done] = True
        self._best = max(self._best, (self.logp + self.log_volumes)[done].max(initial=-np.inf))
        if len(rows):
            gains = self._climb(rows)
            hopes = self.logp[rows] + self.log_volumes[rows] + _OPTIMISM * (gains + 1)
            self.is_settled[rows] = hopes < self._best - NEGLIGIBLE

    def _white(self, rows: Array) -> Array:
        return (self.roots[rows] @ self.slopes[rows, :, None])[:, :, 0]

    def _whiten(self, rows: Array) -> Array:
        """New roots, from the size of each curvature. Returns whether all of those were positive."""
        roots, size = self.roots[rows], self.points.shape[1]
        moved = (self.points[rows, None] + _DIFFERENCE * roots).reshape(-1, size)
        logp, slopes = self._evaluate(moved, rows.repeat(size))
        bends = (self.slopes[rows, None] - slopes.reshape(roots.shape)) @ roots.mT / _DIFFERENCE
        is_inside = np.isfinite(logp).reshape(-1, size).all(axis=1) & np.isfinite(bends).all(axis=(1, 2))
        values, vectors = np.linalg.eigh(np.where(is_inside[:, None, None], (bends + bends.mT) / 2, np.eye(size)))
        sds = np.maximum(np.abs(values), _FLATTEST) ** -0.5
        self.roots[rows] = sds[:, :, None] * (vectors.mT @ roots)
        self.log_volumes[rows] += np.log(sds).sum(axis=1)
        return is_inside & (values[:, 0] > _FLATTEST)

    def _climb(self, rows: Array) -> Array:
        """Quasi-Newton steps. Returns the last gain plus the one that the next step promises."""
        history: History = []
        white, lengths, gains = self._white(rows), np.ones(len(rows)), np.full(len(rows), np.inf)
        for _ in range(_STEPS):
            step = quasi_newton_step(white, history, np.asarray) * lengths[:, None]
            gained = self._try(rows, step)
            gains = np.where(gained > 0, gained, gains)
            change, white = white - (fresh := self._white(rows)), fresh
            curvature = (step * change).sum(axis=1)
            history.append((step, change, (curvature > TINY) / np.maximum(curvature, TINY)))
            lengths = np.minimum(lengths * np.where(gained > 0, _LONGER, _SHORTER), 1)
        self._rescue(rows[gains == np.inf])
        return gains + np.abs((white * quasi_newton_step(white, history, np.asarray)).sum(axis=1))

    def _rescue(self, rows: Array) -> None:
        """Where even the shortest step lost, the curvature misleads: steps go on shrinking until one gains."""
        length = _SHORTER**_STEPS
        while len(rows) and length > _FLATTEST**2:
            rows, length = rows[~(self._try(rows, length * self._white(rows)) > 0)], length * _SHORTER

    def _try(self, rows: Array, steps: Array) -> Array:
        """Takes the whitened steps that gain, and returns what each would."""
        trial = self.points[rows] + (steps[:, None] @ self.roots[rows])[:, 0]
        logp, slopes = self._evaluate(trial, rows)
        is_better = (gains := logp - self.logp[rows]) > 0
        for own, new in ((self.points, trial), (self.logp, logp), (self.slopes, slopes)):
            own[rows[is_better]] = new[is_better]
        return gains
