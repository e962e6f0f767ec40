"""The log normaliser from draws of both the target and an approximation, by bridge sampling (Meng and Wong 1996).

With ℓ = ln p - ln q and the logistic function σ, ln Z solves E_q σ(ℓ - ln Z) = E_p σ(ln Z - ℓ).
"""

import numpy as np
from scipy import special

from pymc_laplace.checks.promise import LARGEST_EVIDENCE_SE
from pymc_laplace.contracts.fit import Estimate
from pymc_laplace.contracts.target import Integrand
from pymc_laplace.linalg.dense import cholesky
from pymc_laplace.methods.gaussian.laplace import Gaussian
from pymc_laplace.support.arrays import Array

_SATURATED, _WIDEST_BRACKET, _BISECTIONS = 50, 1e6, 60
"""So far out σ is within 1e-21 of its limit, which brackets the root. The widest bracket is halved to 1e-12."""
_DRAWS_PER_PARAMETER = 20
"""With fewer, a fitted covariance is too noisy for its Gaussian to overlap the target."""


def bridge(of_target: Array, of_approximation: Array, effective: float) -> Estimate:
    """From the log ratios at each one's draws, or the log weights of paths from each to the other (Bennett 1976).

    Only `effective` of the target's draws count as independent.
    """
    both = np.append(of_target, of_approximation)
    low, high = both[np.isfinite(both)].min() - _SATURATED, both[np.isfinite(both)].max() + _SATURATED
    low = max(low, high - _WIDEST_BRACKET)
    for _ in range(_BISECTIONS):
        value = (low + high) / 2
        towards, back = special.expit(of_approximation - value), special.expit(value - of_target)
        low, high = (value, high) if towards.mean() > back.mean() else (low, value)
    variance = towards.var() / towards.mean() ** 2 / len(towards) + back.var() / back.mean() ** 2 / effective
    return Estimate(float(value), float(np.sqrt(variance)))


def bridged_to_gaussian(target: Integrand, draws: Array, ess: float, rng: np.random.Generator) -> Estimate:
    """Half of the draws fit the Gaussian, and the others meet it. NaN where the two hardly overlap."""
    fitted, held = np.array_split(draws, 2)
    if len(draws) < _DRAWS_PER_PARAMETER * target.size:
        return Estimate()
    factor = cholesky(np.linalg.pinv(np.atleast_2d(np.cov(fitted.T)), rtol=0, hermitian=True))
    if factor is None:
        return Estimate()
    gaussian = Gaussian(fitted.mean(axis=0), factor)
    points, logq = gaussian.sample(len(held), rng)
    estimate = bridge(target.logp(held) - gaussian.logq(held), target.logp(points) - logq, ess / 2)
    return estimate if estimate.se < LARGEST_EVIDENCE_SE else Estimate()
