"""The search for other modes.

A mode x with the negative Hessian H has a mass in proportion to p(x) det(H)^(-1/2). Waves of starts climb at once.
If n₁ modes were reached only once from n starts, the next finds a new one with a chance of about n₁ / n (Good and
Turing's estimate). So waves follow until no mode that matters was reached only once.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from pymc_laplace.contracts.approximation import log_normal
from pymc_laplace.contracts.candidate import Regions
from pymc_laplace.contracts.target import Target
from pymc_laplace.methods.gaussian.ending import SAME_HEIGHT
from pymc_laplace.methods.gaussian.laplace import Gaussian, at_mode, rough_gaussian
from pymc_laplace.methods.gaussian.newton import Climb, Ending, climb
from pymc_laplace.methods.modes.ascent import MOST_ROUNDS, SAME_MODE, ascend
from pymc_laplace.methods.modes.scan import LARGEST_PRIOR_DRAW, scan
from pymc_laplace.support.arrays import Array

_WORK, _FEWEST_STARTS, _MOST_STARTS = 6e7, 4, 48
"""A budget for one wave, and bounds on its starts. The fewest hold one of each kind."""
_MOST_WAVES, _MOST_POLISHED, _MOST_UNSETTLED = 4, 16, 3
"""Budgets: of waves, of Newton searches in each, and of those from climbers that have not converged."""
_POOL_WORK, _FEWEST_IN_POOL, _MOST_IN_POOL = 1e7, 48, 1_000
"""A budget of prior draws that are only evaluated, to find those that land on another mode."""
_MOST_SCANS, _MOST_FROM_SCAN = 3, 12
"""Budgets: of scans from ever better modes, and of the peaks of each that are climbed."""
_HOPELESS = 30.0
"""A start that ends this far below the first mode, beside 1 for each dimension, has 1e-13 of its density."""
_UNEXPLAINED = 10.0
"""A point this far above the first mode's Gaussian, 20,000 times in density, may belong to another mode."""
_VALLEY, _VALLEY_POINTS = 0.2, 21
"""A dip of 18% in the density parts two peaks. It is looked for at every twentieth of the way."""
_MATTERS, _BEARS_ON_MOMENTS = 0.01, 1e-3
"""A mode's share of the mass that calls for more starts, and its share of a variance below which it is dropped."""
_ROUGH_MASS = 100.0
"""Without a Hessian, a mode's mass rests on widths that are only roughly known, and may be this much more."""
_SKETCH_AGREES = 2.0
"""The factor within which a sample of rows must have each coordinate's curvature, or it left out that one's rows."""
_ONE_IN = 4
"""One start in so many is a sign change, and one a wide draw. The other half come from the prior."""
_GLANCE_STARTS = 12
"""A budget, a quarter of a full wave's."""
_MANY_SINGLETONS = 3
"""With so many modes reached only once after all waves, others are taken to be unseen."""
_JITTER, _WIDE_SDS = 2, (3, 30)
"""Stan's range of starts, for want of a prior draw; and factors on the Gaussian's sds that clear its bulk."""
_COORDINATE_COST = 30
"""A rough allowance for drawing each coordinate from the prior."""
_POLISHING_STEPS, _SKETCH_STEPS, _SKETCH_TOLERANCE = 40, 10, 1e-3
"""Budgets for Newton searches that start near their end. On the sketch, 0.03 sd is well within `SAME_MODE`."""
_SCAN_DIGITS, _ORDER_DIGITS = 3, 5
"""Relative masses are rounded, so that the search's tolerance does not decide between twins."""
_WEIGHING_DRAWS, _WEIGHING_PARTS = 500, 5
"""The median of the parts' means is not inflated by one huge weight, which would then fail sound draws."""
_MOST_LISTED = 4
"""Shares that fit into a short note."""


