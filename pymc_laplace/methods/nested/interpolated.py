"""A dear density of few parameters, interpolated between some hundreds of evaluations.

This is the nested method's outer step with no latent block. The draws come from the interpolant, so they cost no
evaluation of the density.
"""

from dataclasses import dataclass

import numpy as np

from pymc_laplace.contracts.approximation import Approximation, Refusal, Sample
from pymc_laplace.contracts.fit import Check
from pymc_laplace.contracts.target import Integrand
from pymc_laplace.linalg.dense import DensePrecision
from pymc_laplace.methods.nested.conditional import Chart, Outer
from pymc_laplace.methods.nested.exploration import explore
from pymc_laplace.methods.nested.joint import Hyperparameters
from pymc_laplace.methods.nested.marginal import HyperNode
from pymc_laplace.methods.nested.peak import find_peak
from pymc_laplace.support import progress
from pymc_laplace.support.arrays import Array

_EMPTY = np.zeros(0)


@dataclass(frozen=True)
class _Whole:
    """The target itself, in the place of a marginal."""

    target: Integrand
    model: Outer

    def __call__(self, hyper: Array) -> HyperNode | None:
        progress.advance(0, 1)
        chart = self.model.chart
        logp = float(self.target.logp(chart.to_model(hyper[None]))[0] + chart.log_jacobian(hyper))
        return HyperNode(hyper, logp, _EMPTY, DensePrecision(_EMPTY), _EMPTY) if np.isfinite(logp) else None

    def suited_to(self, hyper: Array) -> _Whole:
        return self

    def is_possible(self, hyper: Array, latent: Array) -> bool:
        return False


class Interpolated(Approximation):
    """`check` covers the resampling of the interpolant, and not its fit to the target."""

    def __init__(self, hyper: Hyperparameters, chart: Chart, is_defensive: bool = False) -> None:
        self._hyper, self._chart, self.size = hyper, chart, hyper.surrogate.size
        self.logq_se, self.check = hyper.log_normalizer.se, Check(failure=hyper.failure)
        self._draw, self._logq = (
            (hyper.draw_defensively, hyper.defensive_logq) if is_defensive else (hyper.draw, hyper.logq)
        )

    def defensive(self) -> Interpolated:
        """With heavy tails, for a proposal."""
        return Interpolated(self._hyper, self._chart, is_defensive=True)

    def sample(self, count: int, rng: np.random.Generator) -> Sample:
        drawn = self._draw(count, rng)
        return Sample(self._chart.to_model(drawn), self._logq(drawn) - self._chart.log_jacobian(drawn))

    def logq(self, points: Array) -> Array:
        charted = self._chart.from_model(points)
        return self._logq(charted) - self._chart.log_jacobian(charted)


def interpolated(target: Integrand, model: Outer, mode: Array, rng: np.random.Generator) -> Interpolated | Refusal:
    progress.stage("Interpolating the density")
    peak = find_peak(_Whole(target, model), model.chart.from_model(mode))
    if peak is None or peak.drift is not None:
        return Refusal("the density has no smooth peak")
    if isinstance(explored := explore(peak, rng, is_only_hope=True), Refusal):
        return explored
    return Interpolated(Hyperparameters(explored, peak.marginal, rng), model.chart)
