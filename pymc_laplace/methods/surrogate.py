"""The hyperparameters' posterior, interpolated between nodes that are added until it predicts new ones."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import interpolate, spatial

from pymc_laplace.arrays import Array
from pymc_laplace.methods import importance
from pymc_laplace.methods.check import resample
from pymc_laplace.methods.conditional import Split
from pymc_laplace.methods.inner import Integrator, Node
from pymc_laplace.methods.outer import Peak
from pymc_laplace.methods.proposal import Component, Mixture, usual_degrees

_FAR, _DEEP = 3.5, 5.0
"""The first step along each axis, in sds, and the fall in log density at which an axis is left."""
_TOLERANCE = 0.03
_WORK, _FEWEST_ALLOWED, _MOST_NODES = 1.5e9, 40, 1_200


class Surrogate:
    """The exact prior, times a radial basis interpolant of the marginal likelihood."""

    def __init__(self, model: Split, peak: Peak, nodes: list[Node], holes: list[Array]) -> None:
        self._model, self._peak, self.size = model, peak, len(peak.centre)
        self._whitener = np.linalg.inv(peak.root)
        logp = np.array([node.logp for node in nodes] + [-np.inf] * len(holes))
        hyper = np.array([node.hyper for node in nodes] + holes)
        # A cliff would make the interpolant ring, so depths that cannot matter are flattened.
        floor = logp.max() - 10 - self.size
        self._logp = np.where(logp < floor, floor - 2 * np.log1p(np.minimum(np.abs(floor - logp), 100) / 2), logp)
        self._white = self._whiten(hyper)
        self._likelihood = self._fit(
            hyper, self._logp - np.maximum(model.hyper_prior(hyper), model.hyper_prior(peak.centre[None]) - 100), 2
        )
        self.cost = 15.0 * len(hyper)

    def _whiten(self, hyper: Array) -> Array:
        return (hyper - self._peak.centre) @ self._whitener.T

    def _warp(self, hyper: Array) -> Array:
        """Near zero a likelihood is smooth in a scale itself, and flat in its logarithm."""
        offset = hyper - self._peak.centre
        bent = np.sqrt(2) * (np.arcsinh(np.exp(np.minimum(offset, 300))) - np.arcsinh(1))
        return np.where(self._model.is_scale, bent, offset) @ self._whitener.T

    def _fit(self, hyper: Array, values: Array, degree: int) -> Callable[[Array], Array]:
        kernel = "quintic" if degree == 2 and self.size <= 2 else "cubic"
        fitted = interpolate.RBFInterpolator(self._warp(hyper), values, kernel=kernel, degree=degree, smoothing=1e-4)
        return lambda points: fitted(self._warp(points))

    def interpolator(self, nodes: list[Node], values: Array) -> Callable[[Array], Array]:
        degree = 2 if len(nodes) >= (self.size + 1) * (self.size + 2) else 1
        return self._fit(np.array([node.hyper for node in nodes]), values, degree)

    def nearest(self, nodes: list[Node], hyper: Array) -> Array:
        return spatial.distance.cdist(
            self._whiten(hyper), self._whiten(np.array([node.hyper for node in nodes]))
        ).argmin(axis=1)

    def logp(self, points: Array) -> Array:
        """Far from all nodes, it may not rise much above the nearest one, and then it falls."""
        distances = spatial.distance.cdist(self._whiten(points), self._white, "sqeuclidean")
        closest = distances.argmin(axis=1)
        gap, reach = np.sqrt(distances[np.arange(len(points)), closest]), 1.5 + np.sqrt(self.size)
        ceiling = np.minimum(self._logp[closest] + 1 + 3 * np.minimum(gap, reach), self._logp.max() + 1 + self.size / 2)
        with np.errstate(all="ignore"):
            value = self._model.hyper_prior(points) + self._likelihood(points)
        return np.where(np.isnan(value), -np.inf, np.minimum(value, ceiling - 2 * np.maximum(gap - reach, 0)))


@dataclass(frozen=True)
class Marginal:
    """`error` estimates the worst bias of a mean or an sd, in sds, that interpolation leaves."""

    surrogate: Surrogate
    proposal: Mixture
    nodes: list[Node]
    error: float


def explore(integrate: Integrator, peak: Peak, rng: np.random.Generator) -> Marginal:
    size, nodes, holes = len(peak.centre), list(peak.nodes), []

    def add(hyper: Array) -> float:
        node = integrate(hyper)
        nodes.append(node) if node else holes.append(hyper)
        return node.logp if node else -np.inf

    is_enclosed = _walk_axes(add, peak)
    proposal = Mixture((Component(1.0, peak.centre, peak.root, usual_degrees(size)),))
    most = int(np.clip(_WORK / integrate.model.cost, _FEWEST_ALLOWED + 8 * size**2, _MOST_NODES))
    fewest = min(int(2e7 / integrate.model.cost), 12 * size)
    error = np.inf
    while True:
        surrogate = Surrogate(integrate.model, peak, nodes, holes)
        if error < _TOLERANCE or not is_enclosed or len(nodes) + len(holes) >= most:
            return Marginal(surrogate, proposal, nodes, error)
        proposal, fresh, weights = _fresh_points(surrogate, proposal, max(4 + 2 * size, fewest, len(nodes) // 2), rng)
        residuals = np.array([add(hyper) for hyper in fresh]) - surrogate.logp(fresh)
        error = _remaining_error(residuals, weights, len(nodes))


def _walk_axes(add: Callable[[Array], float], peak: Peak) -> bool:
    """Along each marginal's ridge, in growing steps, until the density is negligible. False if it never is."""
    top = max(node.logp for node in peak.nodes)
    covariance = peak.root @ peak.root.T
    for direction in covariance / np.sqrt(covariance.diagonal())[:, None]:
        for sign in (1, -1):
            length = _FAR
            fall = top - add(peak.centre + sign * length * direction)
            if fall > 4 * _DEEP:
                add(peak.centre + sign * length / 2 * direction)
            while fall < _DEEP and length < 100:
                length *= 1.7
                fall = top - add(peak.centre + sign * length * direction)
            if fall < _DEEP:
                return False
    return True


def _fresh_points(
    surrogate: Surrogate, proposal: Mixture, count: int, rng: np.random.Generator
) -> tuple[Mixture, Array, Array]:
    """Points from a flattened surrogate, which reach into the tails, with weights that undo the flattening."""
    sample = importance.draw(surrogate, proposal, 1_000 + 100 * surrogate.size, rng)
    if sample.weights.efficiency < 0.3:
        proposal, sample, _ = importance.adapt(surrogate, proposal, rng)
    power = 1 - 0.6 / np.sqrt(surrogate.size)
    flattened = sample.log_ratios - (1 - power) * np.where(np.isfinite(sample.logp), sample.logp, 0)
    order = np.argsort(sample.logp)
    chosen = order[
        np.unique(
            resample(
                np.exp(np.minimum(flattened, np.quantile(flattened, 0.99, method="higher")) - flattened.max())[order],
                count,
                rng,
            )
        )
    ]
    weights = np.exp((1 - power) * (sample.logp[chosen] - sample.logp[chosen].max()))
    return proposal, sample.points[chosen], weights / weights.sum()


def _remaining_error(residuals: Array, weights: Array, count: int) -> float:
    """The density's relative error bounds any moment's. Spread over many nodes, it mostly averages out."""
    relative = np.expm1(np.minimum(residuals, 3))
    spread = float(np.sqrt(weights @ relative**2))
    return spread * min(1, 2.5 / np.sqrt(count)) * (1 + spread)
