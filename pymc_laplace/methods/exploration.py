"""The choice of nodes for the hyperparameters: they are added until the surrogate predicts new ones."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy  # its submodules load on first use

from pymc_laplace.arrays import Array
from pymc_laplace.methods import importance
from pymc_laplace.methods.check import moment_errors, resample
from pymc_laplace.methods.conditional import Split
from pymc_laplace.methods.inner import Integrator, Node
from pymc_laplace.methods.outer import Peak
from pymc_laplace.methods.proposal import Component, Mixture, usual_degrees
from pymc_laplace.methods.psis import smoothed
from pymc_laplace.methods.surrogate import DEEP, Surrogate

_FAR = 4.3
"""The first step along each axis, in sds."""
_TOLERANCE, _HOPELESS, _FAIR_TRIAL = 0.03, 0.2, 240
_NECK_WORK, _MOST_IN_NECK, _NECK_GAP = 2e7, 40, 0.15
_SAMPLE, _ADAPTATION = 2_500, 30_000
_WORK, _FEWEST_ALLOWED, _MOST_NODES = 1.5e9, 40, 1_200


@dataclass(frozen=True)
class Marginal:
    """`error` estimates the worst bias of a mean or an sd, in sds, that interpolation leaves."""

    surrogate: Surrogate
    proposal: Mixture
    nodes: list[Node]
    error: float


def explore(integrate: Integrator, peak: Peak, rng: np.random.Generator) -> Marginal:
    """Add nodes until the surrogate predicts them, and until taking them in no longer changes its moments."""
    model, size, nodes, holes = integrate.model, len(peak.centre), list(peak.nodes), []

    def add(hyper: Array) -> float:
        node = integrate(hyper)
        nodes.append(node) if node else holes.append(hyper)
        return node.logp if node else -np.inf

    is_enclosed = _walk_axes(add, peak, model)
    proposal = Mixture((Component(1.0, peak.centre, peak.root, usual_degrees(size)),))
    most = int(np.clip(_WORK / model.cost, _FEWEST_ALLOWED + 8 * size**2, _MOST_NODES))
    fewest = max(4 + 2 * size, min(int(2e7 / model.cost), 12 * size))
    previous, error, best = None, np.inf, np.inf
    while True:
        surrogate = Surrogate(model, peak, nodes, holes)
        sample = importance.draw(surrogate, proposal, _SAMPLE, rng)
        if sample.weights.efficiency < 0.4:
            proposal, sample, _ = importance.adapt(surrogate, proposal, rng, _ADAPTATION)
        if previous:
            error = max(error, _change(previous, sample, model.is_scale) / 2)
        best = min(best, error)
        is_hopeless = previous is not None and best > _HOPELESS and len(nodes) > _FAIR_TRIAL
        if error < _TOLERANCE or not is_enclosed or is_hopeless or len(nodes) + len(holes) >= most:
            if error < _HOPELESS:
                _fill_neck(add, sample, nodes, model)
            return Marginal(surrogate, proposal, nodes, error if is_enclosed else np.inf)
        fresh, masses = _fresh_points(surrogate, sample, max(fewest, len(nodes) // 2), rng)
        residuals = np.array([add(hyper) for hyper in fresh]) - surrogate.logp(fresh)
        previous, error = surrogate, _remaining_error(residuals, masses, len(nodes))


def _fill_neck(add: Callable[[Array], float], sample: importance.Sample, nodes: list[Node], model: Split) -> None:
    """The likelihood needs few nodes at tiny scales, but the latent correlations there keep changing."""
    if not model.is_scale.any():
        return
    points = sample.points[sample.weights.values > 0.02 / len(sample.points)]
    known = np.array([node.hyper for node in nodes])[:, model.is_scale]
    gaps = scipy.spatial.distance.cdist(points[:, model.is_scale], known, "chebyshev").min(axis=1)
    for _ in range(int(min(_NECK_WORK / model.cost, _MOST_IN_NECK))):
        if gaps.max() < _NECK_GAP:
            break
        add(chosen := points[gaps.argmax()])
        gaps = np.minimum(gaps, np.abs(points - chosen)[:, model.is_scale].max(axis=1))


def _change(previous: Surrogate, sample: importance.Sample, is_scale: Array) -> float:
    """The largest difference in a mean or an sd between the sample's target and `previous`."""
    earlier = smoothed(np.nan_to_num(sample.log_ratios + previous.logp(sample.points) - sample.logp, nan=-np.inf))
    values = np.hstack([sample.points, np.exp(np.minimum(sample.points[:, is_scale], 300))])
    return max(moment_errors(values, sample.weights.values, earlier.values))


def _walk_axes(add: Callable[[Array], float], peak: Peak, model: Split) -> bool:
    """Along each marginal's ridge, in growing steps, until the density is negligible. False if it never is."""
    top, covariance = peak.top.logp, peak.root @ peak.root.T
    for axis, sign in itertools.product(range(len(covariance)), (1, -1)):
        ridge = partial(
            _on_ridge, peak.centre, sign * covariance[axis] / np.sqrt(covariance[axis, axis]), axis, model.is_scale
        )
        length = _FAR
        fall = top - add(ridge(length))
        if fall > 2 * DEEP or fall < DEEP:
            add(ridge(length / 2))
        while fall < DEEP and length < 200:
            length *= 1.6
            fall = top - add(ridge(length))
        if fall < DEEP:
            return False
    return True


def _on_ridge(centre: Array, direction: Array, axis: int, is_scale: Array, length: float) -> Array:
    """As a scale shrinks, the others make up for its variance, so their path is straight in variances."""
    offset = length * direction
    if not (is_scale[axis] and direction[axis] < 0):
        return centre + offset
    others = direction * np.expm1(2 * offset[axis]) / (2 * direction[axis])
    others = np.where(is_scale, np.log1p(np.maximum(2 * others, -0.9)) / 2, others)
    return centre + np.where(np.arange(len(centre)) == axis, offset, others)


def _fresh_points(
    surrogate: Surrogate, sample: importance.Sample, count: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Points to test the surrogate at, and the share of its mass nearest to each.

    Half are typical draws. The others are those furthest from any node, from a flattened surrogate.
    """
    flattening = 0.5 / np.sqrt(surrogate.size) * np.where(np.isfinite(sample.logp), sample.logp, 0)
    pool = np.unique(resample(smoothed(sample.log_ratios - flattening).values, max(600, 4 * count), rng))
    chosen = list(np.unique(resample(sample.weights.values, count // 2, rng)))
    places = surrogate.warp(sample.points)
    gaps = scipy.spatial.distance.cdist(places[pool], np.vstack([surrogate.places, places[chosen]])).min(axis=1)
    while len(chosen) < count and gaps.max() > 0:
        chosen.append(pool[gaps.argmax()])
        gaps = np.minimum(gaps, np.linalg.norm(places[pool] - places[chosen[-1]], axis=1))
    nearest = scipy.spatial.distance.cdist(places, places[chosen], "sqeuclidean").argmin(axis=1)
    return sample.points[chosen], np.bincount(nearest, sample.weights.values, len(chosen))


def _remaining_error(residuals: Array, weights: Array, count: int) -> float:
    """The density's relative error bounds any moment's. Spread over many nodes, it mostly averages out."""
    relative = np.expm1(np.minimum(residuals, 3))
    spread = float(np.sqrt(weights @ relative**2))
    return spread * min(1, 2.5 / np.sqrt(count)) * (1 + spread)