class Mode(NamedTuple):
    peak: Climb
    gaussian: Gaussian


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
        self._target, self._prior, self._wrap = target, prior, wrap
        self._sketch = sketch if sketch and _represents(sketch, first.peak) else None
        self.modes, self._hits = [first], [1]
        self._home = self._on_sketch()

    def run(self, axes: Array, rng: np.random.Generator, has_twins: bool = False) -> bool:
        """False if modes are likely to remain unseen. With `has_twins`, modes of equal height count as one.

        The coordinates in `axes` are scanned first.
        """
        is_resolved = self._scan(axes)
        count = int(np.clip(_WORK / (MOST_ROUNDS * self._target.cost), _FEWEST_STARTS * (1 + has_twins), _MOST_STARTS))
        for wave in range(_MOST_WAVES):
            starts = self._starts(count, rng)
            self._climb_from(starts if wave else np.vstack([starts, self._unexplained_draws(count // _ONE_IN)]))
            rare = self._reached_once(has_twins) if len(self.modes) > 1 else 0
            if not rare:
                break
        return is_resolved and rare < _MANY_SINGLETONS

    def glance(self, axes: Array, rng: np.random.Generator) -> None:
        """One scan and one small wave, for a caller that only asks whether there is another mode."""
        self._scan(axes)
        count = int(np.clip(_WORK / (MOST_ROUNDS * self._target.cost), _FEWEST_STARTS, _GLANCE_STARTS))
        self._climb_from(np.vstack([self._starts(count, rng), self._unexplained_draws(count // _ONE_IN)]))

    @cached_property
    def _pool(self) -> Array:
        cost = (self._sketch or self._target).cost + _COORDINATE_COST * self._target.size
        return self._prior(int(np.clip(_POOL_WORK / cost, _FEWEST_IN_POOL, _MOST_IN_POOL)))

    def _scan(self, axes: Array) -> bool:
        """Again from each better mode, since one period may show only once another has been found."""
        for _ in range(_MOST_SCANS):
            best = self.modes[0].gaussian
            found = scan(self._sketch or self._target, best.mean, best.sd, axes, self._pool, newton_gain(best))
            # A scan that resolved its peaks has seen them all, so they are no sign of unseen ones.
            self._climb_from(found.starts[:_MOST_FROM_SCAN], hits=2)
            heaviest = int(_masses(self.modes).round(_SCAN_DIGITS).argmax())
            if not heaviest:
                break
            self.modes.insert(0, self.modes.pop(heaviest))
            self._hits.insert(0, self._hits.pop(heaviest))
            self._home = self._on_sketch()
        return found.is_complete

    def _climb_from(self, starts: Array, hits: int = 1) -> None:
        peak, gaussian = self.modes[0]
        polished = 0
        is_home = self._reach_first_mode(starts)
        self._hits[0] += int(is_home.sum())
        if is_home.all():
            return
        climbers = ascend(self._target, gaussian, starts[~is_home])
        points, logp, is_moving = climbers.points, climbers.logp, climbers.is_active
        is_hopeful = (logp > peak.logp - _HOPELESS - self._target.size) | (points == gaussian.mean).all(axis=1)
        is_hopeful[np.argsort(np.where(is_moving, -logp, np.inf))[_MOST_UNSETTLED : is_moving.sum()]] = False
        for point in self._wrap(points[is_hopeful][np.argsort(-logp[is_hopeful])]):
            if not self._count_if_known(point) and not self._count_if_stalled(point) and polished < _MOST_POLISHED:
                polished += 1
                self._add(climb(self._target, point, most_steps=_POLISHING_STEPS), hits)

    def _on_sketch(self) -> Climb | None:
        """Where the first mode lies on the sketch."""
        return climb(self._sketch, self.modes[0].peak.point, _SKETCH_TOLERANCE, _SKETCH_STEPS) if self._sketch else None

    def _reach_first_mode(self, starts: Array) -> Array:
        if len(starts) and self._sketch and (home := self._home) and home.is_maximum:
            return (ascend(self._sketch, at_mode(home), starts).points == home.point).all(axis=1)
        return np.zeros(len(starts), bool)

    def _starts(self, count: int, rng: np.random.Generator) -> Array:
        """Prior draws, sign changes of the first mode, and draws far out from its Gaussian."""
        gaussian = self.modes[0].gaussian
        drawn = self._pool[rng.choice(len(self._pool), count - 2 * (count // _ONE_IN), replace=False)]
        jittered = gaussian.mean * (rng.random(drawn.shape) < 0.5) + rng.uniform(-_JITTER, _JITTER, drawn.shape)
        signs = np.where(rng.random((count // _ONE_IN, self._target.size)) < 0.5, 1, -1)
        signs[0] = -1
        wide = rng.standard_normal(signs.shape) * np.geomspace(*_WIDE_SDS, len(signs))[:, None]
        drawn = np.where(np.abs(drawn) < LARGEST_PRIOR_DRAW, drawn, jittered)
        return np.vstack([drawn, signs * gaussian.mean, gaussian.at(wide)])

    def _unexplained_draws(self, count: int) -> Array:
        """The highest prior draws among those that the first mode does not account for."""
        peak, gaussian = self.modes[0]
        drawn = np.where(np.abs(self._pool) < LARGEST_PRIOR_DRAW, self._pool, gaussian.mean)
        logp, noise = (self._sketch or self._target).logp(drawn), gaussian.invert(drawn)[1]
        expected = (self._home or peak).logp + log_normal(noise) - log_normal(0 * noise[:1])
        order = np.argsort(-logp)
        return drawn[order[logp[order] > expected[order] + _UNEXPLAINED][:count]]

    def _count_if_known(self, point: Array) -> bool:
        for index, (_, gaussian) in enumerate(self.modes):
            own, other = self._wrap(np.array([point, gaussian.mean]))
            if np.abs((own - other) / gaussian.sd).max() < SAME_MODE:
                self._hits[index] += 1
                return True
        return False

    def _count_if_stalled(self, point: Array) -> bool:
        """A search stalls at many places around a kink or along a wall, with no valley between them."""
        for index, (peak, _) in enumerate(self.modes):
            if not peak.is_maximum and not _has_valley(self._target, peak.point, point):
                self._hits[index] += 1
                return True
        return False

    def _add(self, end: Climb, hits: int) -> None:
        if end.ending is Ending.RISING or self._count_if_known(end.point) or self._count_if_stalled(end.point):
            return
        is_separate = end.is_maximum or _has_valley(self._target, self.modes[0].peak.point, end.point)
        if is_separate and (gaussian := at_mode(end) if end.is_maximum else rough_gaussian(self._target, end)):
            self.modes.append(Mode(end, gaussian))
            self._hits.append(hits)

    def _reached_once(self, has_twins: bool) -> int:
        heights, hits = np.array([peak.logp for peak, _ in self.modes]), np.array(self._hits)
        if has_twins:
            hits = (np.abs(heights - heights[:, None]) < SAME_HEIGHT) @ hits
        return int(((hits == 1) & (_masses(self.modes) > _MATTERS)).sum())


def newton_gain(gaussian: Gaussian) -> Callable[[int, Array], Array]:
    """Half the squared Newton decrement under the Gaussian, with one coordinate held."""

    def gain(axis: int, slopes: Array) -> Array:
        held = gaussian.factor.whiten(np.eye(1, gaussian.size, axis))[0] / gaussian.sd[axis]
        white = gaussian.factor.whiten(np.where(np.arange(gaussian.size) == axis, 0, np.nan_to_num(slopes)))
        return ((white**2).sum(axis=1) - (white @ held) ** 2) / 2

    return gain


def _represents(sketch: Target, peak: Climb) -> bool:
    ratio = sketch.precision(peak.point).diagonal() / peak.precision.diagonal()
    return bool(((ratio > 1 / _SKETCH_AGREES) & (ratio < _SKETCH_AGREES)).all())


def _has_valley(target: Target, one: Array, other: Array) -> bool:
    logp = target.logp(one + np.linspace(0, 1, _VALLEY_POINTS)[:, None] * (other - one))
    ridge = np.minimum(np.maximum.accumulate(logp), np.maximum.accumulate(logp[::-1])[::-1])
    return bool(np.nanmax(ridge - logp) > _VALLEY)


def _masses(modes: list[Mode]) -> Array:
    """Relative to the heaviest."""
    log_masses = np.array([peak.logp - gaussian.log_peak for peak, gaussian in modes])
    return np.exp(log_masses - log_masses.max())


def relevant(modes: list[Mode]) -> tuple[list[Mode], Array]:
    """The modes that bear on the posterior's moments, best first, with their shares of the mass."""
    masses = _masses(modes)
    order = np.argsort(-masses.round(_ORDER_DIGITS), kind="stable")
    shares, best = masses[order], modes[order[0]].gaussian
    distances = np.array([np.abs((modes[index].gaussian.mean - best.mean) / best.sd).max() for index in order])
    is_guessed = np.array([not modes[index].peak.is_maximum for index in order])
    keep = shares * (1 + distances**2) * np.where(is_guessed, _ROUGH_MASS, 1) > _BEARS_ON_MOMENTS
    return [modes[index] for index in order[keep]], shares[keep] / shares[keep].sum()


def weighed_log_masses(target: Target, gaussians: list[Gaussian], rng: np.random.Generator) -> Array:
    """By importance sampling within each mode's own region, for modes whose widths say little of their mass."""
    contain, log_masses = mode_regions(gaussians, np.ones(len(gaussians))).contain, []
    for index, gaussian in enumerate(gaussians):
        points, logq = gaussian.sample(_WEIGHING_DRAWS, rng)
        ratios = np.where(contain(points)[:, index], target.logp(points) - logq, -np.inf).reshape(_WEIGHING_PARTS, -1)
        log_masses.append(np.median(special.logsumexp(ratios, axis=1)))
    return np.nan_to_num(log_masses) - np.log(_WEIGHING_DRAWS / _WEIGHING_PARTS)


def describe(shares: Array) -> str:
    largest = ", ".join(f"{share:.1%}" for share in np.sort(shares)[::-1][:_MOST_LISTED])
    return f"{len(shares)} modes, {'the largest ' * (len(shares) > _MOST_LISTED)}with about {largest} of the mass"


def mode_regions(gaussians: list[Gaussian], shares: Array) -> Regions:
    """A point belongs to the mode under whose marginals it is most probable."""

    def contain(points: Array) -> Array:
        distances = [(((points - g.mean) / g.sd) ** 2 / 2).sum(axis=1) + np.log(g.sd).sum() for g in gaussians]
        return np.argmin(distances, axis=0)[:, None] == np.arange(len(gaussians))

    return Regions("modes", contain, shares, np.array([gaussian.mean for gaussian in gaussians]))
