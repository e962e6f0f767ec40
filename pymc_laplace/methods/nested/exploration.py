"""The choice of nodes for the hyperparameters: they are added until the surrogate predicts new ones."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pymc_laplace.checks.psis import resample, smoothed
from pymc_laplace.checks.weights import weighted_errors
from pymc_laplace.contracts.approximation import Refusal
from pymc_laplace.methods.importance.adaptation import adapt
from pymc_laplace.methods.importance.mixture import Component, Mixture, usual_degrees
from pymc_laplace.methods.importance.weighting import Weighted, weigh
from pymc_laplace.methods.nested.conditional import Outer
from pymc_laplace.methods.nested.marginal import HyperNode
from pymc_laplace.methods.nested.outline import covering, outline
from pymc_laplace.methods.nested.peak import Peak
from pymc_laplace.methods.nested.radial import distances
from pymc_laplace.methods.nested.surrogate import DEEP, Surrogate
from pymc_laplace.support.arrays import Array

_TOLERANCE, _HOPELESS = 0.03, 0.2
"""In sds: the error at which the surrogate is done, and above which it is no use even as a proposal."""
_FRONTIER = 4.0
"""Mass that is held back by more than this lies so far from all nodes that the trend says nothing of it."""
_HIGH, _MOST_PUSHES = 4.0, 6
"""A node within this fall is near enough to a ridge's crest to step along it; and a budget, for ten times as far."""
_PATIENCE = 240
"""A surrogate that is still hopeless with so many nodes is given up."""
_NECK_WORK, _MOST_IN_NECK, _NECK_SPACING = 2e7, 40, 0.15
"""A budget, and the spacing of nodes in a log scale. Without them, the calibration study has wrong evidences."""
_SAMPLE, _ADAPTATION, _LEAST_EFFICIENCY = 2_500, 30_000, 0.4
"""Draws that give the surrogate's means to about `_TOLERANCE` at the least efficiency, and a budget to restore that."""
_WORK, _FEWEST_ALLOWED, _MOST_NODES = 1.5e9, 40, 1_200
"""A budget of about 1.5 s for nodes, and bounds on their number. Interpolating them takes cubic time."""
_NOT_INTERPOLATED = Refusal("the hyperparameters' posterior is too irregular to integrate over")
_ALLOWED_PER_ENTRY = 8
"""Further nodes for each entry of the Hessian, with which the trend's terms grow."""
_ROUND_BASE, _ROUND_PER_AXIS, _CHEAP_ROUND_PER_AXIS = 4, 2, 12
"""The fewest test points of a round: a few and one for each side of each axis, or more where they are cheap."""
_FLATTENING = 0.5
"""The density's power is lowered by this over √size, which moves draws out by about a third of an sd."""
_FEWEST_IN_POOL, _POOL_PER_POINT = 600, 4
"""Candidates from which the farthest are picked. Any ample number would do."""
_LARGEST_RESIDUAL, _AVERAGING = 3, 2.5
"""A cap, so that one miss counts as a factor of 20 at most; and an allowance on the 1/√nodes of independent errors."""


@dataclass(frozen=True)
class Explored:
    """`error` estimates the worst bias of a mean or an sd, in sds, that interpolation leaves."""

    surrogate: Surrogate
    proposal: Mixture
    nodes: list[HyperNode]
    error: float
    has_gaps: bool
    """Whether the inner step failed where the surrogate has mass."""


class _Nodes:
    """Those evaluated so far. At `holes` the density is zero, and at `gaps` the inner step failed to find it."""

    def __init__(self, peak: Peak) -> None:
        self._peak, self.nodes = peak, list(peak.nodes)
        self.holes, self.gaps = list[Array](), list[Array]()

    def add(self, hyper: Array) -> float:
        """The log density, which is NaN at a gap."""
        marginal = self._peak.marginal
        if (node := marginal(hyper)) and node.is_converged:
            self.nodes.append(node)
            return node.logp
        is_possible = marginal.is_possible(hyper, self._peak.top.mean)
        (self.gaps if is_possible else self.holes).append(hyper)
        return np.nan if is_possible else -np.inf

    def push_frontier(self, surrogate: Surrogate) -> bool:
        """Step on from the outermost high node on each side, until the density is negligible.

        A surrogate is tested only where it has mass, so it could end a curved ridge early. Returns whether it did.
        """
        peak, has_moved = self._peak, False
        high = np.array([node.hyper for node in self.nodes if node.logp > peak.top.logp - _HIGH])
        for outward in np.vstack([np.eye(surrogate.size), -np.eye(surrogate.size)]):
            point = high[(high @ outward).argmax()]
            for _ in range(_MOST_PUSHES):
                point = point + outward * max((point - peak.centre) @ outward / 2, abs(peak.sd @ outward))
                if not (logp := self.add(point)) > peak.top.logp - DEEP:
                    break
                has_moved |= logp > surrogate.logp(point[None])[0] + 1
        return has_moved

    def has_gaps_in(self, surrogate: Surrogate) -> bool:
        return bool(self.gaps) and surrogate.logp(np.array(self.gaps)).max() > self._peak.top.logp - DEEP

    def surrogate(self) -> Surrogate | None:
        try:
            return Surrogate(self._peak, self.nodes, self.holes)
        except np.linalg.LinAlgError:  # the nodes lie in a plane
            return None


