"""The latent block integrated out at one value of the hyperparameters."""

from collections import deque
from dataclasses import dataclass
from functools import partial

import numpy as np

from pymc_laplace import progress
from pymc_laplace.arrays import Array
from pymc_laplace.linalg.base import Factor, Precision
from pymc_laplace.linalg.design import Values
from pymc_laplace.methods import clusters, sites
from pymc_laplace.methods.conditional import Conditional, Exact, Split
from pymc_laplace.methods.gaussian import LOG_2PI
from pymc_laplace.methods.mode import Climb, Ending, climb
from pymc_laplace.methods.sites import StandIn, Tilt

_MOST_SWEEPS = 25
_MISMATCH = 0.01
_REMEMBERED_NUMBERS = 2e7
_EXACT_SDS, _PROBES = 500, 16


@dataclass(frozen=True)
class Node:
    """ln p(θ, y), and the latent block's moments given θ. `skew` and `stretch` correct N(mean, precision⁻¹)."""

    hyper: Array
    logp: float
    mean: Array
    precision: Precision
    sd: Array
    stretch: Array | float = 1.0
    skew: Array | float = 0.0
    is_converged: bool = True


@dataclass(frozen=True)
class Sweep:
    """One pass of expectation propagation: the Gaussian that `stand_ins` give, and the sites' tilts under it."""

    stand_ins: list[StandIn]
    mean: Array
    precision: Precision
    factor: Factor
    logp: float
    tilts: list[Tilt]
    covariances: list[Values]
    mismatch: float


