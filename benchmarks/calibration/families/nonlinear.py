"""Skewed, curved and multimodal posteriors of a few parameters. Truth from quadrature, as in `small_regressions`."""

from functools import partial

import numpy as np
import pymc as pm
from scipy import stats

from benchmarks.calibration.case import Problem, design
from benchmarks.calibration.references.grid import grid_samples
from benchmarks.calibration.references.quadrature import integrate, integrated
from benchmarks.calibration.references.sample import converged
from benchmarks.calibration.truth import Truth

MEANS_PRIOR = stats.norm(np.zeros(2), 3)


def cauchy_location(seed: int) -> Problem:
    """Heavy tails, and a mode at each cluster of observations."""
    rng = np.random.default_rng(seed)
    rows, gap = design(seed, (2, 8.0), (3, 0.0), (6, 7.0))
    y = rng.normal(gap * (np.arange(rows) % 2), 0.7)
    with pm.Model() as model:
        pm.Cauchy("y", pm.Normal("mu", 0, 10), 1, observed=y)
    return integrated(model, lambda mu: stats.cauchy.logpdf(y, mu), mu=stats.norm(0, 10))


def gamma_shape(seed: int) -> Problem:
    y = np.random.default_rng(seed).gamma(3, 0.5, design(seed, 4, 20, 500))
    with pm.Model() as model:
        shape, rate = pm.Exponential("shape", 0.2), pm.Exponential("rate", 0.2)
        pm.Gamma("y", shape, rate, observed=y)
        pm.Deterministic("inverse_mean", rate / shape)
    prior = stats.expon(scale=5)
    return integrated(model, lambda shape, rate: stats.gamma.logpdf(y, shape, scale=1 / rate), shape=prior, rate=prior)


def censored_weibull(seed: int) -> Problem:
    rows, end = design(seed, (12, 2.0), (40, 0.7), (300, 2.5))
    y = np.minimum(2 * np.random.default_rng(seed).weibull(1.5, rows), end)
    with pm.Model() as model:
        lifetime = pm.Weibull.dist(pm.Gamma("shape", 3, 2), pm.Gamma("scale", 2, 0.7))
        pm.Censored("y", lifetime, lower=None, upper=end, observed=y)

    def log_likelihood(shape: np.ndarray, scale: np.ndarray) -> np.ndarray:
        return (y < end) * np.log(shape / scale * (y / scale) ** (shape - 1)) - (y / scale) ** shape

    return integrated(model, log_likelihood, shape=stats.gamma(3, scale=1 / 2), scale=stats.gamma(2, scale=1 / 0.7))


def skew_normal(seed: int) -> Problem:
    y = stats.skewnorm.rvs(3, size=design(seed, 20, 200), random_state=np.random.default_rng(seed))
    with pm.Model() as model:
        mu, sigma, alpha = pm.Normal("mu", 0, 2), pm.HalfNormal("sigma", 2), pm.Normal("alpha", 0, 3)
        pm.SkewNormal("y", mu=mu, sigma=sigma, alpha=alpha, observed=y)
    priors = {"mu": stats.norm(0, 2), "sigma": stats.halfnorm(0, 2), "alpha": stats.norm(0, 3)}

    def log_likelihood(mu: np.ndarray, sigma: np.ndarray, alpha: np.ndarray) -> np.ndarray:
        return stats.skewnorm.logpdf(y, alpha, mu, sigma)

    # A grid, since a frame around the mode misses the arm through alpha = 0.
    return converged(model, partial(grid_samples, priors, log_likelihood, dict.fromkeys(priors, 40)))


def zero_inflated(seed: int) -> Problem:
    rng = np.random.default_rng(seed)
    rows, rate = design(seed, (25, 0.8), (300, 2.5))
    y = rng.poisson(rate, rows) * rng.binomial(1, 0.7, rows)
    with pm.Model() as model:
        psi, mu = pm.Uniform("psi", 0, 1), pm.Gamma("mu", 2, 1)
        pm.ZeroInflatedPoisson("y", psi=psi, mu=mu, observed=y)
        pm.Deterministic("mean", psi * mu)

    def log_likelihood(psi: np.ndarray, mu: np.ndarray) -> np.ndarray:
        return np.log((y == 0) * (1 - psi) + psi * stats.poisson.pmf(y, mu))

    return integrated(model, log_likelihood, psi=stats.uniform(), mu=stats.gamma(2))


