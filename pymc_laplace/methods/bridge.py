"""The log normaliser from posterior draws, by bridge sampling (Meng and Wong 1996) against a Gaussian."""

import numpy as np
from scipy import special

from pymc_laplace.arrays import Array
from pymc_laplace.linalg.dense import cholesky
from pymc_laplace.methods.gaussian import Gaussian
from pymc_laplace.methods.target import Estimate, Integrand

_DRAWS_PER_PARAMETER, _ITERATIONS, _LARGEST_SE = 20, 100, 0.3


def bridge(target: Integrand, draws: Array, ess: float, rng: np.random.Generator) -> Estimate:
    """Half of the draws fit the Gaussian, and the others meet it. NaN where the two hardly overlap."""
    fitted, held = np.array_split(draws, 2)
    if len(draws) < _DRAWS_PER_PARAMETER * target.size:
        return Estimate()
    factor = cholesky(np.linalg.inv(np.atleast_2d(np.cov(fitted.T))))
    if factor is None:
        return Estimate()
    gaussian = Gaussian(fitted.mean(axis=0), factor)
    points, logq = gaussian.sample(len(held), rng)
    ours = target.logp(held) - gaussian.logq((held - gaussian.mean) @ factor.lower)
    theirs, value = target.logp(points) - logq, float(np.median(ours))
    for _ in range(_ITERATIONS):
        towards, back = special.expit(theirs - value), special.expit(value - ours)
        value += np.log(towards.mean() / back.mean())
    se = np.sqrt(towards.var() / towards.mean() ** 2 / len(points) + back.var() / back.mean() ** 2 / (ess / 2))
    return Estimate(float(value), float(se)) if se < _LARGEST_SE else Estimate()
