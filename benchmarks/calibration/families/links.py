"""Counts under the logit, probit and log links: simulated, observed in a model, and restated for their truth."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pymc as pm
from numpy.random import Generator
from numpy.typing import ArrayLike
from pytensor.tensor import TensorVariable
from scipy.special import gammaln, log_expit, log_ndtr, xlogy


class BinomialLink(NamedTuple):
    """The log likelihood of a count is `constant` plus the products of its two `statistics` and two `terms`."""

    inverse: Callable[[TensorVariable], TensorVariable]
    log_inverse: Callable[[np.ndarray], np.ndarray]

    def simulate(self, rng: Generator, predictor: np.ndarray, trials: ArrayLike) -> np.ndarray:
        return rng.binomial(trials, np.exp(self.log_inverse(predictor)))

    def observe(self, predictor: TensorVariable, y: np.ndarray, trials: ArrayLike) -> None:
        if np.all(np.equal(trials, 1)):
            pm.Bernoulli("y", self.inverse(predictor), observed=y)
        else:
            pm.Binomial("y", trials, self.inverse(predictor), observed=y)

    def statistics(self, y: np.ndarray, trials: ArrayLike) -> np.ndarray:
        return np.column_stack([y, trials - y])

    def terms(self, predictor: np.ndarray) -> list[np.ndarray]:
        return [self.log_inverse(predictor), self.log_inverse(-predictor)]

    def constant(self, y: np.ndarray, trials: ArrayLike) -> float:
        return np.sum(gammaln(trials + 1) - gammaln(y + 1) - gammaln(trials - y + 1))


class PoissonLink:
    """As `BinomialLink`, with an exposure for the trials."""

    inverse = staticmethod(pm.math.exp)

    def simulate(self, rng: Generator, predictor: np.ndarray, exposure: ArrayLike) -> np.ndarray:
        return rng.poisson(exposure * np.exp(predictor))

    def observe(self, predictor: TensorVariable, y: np.ndarray, exposure: ArrayLike) -> None:
        pm.Poisson("y", exposure * self.inverse(predictor), observed=y)

    def statistics(self, y: np.ndarray, exposure: ArrayLike) -> np.ndarray:
        return np.column_stack(np.broadcast_arrays(y, exposure))

    def terms(self, predictor: np.ndarray) -> list[np.ndarray]:
        return [predictor, -np.exp(predictor)]

    def constant(self, y: np.ndarray, exposure: ArrayLike) -> float:
        return np.sum(xlogy(y, exposure) - gammaln(y + 1))


type Link = BinomialLink | PoissonLink

LOGIT = BinomialLink(pm.math.invlogit, log_expit)
PROBIT = BinomialLink(pm.math.invprobit, log_ndtr)
POISSON = PoissonLink()