class Integrator:
    """Evaluates nodes, each started from the nearest one before it."""

    def __init__(self, model: Split, start: Array) -> None:
        self.model, self.count = model, 0
        self.failure: Climb | None = None
        """The last search for a latent mode that found none."""
        self._start = start
        self._orders: list[int] = []
        self._probes = np.random.default_rng(0).standard_normal((_PROBES, len(start)))
        self._recent: deque[tuple[Array, Array, list[StandIn]]] = deque()

    def __call__(self, hyper: Array, recalibrate: bool = False) -> Node | None:
        """None where the latent block has no mode. Quadrature orders change only on request, to keep ln p smooth."""
        self.count += 1
        progress.advance(0, 1)
        conditional = self.model.given(hyper)
        last = self.solve(conditional, hyper)
        if last and recalibrate and last.tilts:
            orders = [sites.order_for(tilt) for tilt in last.tilts]
            if orders != self._orders:
                self._orders, last = orders, self._converge(conditional, last.mean, last.stand_ins, orders) or last
        node = last and self._finish(conditional, hyper, last)
        return node if node and np.isfinite(node.logp) and np.isfinite(node.mean).all() else None

    def solve(self, conditional: Conditional, hyper: Array) -> Sweep | None:
        orders = self._orders or [{1: 7, 2: 5, 3: 4}[design.width] for design in conditional.designs]
        last, start = None, self._start
        if self._recent:
            _, start, stand_ins = min(self._recent, key=lambda known: np.abs(known[0] - hyper).sum())
            last = self._converge(conditional, start, stand_ins, orders) if conditional.is_quadratic else None
        if last is None or last.mismatch > 10 * _MISMATCH:
            last = self._from_mode(conditional, start, orders)
        if last:
            self._remember(conditional, hyper, last)
        return last

    def latent_mode(self, conditional: Conditional, start: Array) -> Climb | None:
        exact = Exact(conditional)
        for point in (start, self._start):
            if np.isfinite(exact.logp(point[None])[0]):
                return climb(exact, point, tolerance=1e-8, most_steps=50)
        return None

    def _from_mode(self, conditional: Conditional, start: Array, orders: list[int]) -> Sweep | None:
        end = self.latent_mode(conditional, start)
        if end is None or end.factor is None or not (end.is_maximum or (end.ending is Ending.STUCK and orders)):
            self.failure = end or self.failure
            return None
        return self._converge(
            conditional, end.point, [StandIn(*site) for site in Exact(conditional).derivatives(end.point)], orders
        )

    def _converge(
        self, conditional: Conditional, start: Array, stand_ins: list[StandIn], orders: list[int]
    ) -> Sweep | None:
        best, share = _sweep(conditional, start, stand_ins, orders), 1.0
        for _ in range(_MOST_SWEEPS):
            if best is None or best.mismatch < _MISMATCH or share < 0.05:
                break
            moved = [old.towards(tilt.matched, share) for old, tilt in zip(best.stand_ins, best.tilts, strict=True)]
            trial = _sweep(conditional, best.mean, moved, orders)
            if trial is None or trial.mismatch > 0.7 * best.mismatch:
                share *= 0.6 if trial is None or trial.mismatch > best.mismatch * (1 - share / 3) else 1
            best = trial if trial and trial.mismatch < 2 * best.mismatch else best
        return best

    def _remember(self, conditional: Conditional, hyper: Array, last: Sweep) -> None:
        self._recent.append((hyper, last.mean, [tilt.matched for tilt in last.tilts]))
        numbers = conditional.size + sum(3 * design.length for design in conditional.designs)
        if len(self._recent) > min(max(3, _REMEMBERED_NUMBERS // numbers), 60):
            self._recent.popleft()

    def _finish(self, conditional: Conditional, hyper: Array, last: Sweep) -> Node:
        logp = last.logp + float(self.model.chart.log_jacobian(hyper))
        if not last.tilts:
            # Only ratios between nodes are used, so common random numbers estimate them well enough.
            is_cheap = conditional.size <= _EXACT_SDS
            variances = last.factor.variances if is_cheap else (last.factor.root(self._probes) ** 2).mean(axis=0)
            return Node(hyper, logp, last.mean, last.precision, np.sqrt(variances))
        fix = clusters.correct(conditional.designs, last.tilts, last.covariances, last.factor)
        mean = last.mean + last.factor.solve(conditional.slope(last.mean, fix.pulls, with_rest=False))
        sd, is_converged = np.sqrt(last.factor.variances), last.mismatch < 10 * _MISMATCH
        return Node(hyper, logp + fix.log_mass, mean, last.precision, sd, fix.stretch, fix.skew, is_converged)


def _sweep(conditional: Conditional, start: Array, stand_ins: list[StandIn], orders: list[int]) -> Sweep | None:
    precision = conditional.precision(start, [stand_in.precision for stand_in in stand_ins])
    factor = precision.factor()
    if factor is None:
        return None
    predictors = conditional.state(start[None])[1] if stand_ins else []
    slope = conditional.slope(start, [s.slope_at(eta[:, 0]) for s, eta in zip(stand_ins, predictors, strict=True)])
    step = factor.solve(slope)
    rest, predictors = conditional.state((start + step)[None])
    logp = float(rest[0]) + 0.5 * (conditional.size * LOG_2PI - factor.log_det)
    try:
        tilts, covariances = _tilts(conditional, factor, stand_ins, predictors, orders) if stand_ins else ([], [])
    except np.linalg.LinAlgError:
        return None
    logp += sum(float(tilt.log_mass.sum()) for tilt in tilts)
    mismatch = sum(tilt.mismatch for tilt in tilts) + (0 if conditional.is_quadratic else float(slope @ step))
    if not np.isfinite(logp + mismatch):
        return None
    return Sweep(stand_ins, start + step, precision, factor, logp, tilts, covariances, mismatch)


def _tilts(
    conditional: Conditional, factor: Factor, stand_ins: list[StandIn], predictors: list[Array], orders: list[int]
) -> tuple[list[Tilt], list[Values]]:
    """Each site's tilt, and the covariances of its parameters with its predictors."""
    tilts, covariances = [], []
    for site, entries in enumerate(conditional.covariances(factor)):
        covariance, by_block = conditional.designs[site].covariances(conditional.jacobians[site], entries)
        term = partial(conditional.site_value, site)
        tilts.append(sites.tilt(term, stand_ins[site], predictors[site][:, 0], covariance, orders[site]))
        covariances.append(by_block)
    return tilts, covariances
