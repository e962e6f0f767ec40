"""The hyperparameters' marginal: ln p(θ, y), with the latent block integrated out.

It is a function of θ alone. Each evaluation starts from the nearest earlier one, but that is only a cache: it
changes no value by more than `TOLERANCE`.
"""

from collections import deque
from dataclasses import dataclass, replace

import numpy as np

from pymc_laplace.linalg.base import Precision
from pymc_laplace.methods.gaussian.newton import TRIAL_STEPS, Climb, Ending, climb
from pymc_laplace.methods.nested import clusters, sites
from pymc_laplace.methods.nested.conditional import Conditional, Exact, Split
from pymc_laplace.methods.nested.propagation import CONVERGED, Sweep, converge
from pymc_laplace.methods.nested.sites import StandIn
from pymc_laplace.support import progress
from pymc_laplace.support.arrays import Array

TOLERANCE = 1e-4
"""On the log density: a change this small moves no moment by more than about as many sds."""
_USABLE = 10 * CONVERGED
"""Sweeps that end with a larger mismatch have not converged."""
_REMEMBERED_NUMBERS, _FEWEST_REMEMBERED, _MOST_REMEMBERED = 2e7, 3, 60
"""A budget of 160 MB for warm starts. The fewest hold a central difference, and the most keep the look-up quick."""
_EXACT_SDS, _PROBES = 500, 16
"""Without sites, only ratios of sds between nodes are used. In a large block, common random numbers estimate them."""
_MODE_TOLERANCE = 1e-8
"""On the squared Newton decrement: 1e-4 sd, since sweeps follow."""


@dataclass(frozen=True)
class HyperNode:
    """ln p(θ, y), and the latent block's moments given θ. `skew` and `stretch` correct N(mean, precision⁻¹)."""

    hyper: Array
    logp: float
    mean: Array
    precision: Precision
    sd: Array
    stretch: Array | float = 1.0
    skew: Array | float = 0.0
    is_converged: bool = True


class _WarmStarts:
    """The latest solutions, as many as fit in memory."""

    def __init__(self) -> None:
        self._recent: deque[tuple[Array, Array, list[StandIn]]] = deque()

    def nearest(self, hyper: Array) -> tuple[Array, list[StandIn]] | None:
        return min(self._recent, key=lambda known: np.abs(known[0] - hyper).sum())[1:] if self._recent else None

    def add(self, hyper: Array, sweep: Sweep) -> None:
        self._recent.appendleft((hyper, sweep.mean, [tilt.matched for tilt in sweep.tilts]))
        numbers = len(sweep.mean) + sum(3 * tilt.shift.size for tilt in sweep.tilts)
        if len(self._recent) > np.clip(_REMEMBERED_NUMBERS // numbers, _FEWEST_REMEMBERED, _MOST_REMEMBERED):
            self._recent.pop()


@dataclass(frozen=True)
class Marginal:
    """`start` is a latent point of finite density, and `orders` are those of the sites' quadrature rules."""

    model: Split
    start: Array
    orders: tuple[int, ...]
    _probes: Array
    _cache: _WarmStarts

    @classmethod
    def of(cls, model: Split, start: Array) -> "Marginal":
        orders = tuple(sites.first_order(design.width) for design in model.designs)
        return cls(model, start, orders, np.random.default_rng(0).standard_normal((_PROBES, len(start))), _WarmStarts())

    def __call__(self, hyper: Array) -> HyperNode | None:
        """None where the latent block has no mode."""
        progress.advance(0, 1)
        conditional = self.model.given(hyper)
        sweep = self.solve(conditional, hyper)
        node = sweep and self._node(conditional, hyper, sweep)
        return node if node and np.isfinite(node.logp) and np.isfinite(node.mean).all() else None

    def suited_to(self, hyper: Array) -> "Marginal":
        """The marginal whose quadrature rules suit the rows at this value; this one, if its own do."""
        sweep = self.solve(self.model.given(hyper), hyper) if self.orders else None
        orders = tuple(map(sites.order_for, sweep.tilts)) if sweep else self.orders
        return self if orders == self.orders else replace(self, orders=orders)

    def finer(self) -> "Marginal":
        return replace(self, orders=tuple(map(sites.finer_order, self.orders)))

    def solve(self, conditional: Conditional, hyper: Array) -> Sweep | None:
        warm = self._cache.nearest(hyper)
        sweep = converge(conditional, *warm, self.orders) if warm and conditional.is_quadratic else None
        if sweep is None or sweep.mismatch > _USABLE:
            sweep = self._from_mode(conditional, warm[0] if warm else self.start)
        if sweep:
            self._cache.add(hyper, sweep)
        return sweep

    def latent_mode(self, conditional: Conditional, start: Array) -> Climb | None:
        exact = Exact(conditional)
        for point in (start, self.start):
            if np.isfinite(exact.logp(point[None])[0]):
                return climb(exact, point, _MODE_TOLERANCE, TRIAL_STEPS)
        return None

    def _from_mode(self, conditional: Conditional, start: Array) -> Sweep | None:
        end = self.latent_mode(conditional, start)
        if end is None or end.factor is None or not (end.is_maximum or (end.ending is Ending.STUCK and self.orders)):
            return None
        stand_ins = [StandIn(*site) for site in Exact(conditional).derivatives(end.point)]
        return converge(conditional, end.point, stand_ins, self.orders)

    def _node(self, conditional: Conditional, hyper: Array, sweep: Sweep) -> HyperNode | None:
        logp, factor = sweep.logp + float(self.model.chart.log_jacobian(hyper)), sweep.factor
        if not sweep.tilts:
            is_cheap = conditional.size <= _EXACT_SDS
            variances = factor.variances if is_cheap else (factor.root(self._probes) ** 2).mean(axis=0)
            return HyperNode(hyper, logp, sweep.mean, sweep.precision, np.sqrt(variances))
        try:
            fix = clusters.correct(conditional.designs, sweep.tilts, sweep.covariances, factor)
        except np.linalg.LinAlgError:  # a cluster's own effects are collinear
            return None
        mean = sweep.mean + factor.solve(conditional.slope(sweep.mean, fix.slopes, with_rest=False))
        sd = np.sqrt(factor.variances)
        is_converged = sweep.mismatch < _USABLE
        return HyperNode(hyper, logp + fix.log_mass, mean, sweep.precision, sd, fix.stretch, fix.skew, is_converged)
