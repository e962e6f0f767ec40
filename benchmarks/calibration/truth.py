"""What is known about a posterior."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from benchmarks.promise import QUANTILES, Summary, clip, summarise, summarise_correlations, summarise_tails

type Distribution = Any  # a frozen distribution of scipy.stats

MAX_CORRELATED_SCALARS = 12
MIN_ESS = 5000


class UnreliableTruthError(RuntimeError):
    """A reference method failed its own diagnostics."""


@dataclass(frozen=True)
class Truth:
    """Marginal summaries by variable, with correlations and log evidence where they are known."""

    marginals: dict[str, Summary]
    correlations: Summary | None = None
    log_evidence: float | None = None
    log_evidence_se: float = 0.0

    @classmethod
    def from_draws(cls, draws: Mapping[str, np.ndarray], ess: float | None = None, **evidence: float) -> Self:
        """From chain × draw × ... arrays."""
        marginals = {name: summarise(values, ess) | summarise_tails(values, ess) for name, values in draws.items()}
        has_a_constant = any((summary["trimmed_sd"] == 0).any() for summary in marginals.values())
        if has_a_constant or not has_correlations(sum(values[0, 0].size for values in draws.values())):
            return cls(marginals, None, **evidence)
        clipped = {name: clip(values, marginals[name]) for name, values in draws.items()}
        return cls(marginals, summarise_correlations(clipped, ess), **evidence)

    @classmethod
    def from_independent_draws(cls, draws: Mapping[str, np.ndarray], log_evidence: float) -> Self:
        """From draw × ... arrays of an exact sampler."""
        chain = {name: values[None] for name, values in draws.items()}
        return cls.from_draws(chain, ess=np.inf, log_evidence=log_evidence)

    @classmethod
    def from_distributions(
        cls, marginals: Mapping[str, Distribution], log_evidence: float, covariance: np.ndarray | None = None
    ) -> Self:
        """From exact marginals. Without a covariance, the scalars are uncorrelated."""
        summaries = {name: _exact_summary(marginal) for name, marginal in marginals.items()}
        scalars = sum(np.size(summary["mean"]) for summary in summaries.values())
        if not has_correlations(scalars):
            return cls(summaries, None, log_evidence)
        return cls(summaries, _exact_correlations(np.eye(scalars) if covariance is None else covariance), log_evidence)


def has_correlations(scalars: int) -> bool:
    return 2 <= scalars <= MAX_CORRELATED_SCALARS


def _exact_summary(marginal: Distribution) -> Summary:
    quantiles = {name: marginal.ppf(level) for name, level in QUANTILES.items()}
    return {"mean": marginal.mean(), "sd": marginal.std(), **quantiles}


def _exact_correlations(covariance: np.ndarray) -> Summary:
    sd = np.sqrt(np.diag(covariance))
    return {"correlation": (covariance / np.outer(sd, sd))[np.triu_indices(len(sd), 1)]}