def explore(peak: Peak, rng: np.random.Generator, is_only_hope: bool = False) -> Explored | Refusal:
    """Add nodes until the surrogate predicts them, and until taking them in no longer changes its moments.

    `is_only_hope` lifts the budgets, where any other method would take far more evaluations.
    """
    model, size = peak.marginal.model, len(peak.centre)
    known = _Nodes(peak)
    if (found := outline(known.add, peak)) is None:
        return Refusal("the hyperparameters' density does not fall off")
    proposal = Mixture((Component(1.0, peak.centre, peak.root, usual_degrees(size)),), tuple(found.arms))
    cost, tolerance = (1.0, _TOLERANCE / 2) if is_only_hope else (model.cost, _TOLERANCE)
    most = int(np.clip(_WORK / cost, _FEWEST_ALLOWED + _ALLOWED_PER_ENTRY * size**2, _MOST_NODES))
    if_cheap = min(int(_NECK_WORK / cost), _CHEAP_ROUND_PER_AXIS * size)
    fewest = max(_ROUND_BASE + _ROUND_PER_AXIS * size, if_cheap)
    previous, error, best = None, np.inf, np.inf
    while surrogate := known.surrogate():
        proposal = covering(proposal, known.nodes, peak)
        sample = weigh(surrogate, proposal, _SAMPLE, rng)
        if sample.weights.efficiency < _LEAST_EFFICIENCY:
            proposal, sample, _ = adapt(surrogate, proposal, rng, _ADAPTATION)
        hidden = _hidden_mass(surrogate, sample, model)
        if previous:
            error = max(error, _change(previous, sample) / 2, hidden.sum())
        if error < tolerance and size > 1 and not found.is_gaussian and known.push_frontier(surrogate):
            error = 2 * tolerance
        best = min(best, error)
        count = len(known.nodes) + len(known.holes) + len(known.gaps)
        if error < tolerance or count >= most or (previous and best > _HOPELESS and count > _PATIENCE):
            if not error < _HOPELESS:
                break
            proposal = covering(proposal, known.nodes, peak)
            _fill_neck(known.add, weigh(surrogate, proposal, _SAMPLE, rng), known.nodes, model)
            return Explored(surrogate, proposal, known.nodes, error, known.has_gaps_in(surrogate))
        fresh, masses = _fresh_points(surrogate, sample, max(fewest, len(known.nodes) // 2), rng)
        residuals = np.array([known.add(hyper) for hyper in fresh]) - surrogate.logp(fresh)
        for index in np.unique(resample(hidden, size + 1, rng)) if hidden.sum() > _TOLERANCE / 2 else []:
            known.add(sample.points[index])
        previous, error = surrogate, _remaining_error(np.nan_to_num(residuals), masses, len(known.nodes))
    return _NOT_INTERPOLATED


def _hidden_mass(surrogate: Surrogate, sample: Weighted, model: Outer) -> Array:
    """At each draw, the share of the mass that the surrogate holds back for want of a node nearby."""
    held_back = surrogate.unguarded(sample.points, model.hyper_prior(sample.points)) - sample.logp
    return sample.weights.values * np.expm1(np.clip(np.nan_to_num(held_back), 0, _FRONTIER))


def _fill_neck(add: Callable[[Array], float], sample: Weighted, nodes: list[HyperNode], model: Outer) -> None:
    """The likelihood needs few nodes at tiny scales, but the latent correlations there keep changing."""
    if not model.is_scale.any():
        return
    points = sample.points[sample.weights.values > 0.02 / len(sample.points)]
    known = np.array([node.hyper for node in nodes])[:, model.is_scale]
    gaps = distances(points[:, model.is_scale], known).min(axis=1)
    for _ in range(int(min(_NECK_WORK / model.cost, _MOST_IN_NECK))):
        if gaps.max() < _NECK_SPACING:
            break
        add(chosen := points[gaps.argmax()])
        gaps = np.minimum(gaps, np.linalg.norm((points - chosen)[:, model.is_scale], axis=1))


def _change(previous: Surrogate, sample: Weighted) -> float:
    """The largest difference in a mean or an sd between the sample's target and `previous`."""
    earlier = smoothed(np.nan_to_num(sample.log_ratios + previous.logp(sample.points) - sample.logp, nan=-np.inf))
    errors = weighted_errors(previous.on_both_scales(sample.points), sample.weights.values, earlier.values)
    return max(errors.mean.worst(), errors.sd.worst())


def _fresh_points(surrogate: Surrogate, sample: Weighted, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Points to test the surrogate at, and the share of its mass nearest to each.

    Half are typical draws. The others are those furthest from any node, from a flattened surrogate.
    """
    flattening = _FLATTENING / np.sqrt(surrogate.size) * np.where(np.isfinite(sample.logp), sample.logp, 0)
    flattened = smoothed(sample.log_ratios - flattening)
    pool = np.unique(resample(flattened.values, max(_FEWEST_IN_POOL, _POOL_PER_POINT * count), rng))
    chosen = list(np.unique(resample(sample.weights.values, count // 2, rng)))
    places = surrogate.warp(sample.points)
    gaps = distances(places[pool], np.vstack([surrogate.places, places[chosen]])).min(axis=1)
    while len(chosen) < count and gaps.max() > 0:
        chosen.append(pool[gaps.argmax()])
        gaps = np.minimum(gaps, np.linalg.norm(places[pool] - places[chosen[-1]], axis=1))
    nearest = distances(places, places[chosen]).argmin(axis=1)
    return sample.points[chosen], np.bincount(nearest, sample.weights.values, len(chosen))


def _remaining_error(residuals: Array, weights: Array, count: int) -> float:
    """The density's relative error bounds any moment's. Spread over many nodes, it mostly averages out."""
    relative = np.expm1(np.minimum(residuals, _LARGEST_RESIDUAL))
    spread = float(np.sqrt(weights @ relative**2))
    return spread * min(1, _AVERAGING / np.sqrt(count)) * (1 + spread)
