"""The search for other modes."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from pymc_laplace.arrays import Array
from pymc_laplace.methods.ascent import MOST_ROUNDS, ascend
from pymc_laplace.methods.gaussian import Gaussian, at_mode, rough_gaussian
from pymc_laplace.methods.mode import Climb, Ending, climb
from pymc_laplace.methods.target import Target

type Mode = tuple[Climb, Gaussian]

_WORK, _FEWEST_STARTS, _MOST_STARTS = 6e7, 4, 48
_MOST_WAVES, _MOST_POLISHED, _MOST_UNSETTLED = 4, 16, 3
_HOPELESS = 30.0
"""A start that ends this far below the first mode is not pursued."""


class Search:
    """`prior` gives a number of prior draws, and `wrap` maps periodic copies of a point onto one.

    Only the starts that do not lead back to the first mode on the `sketch` climb the target itself.
    """

    def __init__(
        self,
        target: Target,
        first: Mode,
        prior: Callable[[int], Array],
        wrap: Callable[[Array], Array] = np.asarray,
        sketch: Target | None = None,
    ) -> None:
        self._target, self._prior, self._wrap, self._sketch = target, prior, wrap, sketch
        self.modes, self._hits = [first], [1]

    def run(self, rng: np.random.Generator, has_twins: bool = False) -> bool:
        """Send waves of starts while a mode that matters was reached only once, which suggests unseen ones.

        False if that is still so for several. With `has_twins`, modes of equal height count as one.
        """
        count = int(np.clip(_WORK / (MOST_ROUNDS * self._target.cost), _FEWEST_STARTS * (1 + has_twins), _MOST_STARTS))
        for _ in range(_MOST_WAVES):
            self.send(count, rng)
            rare = self._reached_once(has_twins) if len(self.modes) > 1 else 0
            if not rare:
                break
        return rare < 3

    def send(self, count: int, rng: np.random.Generator) -> None:
        (peak, gaussian), polished = self.modes[0], 0
        starts = self._starts(count, rng)
        is_home = self._lead_home(starts)
        self._hits[0] += int(is_home.sum())
        if is_home.all():
            return
        points, logp, is_moving = ascend(self._target, gaussian, starts[~is_home])
        is_hopeful = (logp > peak.logp - _HOPELESS - self._target.size) | (points == gaussian.mean).all(axis=1)
        is_hopeful[np.argsort(np.where(is_moving, -logp, np.inf))[_MOST_UNSETTLED : is_moving.sum()]] = False
        for point in self._wrap(points[is_hopeful][np.argsort(-logp[is_hopeful])]):
            if self._count_if_known(point):
                continue
            if not peak.is_maximum and not _has_valley(self._target, peak.point, point):
                self._hits[0] += 1  # a search stalls at many places around a kink
            elif polished < _MOST_POLISHED:
                polished += 1
                self._add(climb(self._target, point, most_steps=40))

    @cached_property
    def _home(self) -> Climb | None:
        """Where the first mode lies on the sketch."""
        return climb(self._sketch, self.modes[0][0].point, 1e-3, most_steps=10) if self._sketch else None

    def _lead_home(self, starts: Array) -> Array:
        if self._sketch and (home := self._home) and home.is_maximum:
            return (ascend(self._sketch, at_mode(home), starts)[0] == home.point).all(axis=1)
        return np.zeros(len(starts), bool)

    def _starts(self, count: int, rng: np.random.Generator) -> Array:
        """Prior draws, sign changes of the first mode, and draws far out from its Gaussian."""
        gaussian, drawn = self.modes[0][1], self._prior(count - 2 * (count // 4))
        jittered = gaussian.mean * (rng.random(drawn.shape) < 0.5) + rng.uniform(-2, 2, drawn.shape)
        signs = np.where(rng.random((count // 4, self._target.size)) < 0.5, 1, -1)
        signs[0] = -1
        wide = rng.standard_normal(signs.shape) * np.geomspace(3, 30, len(signs))[:, None]
        return np.vstack([np.where(np.abs(drawn) < 1e12, drawn, jittered), signs * gaussian.mean, gaussian.at(wide)])

    def _count_if_known(self, point: Array) -> bool:
        for index, (_, gaussian) in enumerate(self.modes):
            if np.abs(self._wrap(np.array([point, gaussian.mean])).T @ [1, -1] / gaussian.sd).max() < 0.3:
                self._hits[index] += 1
                return True
        return False

    def _add(self, end: Climb) -> None:
        if end.ending is Ending.RISING or self._count_if_known(end.point):
            return
        is_separate = end.is_maximum or _has_valley(self._target, self.modes[0][0].point, end.point)
        if is_separate and (gaussian := at_mode(end) if end.is_maximum else rough_gaussian(self._target, end)):
            self.modes.append((end, gaussian))
            self._hits.append(1)

    def _reached_once(self, has_twins: bool) -> int:
        heights, hits = np.array([peak.logp for peak, _ in self.modes]), np.array(self._hits)
        if has_twins:
            hits = (np.abs(heights - heights[:, None]) < 1e-6) @ hits
        masses = _masses(self.modes)
        return int(((hits == 1) & (masses > 0.01 * masses.max())).sum())


def _has_valley(target: Target, one: Array, other: Array) -> bool:
    logp = target.logp(one + np.linspace(0, 1, 21)[:, None] * (other - one))
    ridge = np.minimum(np.maximum.accumulate(logp), np.maximum.accumulate(logp[::-1])[::-1])
    return bool((ridge - logp).max() > 0.2)


def _masses(modes: list[Mode]) -> Array:
    log_masses = np.array([peak.logp - gaussian.log_peak for peak, gaussian in modes])
    return np.exp(log_masses - log_masses.max())


def relevant(modes: list[Mode]) -> tuple[list[Mode], Array]:
    """The modes that bear on the posterior's moments, best first, with their shares of the mass."""
    masses = _masses(modes)
    order = np.argsort(-masses.round(5), kind="stable")
    shares, best = masses[order], modes[order[0]][1]
    distances = np.array([np.abs((modes[index][1].mean - best.mean) / best.sd).max() for index in order])
    keep = shares * (1 + distances**2) > 1e-3
    return [modes[index] for index in order[keep]], shares[keep] / shares[keep].sum()
