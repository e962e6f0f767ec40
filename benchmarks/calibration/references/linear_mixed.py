"""Truth for Gaussian mixed models: the effects integrate out exactly, and quadrature handles the scales."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import linalg

from benchmarks.calibration.references.quadrature import Priors, integrate
from benchmarks.calibration.truth import Truth


class Effect(NamedTuple):
    """The term `design @ (scale * basis @ z)` of the mean, with z standard normal."""

    name: str
    design: np.ndarray
    basis: np.ndarray
    scale: str | None = None
    centred: bool = True  # whether the model's variable includes the scale


class _Conditional(NamedTuple):
    """The Gaussian posterior of z at given scales."""

    mean: np.ndarray
    precision_factor: np.ndarray  # upper triangular
    log_marginal: float


class _MixedModel:
    def __init__(self, y: np.ndarray, effects: Sequence[Effect]) -> None:
        self.y, self.effects = y, effects
        self.sizes = [effect.basis.shape[1] for effect in effects]
        self.design = np.hstack([effect.design @ effect.basis for effect in effects])
        self.gram, self.projection = self.design.T @ self.design, self.design.T @ y

    def condition(self, scales: dict[str, float]) -> _Conditional:
        sigma = scales["sigma"]
        ratio = np.repeat([scales.get(effect.scale, 1.0) for effect in self.effects], self.sizes) / sigma
        factor = linalg.cholesky(np.eye(len(ratio)) + np.outer(ratio, ratio) * self.gram, check_finite=False)
        mean = linalg.cho_solve((factor, False), ratio * self.projection / sigma, check_finite=False)
        residual = self.y / sigma - self.design @ (ratio * mean)
        deviance = residual @ residual + mean @ mean + len(self.y) * np.log(2 * np.pi * sigma**2)
        return _Conditional(mean, factor, -deviance / 2 - np.log(np.diag(factor)).sum())

    def log_marginals(self, **nodes: np.ndarray) -> np.ndarray:
        return np.array([[self._log_marginal(scales)] for scales in _each_node(nodes)])

    def draw_effects(self, nodes: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        rng = np.random.default_rng(0)
        z = np.array([_draw(self.condition(scales), rng) for scales in _each_node(nodes)])
        blocks = np.split(z, np.cumsum(self.sizes)[:-1], axis=1)
        return {
            effect.name: block @ effect.basis.T * (nodes.get(effect.scale, 1.0) if effect.centred else 1.0)
            for effect, block in zip(self.effects, blocks, strict=True)
        }

    def _log_marginal(self, scales: dict[str, float]) -> float:
        try:
            return self.condition(scales).log_marginal
        except linalg.LinAlgError:  # scales many orders of magnitude apart, where the posterior has no mass
            return -np.inf


def linear_mixed_truth(y: np.ndarray, effects: Sequence[Effect], priors: Priors, proper: bool = True) -> Truth:
    """`priors` covers the effects' scales and the noise, "sigma". An improper prior leaves no evidence."""
    model = _MixedModel(y, effects)
    integral = integrate(priors, model.log_marginals)
    truth = integral.truth(**model.draw_effects(integral.nodes))
    return truth if proper else replace(truth, log_evidence=None)


def precision_basis(precision: np.ndarray) -> np.ndarray:
    return np.linalg.cholesky(np.linalg.inv(precision))


def _each_node(nodes: dict[str, np.ndarray]) -> Iterator[dict[str, float]]:
    return (dict(zip(nodes, row, strict=True)) for row in np.hstack(list(nodes.values())))


def _draw(conditional: _Conditional, rng: np.random.Generator) -> np.ndarray:
    noise = rng.normal(size=len(conditional.mean))
    return conditional.mean + linalg.solve_triangular(conditional.precision_factor, noise, check_finite=False)
