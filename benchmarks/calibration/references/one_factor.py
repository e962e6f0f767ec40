"""Truth for generalised linear models with one varying intercept, by quadrature within each group.

Group g has a control and a treated cell, with linear predictors `effect[g]` and `effect[g] + beta`,
where `effect[g] = mu + tau * z[g]`. Groups with the same data are integrated once.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.special import logsumexp, softmax

from benchmarks.calibration.references.quadrature import Priors, integrate
from benchmarks.calibration.references.sample import map_chunks
from benchmarks.calibration.truth import Truth

Z, STEP = np.linspace(-6, 6, 161, retstep=True)
LOG_PRIOR_MASS = stats.norm.logpdf(Z) + np.log(STEP)


class Cells(NamedTuple):
    """Data whose log likelihood is `constant` + Σ (events × η − exposure × cumulant(η))."""

    events: np.ndarray  # groups × 2
    exposure: np.ndarray
    cumulant: Callable[[np.ndarray], np.ndarray]
    constant: float


class _Patterns:
    def __init__(self, cells: Cells) -> None:
        self.cumulant = cells.cumulant
        self.data, self.of_group, self.counts = np.unique(
            np.hstack([cells.events, -cells.exposure]).astype(float), axis=0, return_inverse=True, return_counts=True
        )
        self.rng = np.random.default_rng(0)

    def log_marginals(self, **nodes: np.ndarray) -> np.ndarray:
        return self.counts * logsumexp(self._log_joint(**nodes), axis=-1)

    def draw_z(self, **nodes: np.ndarray) -> np.ndarray:
        cumulative = softmax(self._log_joint(**nodes), axis=-1).cumsum(axis=-1)
        index = (cumulative < self.rng.random((*cumulative.shape[:2], 1))).sum(axis=-1)
        return Z[0] + STEP * (index + self.rng.uniform(-0.5, 0.5, index.shape))

    def _log_joint(self, mu: np.ndarray, tau: np.ndarray, beta: np.ndarray) -> np.ndarray:
        """Nodes × patterns × values of z."""
        eta = np.stack([mu + tau * Z, mu + tau * Z + beta], axis=1)
        return self.data @ np.concatenate([eta, self.cumulant(eta)], axis=1) + LOG_PRIOR_MASS


def one_factor_truth(cells: Cells, priors: Priors, centred: bool) -> Truth:
    """Of mu, tau and beta, and of "effect" if the model is centred or "z" if not."""
    patterns = _Patterns(cells)
    integral = integrate(priors, patterns.log_marginals)
    z = map_chunks(patterns.draw_z, integral.nodes)
    name, latent = ("effect", integral.nodes["mu"] + integral.nodes["tau"] * z) if centred else ("z", z)
    truth = integral.truth(**{name: latent})
    by_group = {key: values[patterns.of_group] for key, values in truth.marginals[name].items()}
    marginals, log_evidence = truth.marginals | {name: by_group}, truth.log_evidence + cells.constant
    return replace(truth, marginals=marginals, correlations=None, log_evidence=log_evidence)
