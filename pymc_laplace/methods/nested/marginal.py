"""The hyperparameters' marginal: ln p(θ, y), with the latent block integrated out.

A `Marginal` is a pure function of θ. It holds one solution from which every evaluation starts, and no call changes it.
"""

from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np

from pymc_laplace.linalg.base import Precision
from pymc_laplace.methods.gaussian.newton import TRIAL_STEPS, Climb, Ending, climb
from pymc_laplace.methods.nested import clusters, sites
from pymc_laplace.methods.nested.conditional import Conditional, Exact, Outer, Split
from pymc_laplace.methods.nested.propagation import CONVERGED, Sweep, converge
from pymc_laplace.methods.nested.sites import StandIn
from pymc_laplace.support import progress
from pymc_laplace.support.arrays import Array

_USABLE = 10 * CONVERGED
"""Sweeps that end with a larger mismatch have not converged."""
_LARGEST_CORRECTION = 1.0
"""In sds. The clusters' correction is a series, which has diverged if it moves a mean by more."""
_TIGHT = 2.0
"""Moves that cost this many times more together than one by one all push against the same constraint."""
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
    logp_se: float = 0.0
    """From a determinant that was estimated. Nearby nodes share the error."""


class NodeSource(Protocol):
    """What the outer step needs of a marginal."""

    @property
    def model(self) -> Outer: ...

    def __call__(self, hyper: Array) -> HyperNode | None: ...

    def suited_to(self, hyper: Array) -> Self: ...

    def is_possible(self, hyper: Array, latent: Array) -> bool:
        """Where there is no node: whether the density may yet be positive, judging by this latent point."""


@dataclass(frozen=True)
class Marginal:
    """`start` is a latent point of finite density, and `orders` are those of the sites' quadrature rules.

    Evaluations start from the latent mean and the stand-ins in `_solution`, once `suited_to` has found one.
    """

    model: Split
    start: Array
    orders: tuple[int, ...]
    _probes: Array
    _solution: tuple[Array, list[StandIn]] | None = None

    @classmethod
    def of(cls, model: Split, start: Array) -> Marginal:
        orders = tuple(sites.first_order(design.width) for design in model.designs)
        return cls(model, start, orders, np.random.default_rng(0).standard_normal((_PROBES, len(start))))

    def __call__(self, hyper: Array) -> HyperNode | None:
        """None where the latent block has no mode."""
        progress.advance(0, 1)
        conditional = self.model.given(hyper)
        return self.node_of(conditional, hyper, self.solve(conditional))

    def node_of(self, conditional: Conditional, hyper: Array, sweep: Sweep | None) -> HyperNode | None:
        node = sweep and self._node(conditional, hyper, sweep)
        if not (sweep and node and np.isfinite(node.logp) and np.isfinite(node.mean).all()):
            return None
        return replace(node, logp_se=sweep.factor.log_det_se / 2)

    def suited_to(self, hyper: Array) -> Marginal:
        """The marginal that starts from the solution at this value, with quadrature rules that suit the rows there."""
        is_solved_in_one_step = self._solution and not self.orders and self.model.is_gaussian_beside_sites
        if is_solved_in_one_step or (sweep := self.solve(self.model.given(hyper))) is None:
            return self
        solution = sweep.mean, [tilt.matched for tilt in sweep.tilts]
        return replace(self, orders=tuple(map(sites.order_for, sweep.tilts)), _solution=solution)

    def is_possible(self, hyper: Array, latent: Array) -> bool:
        return bool(np.isfinite(Exact(self.model.given(hyper)).logp(np.array([latent, self.start]))).any())

    def finer(self) -> Marginal:
        return replace(self, orders=tuple(map(sites.finer_order, self.orders)))

    def solve(self, conditional: Conditional) -> Sweep | None:
        known = self._solution
        sweep = converge(conditional, *known, self.orders) if known and conditional.is_quadratic else None
        if sweep is None or sweep.mismatch > _USABLE:
            return self._from_mode(conditional, known[0] if known else self.start)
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
        if not np.abs((mean - sweep.mean) / sd).max() < _LARGEST_CORRECTION:
            return HyperNode(hyper, logp, sweep.mean, sweep.precision, sd, is_converged=False)
        is_converged = sweep.mismatch < _USABLE
        node = HyperNode(hyper, logp + fix.log_mass, mean, sweep.precision, sd, is_converged=is_converged)
        return node if _breaks_a_constraint(sweep, sd, fix.skew) else replace(node, stretch=fix.stretch, skew=fix.skew)


def _breaks_a_constraint(sweep: Sweep, sd: Array, skew: Array) -> bool:
    """Whether skewing each marginal on its own would swamp a tightly held sum, such as that of an ICAR field.

    A skew γ moves a coordinate by γ (z² - 1) / 6 sds, which has the variance γ² / 18.
    """
    moves = sd * skew / np.sqrt(18)
    return bool(moves @ sweep.precision.times(moves) > _TIGHT * (moves**2 @ sweep.precision.diagonal()) + 1)
