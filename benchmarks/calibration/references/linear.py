"""Truth for Gaussian outcomes whose mean is linear in some weights: a grid for the rest, with those integrated out."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from benchmarks.calibration.references.grid import as_columns, grid_samples
from benchmarks.calibration.references.quadrature import Priors
from benchmarks.calibration.references.sample import Sample, map_chunks

type Products = tuple[np.ndarray, np.ndarray]  # XᵀX and Xᵀy, after any leading axes

LEAST_NOISE = 1e-4  # keeps the precision invertible in far cells, where the residuals leave no mass


class Linear(NamedTuple):
    """y ~ N(X weights, sigma), with weights ~ N(0, `prior_sd`). Sigma is 1 unless it is among the parameters."""

    y: np.ndarray
    products: Callable[..., Products]  # of the other parameters, as a grid's log likelihood takes them
    prior_sd: float

    def log_marginal(self, **parameters: np.ndarray) -> np.ndarray:
        precision, shift, variance = self.condition(**parameters)
        explained = np.sum(shift * np.linalg.solve(precision, shift), axis=-2)
        log_determinant = np.linalg.slogdet(self.prior_sd**2 * precision)[1][..., None]
        deviance = self.y @ self.y / variance - explained + len(self.y) * np.log(2 * np.pi * variance)
        return -(deviance + log_determinant) / 2

    def draw(self, rng: Generator, **parameters: np.ndarray) -> np.ndarray:
        precision, shift, _ = self.condition(**parameters)
        noise = np.linalg.cholesky(precision) @ rng.normal(size=shift.shape)
        return np.linalg.solve(precision, shift + noise)[..., 0]

    def condition(self, sigma: np.ndarray | Sequence[float] = (1.0,), **others: np.ndarray) -> tuple[np.ndarray, ...]:
        """The weights' precision, its product with their mean as a column, and the noise's variance."""
        gram, projection = self.products(**others)
        variance = np.maximum(sigma, LEAST_NOISE) ** 2
        precision = gram / variance[..., None] + np.eye(gram.shape[-1]) / self.prior_sd**2
        return precision, (projection / variance)[..., None], variance


def column_products(columns: Sequence[np.ndarray], y: np.ndarray) -> Products:
    """The columns are not stacked, so each is computed only along the axes of a grid that it depends on."""
    gram = _stacked([np.vecdot(*pair) for pair in product(columns, repeat=2)])
    return gram.reshape(*gram.shape[:-1], len(columns), -1), _stacked([column @ y for column in columns])


def linear_samples(
    linear: Linear, priors: Priors, positive: Sequence[int] = (), points: Mapping[str, int] = MappingProxyType({})
) -> Iterator[Sample]:
    """Of the priors' parameters and of "weights". Those listed in `positive` have half-normal priors."""
    rng = np.random.default_rng(1)
    for sample in grid_samples(priors, linear.log_marginal, points):
        weights = map_chunks(lambda **chunk: linear.draw(rng, **chunk), as_columns(sample.draws))
        log_evidence = sample.log_evidence + len(positive) * np.log(2)
        whole = sample._replace(draws=sample.draws | {"weights": weights}, log_evidence=log_evidence)
        yield whole.where(np.all(weights[:, list(positive)] > 0, axis=1))


def normal_log_likelihood(y: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Of all of y, from its sufficient statistics."""
    return -len(y) / 2 * (np.log(2 * np.pi * variance) + (y.var() + (y.mean() - mean) ** 2) / variance)


def draw_effects(
    rng: Generator, y: np.ndarray, se: np.ndarray | float, mu: np.ndarray, tau: np.ndarray, centred: bool
) -> np.ndarray:
    """Draws × effects from N(mu, tau), each seen as y with error se. Unless centred, their standard scores."""
    mu, tau = mu.reshape(-1, 1), tau.reshape(-1, 1)
    total_sd = np.hypot(tau, se)
    z = rng.normal(tau * (y - mu) / total_sd**2, se / total_sd)
    return mu + tau * z if centred else z


def _stacked(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return np.stack(np.broadcast_arrays(*arrays), axis=-1)
