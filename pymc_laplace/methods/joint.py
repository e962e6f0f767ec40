"""The nested approximation as a distribution over all parameters."""

from dataclasses import dataclass

import numpy as np

from pymc_laplace.arrays import Array
from pymc_laplace.methods import importance
from pymc_laplace.methods.check import FEWEST_EFFECTIVE, resample
from pymc_laplace.methods.conditional import Split
from pymc_laplace.methods.exploration import Marginal, explore
from pymc_laplace.methods.inner import Integrator
from pymc_laplace.methods.latent_draws import LatentDraws
from pymc_laplace.methods.outer import Peak
from pymc_laplace.methods.target import Estimate


@dataclass(frozen=True)
class Draws:
    points: Array
    logq: Array
    log_normalizer: Estimate
    ess: float


@dataclass(frozen=True)
class Joint:
    """With no hyperparameters, `marginal` is None."""

    model: Split
    marginal: Marginal | None
    latent: LatentDraws

    @classmethod
    def around(cls, peak: Peak, integrate: Integrator, rng: np.random.Generator) -> "Joint":
        if not len(peak.centre):
            return cls(integrate.model, None, LatentDraws(peak.nodes, None))
        marginal = explore(integrate, peak, rng)
        return cls(integrate.model, marginal, LatentDraws(marginal.nodes, marginal.surrogate))

    @property
    def interpolation_error(self) -> float:
        return self.marginal.error if self.marginal else 0.0

    def sample(self, count: int, rng: np.random.Generator, wanted: Array | None = None) -> Draws:
        """Only the `wanted` coordinates are drawn, and `logq` means nothing unless that is all of them."""
        hyper, model = self._hyper(count, rng), self.model
        wanted = np.arange(len(model.latent_index) + len(model.hyper_index)) if wanted is None else wanted
        points, is_latent = np.empty((count, len(wanted))), np.isin(wanted, model.latent_index)
        own = np.searchsorted(model.latent_index, wanted[is_latent])
        logq = self.latent.fill(points, np.flatnonzero(is_latent), own, hyper.points, rng)
        values, log_jacobian = model.chart.to_model(hyper.points), model.chart.log_jacobian(hyper.points)
        points[:, ~is_latent] = values[:, np.searchsorted(model.hyper_index, wanted[~is_latent])]
        return Draws(points, hyper.logq - log_jacobian + logq, hyper.log_normalizer, hyper.ess)

    def _hyper(self, count: int, rng: np.random.Generator) -> Draws:
        if self.marginal is None:
            return Draws(np.zeros((count, 0)), np.zeros(count), Estimate(self.latent.centre.logp, 0), np.inf)
        wanted = max(1.5 * count, 3 * FEWEST_EFFECTIVE)
        sample = importance.weighted_sample(self.marginal.surrogate, self.marginal.proposal, wanted, rng)
        chosen, normalizer = resample(sample.weights.values, count, rng), sample.weights.log_mean
        return Draws(sample.points[chosen], sample.logp[chosen] - normalizer.value, normalizer, sample.weights.ess)


def whole(model: Split, hyper: Array, latent: Array) -> Array:
    point = np.empty(len(hyper) + len(latent))
    point[model.hyper_index], point[model.latent_index] = model.chart.to_model(hyper), latent
    return point