def saturation(seed: int) -> Problem:
    """A Michaelis-Menten curve, seen mostly below its plateau."""
    rng = np.random.default_rng(seed)
    rows, reach = design(seed, (8, 1.5), (40, 1.0), (150, 8.0))
    dose = rng.uniform(0, reach, rows)
    y = rng.normal(3 * dose / (1 + dose), 0.25)
    with pm.Model() as model:
        top, half = pm.HalfNormal("top", 5), pm.HalfNormal("half", 3)
        pm.Normal("y", top * dose / (half + dose), pm.HalfNormal("sigma", 1), observed=y)
        pm.Deterministic("at_unit_dose", top / (half + 1))
    priors = {"top": stats.halfnorm(0, 5), "half": stats.halfnorm(0, 3), "sigma": stats.halfnorm(0, 1)}
    return integrated(model, lambda top, half, sigma: stats.norm.logpdf(y, top * dose / (half + dose), sigma), **priors)


def product(seed: int) -> Problem:
    """Only a × b is identified: two hyperbolic ridges, of unequal mass unless the prior is symmetric."""
    rows, signal, lean = design(seed, (3, 0.3, 0.5), (10, 2.0, 0.0), (20, 1.5, 0.7))
    y = np.random.default_rng(seed).normal(signal, 1, rows)
    with pm.Model() as model:
        pm.Normal("y", pm.Deterministic("mean", pm.Normal("a", lean, 1) * pm.Normal("b", 0, 1)), 1, observed=y)
    return integrated(model, lambda a, b: stats.norm.logpdf(y, a * b), a=stats.norm(lean, 1), b=stats.norm(0, 1))


def frequency(seed: int) -> Problem:
    """A sinusoid seen at a few times, with a mode at each alias."""
    rng = np.random.default_rng(seed)
    times = rng.uniform(0, 6, design(seed, 4, 10))
    y = rng.normal(np.sin(2 * times), 0.6)
    with pm.Model() as model:
        pm.Normal("y", pm.math.sin(pm.Uniform("omega", 0, 5) * times), 0.6, observed=y)
    return integrated(model, lambda omega: stats.norm.logpdf(y, np.sin(omega * times), 0.6), omega=stats.uniform(0, 5))


def unequal_mixture(seed: int) -> Problem:
    """Known unequal weights, so that swapping the means gives a second, lesser mode and not a relabelling."""
    rng = np.random.default_rng(seed)
    rows, gap, weight = design(seed, (12, 1.5, 0.3), (30, 4.0, 0.42), (200, 3.0, 0.25))
    y = rng.normal(gap * ((rng.random(rows) > weight) - 0.5))
    weights = np.array([weight, 1 - weight])
    with _mixture_model(y, weights) as model:
        pm.Deterministic("contrast", model["mu"][1] - model["mu"][0])
    return integrated(model, partial(_mixture_log_likelihood, y, weights), mu=MEANS_PRIOR)


def exchangeable_mixture(seed: int) -> Problem:
    """Label switching. The means are compared in sorted order, and the evidence counts both labellings."""
    rng = np.random.default_rng(seed)
    rows, gap = design(seed, (20, 1.5), (120, 4.0))
    y, weights = rng.normal(gap * (rng.integers(2, size=rows) - 0.5)), np.full(2, 0.5)

    def find_truth() -> Truth:
        integral = integrate({"mu": MEANS_PRIOR}, partial(_mixture_log_likelihood, y, weights), nodes=2**16)
        return integral.truth(mu=np.sort(integral.nodes["mu"]))

    return Problem(_mixture_model(y, weights), find_truth, views={"mu": np.sort})


def _mixture_model(y: np.ndarray, weights: np.ndarray) -> pm.Model:
    with pm.Model() as model:
        pm.NormalMixture("y", w=weights, mu=pm.Normal("mu", 0, 3, shape=2), sigma=1, observed=y)
    return model


def _mixture_log_likelihood(y: np.ndarray, weights: np.ndarray, mu: np.ndarray) -> np.ndarray:
    return np.log(stats.norm.pdf(y[:, None], mu[:, None]) @ weights)


DESIGNS = {
    cauchy_location: 3,
    gamma_shape: 3,
    censored_weibull: 3,
    skew_normal: 2,
    zero_inflated: 2,
    saturation: 3,
    product: 3,
    frequency: 2,
    unequal_mixture: 3,
    exchangeable_mixture: 2,
}
