"""Models whose posterior and evidence have closed forms."""

from functools import partial

import numpy as np
import pymc as pm
from scipy import stats
from scipy.special import log_ndtr

from benchmarks.calibration.case import Problem, design
from benchmarks.calibration.families.simulate import predictors, regression
from benchmarks.calibration.truth import Distribution, Truth


def beta_binomial(seed: int) -> Problem:
    """Rates near a boundary, often with no success."""
    rng = np.random.default_rng(seed)
    size, trials, rate, a = design(seed, (1, 9, 0.6, 1.0), (1, 30, 0.01, 0.5), (20, 12, 0.2, 1.0), (300, 400, 0.3, 2.0))
    y = rng.binomial(trials, rate, size)
    with pm.Model() as model:
        pm.Binomial("y", trials, pm.Beta("p", a, a, shape=size), observed=y)
    return _exact(model, stats.betabinom.logpmf(y, trials, a, a).sum(), p=stats.beta(a + y, a + trials - y))


def gamma_poisson(seed: int) -> Problem:
    rng = np.random.default_rng(seed)
    size, exposure = design(seed, (1, 0.3), (5, 2.0), (60, 5.0), (500, 100.0))
    y = rng.poisson(exposure * rng.gamma(2, 1, size))
    with pm.Model() as model:
        pm.Poisson("y", exposure * pm.Gamma("rate", 2, 1, shape=size), observed=y)
    log_evidence = stats.nbinom.logpmf(y, 2, 1 / (1 + exposure)).sum()
    return _exact(model, log_evidence, rate=stats.gamma(2 + y, scale=1 / (1 + exposure)))


def simplex(seed: int) -> Problem:
    rng = np.random.default_rng(seed)
    size, total, concentration = design(seed, (3, 6, 1.0), (6, 25, 0.5), (20, 200, 1.0), (100, 20_000, 2.0))
    y, prior = rng.multinomial(total, rng.dirichlet(np.full(size, 3))), np.full(size, concentration)
    with pm.Model() as model:
        pm.Multinomial("y", total, pm.Dirichlet("p", prior), observed=y)
    a, log_evidence = prior + y, stats.dirichlet_multinomial.logpmf(y, prior, total)
    return _exact(model, log_evidence, stats.dirichlet(a).cov(), p=stats.beta(a, a.sum() - a))


def linear_known_noise(seed: int) -> Problem:
    """Exactly Gaussian, with collinear and badly scaled predictors."""
    rng = np.random.default_rng(seed)
    rows, columns = design(seed, (5, 2), (20_000, 8), (30, 50), (2000, 200), (1000, 500))
    x = predictors(rng, rows, columns, correlation=0.95) * rng.lognormal(0, 1.5, columns)
    y = rng.normal(x @ rng.normal(size=columns))
    with pm.Model() as model:
        pm.Normal("y", x @ pm.Normal("beta", 0, 1, shape=columns), 1, observed=y)
    mean, covariance, squares = _ridge(x, y)
    log_evidence = (np.linalg.slogdet(covariance)[1] - squares - rows * np.log(2 * np.pi)) / 2
    return _exact(model, log_evidence, covariance, beta=stats.norm(mean, np.sqrt(np.diag(covariance))))


def linear_unknown_noise(seed: int) -> Problem:
    """The normal-inverse-gamma regression, whose coefficients have Student's tails."""
    rng = np.random.default_rng(seed)
    rows, columns = design(seed, (8, 1), (12, 4), (1000, 9), (100, 60), (1000, 200))
    x, eta = regression(rng, rows, columns)
    y = rng.normal(eta)
    with pm.Model() as model:
        sigma = pm.math.sqrt(pm.InverseGamma("variance", 3, 3))
        pm.Normal("y", x @ pm.Normal("beta", 0, sigma, shape=columns), sigma, observed=y)
    mean, unit_covariance, squares = _ridge(x, y)
    a, b = 3 + rows / 2, 3 + squares / 2
    beta, variance = stats.t(2 * a, mean, np.sqrt(b / a * np.diag(unit_covariance))), stats.invgamma(a, scale=b)
    covariance = np.eye(columns + 1)
    covariance[1:, 1:] = unit_covariance
    log_evidence = stats.multivariate_t.logpdf(y, shape=np.eye(rows) + x @ x.T, df=6)
    return _exact(model, log_evidence, covariance, variance=variance, beta=beta)


def infinite_variance(seed: int) -> Problem:
    """Variances from so few values that their own variance is infinite."""
    rng = np.random.default_rng(seed)
    size = design(seed, 1, 6)
    y = rng.normal(0, 2, size)
    with pm.Model() as model:
        pm.Normal("y", 0, pm.math.sqrt(pm.InverseGamma("variance", 1, 1, shape=size)), observed=y)
    log_variance = np.log(1 + y**2 / 2) - np.log(rng.gamma(1.5, size=(200_000, size)))
    truth = partial(Truth.from_independent_draws, {"variance": log_variance}, stats.t.logpdf(y, 2).sum())
    return Problem(model, truth, views={"variance": np.log})


def uniform_bound(seed: int) -> Problem:
    """The likelihood's wall, at the largest observation, is where the posterior peaks."""
    rng = np.random.default_rng(seed)
    rows = design(seed, 8, 60)
    y = rng.uniform(0, 5, rows)
    with pm.Model() as model:
        pm.Uniform("y", 0, pm.Pareto("bound", 2, 1, initval=2 * y.max()), observed=y)
    log_evidence = np.log(2 / (2 + rows)) - (2 + rows) * np.log(y.max())
    return _exact(model, log_evidence, bound=stats.pareto(2 + rows, scale=y.max()))


def positive_means(seed: int) -> Problem:
    """Means that the prior keeps positive and the data push against zero."""
    rng = np.random.default_rng(seed)
    size, signal = design(seed, (1, -1.5), (4, 0.0), (40, 1.5))
    y = rng.normal(signal, 1, size)
    with pm.Model() as model:
        pm.Normal("y", pm.HalfNormal("mu", 1, shape=size), 1, observed=y)
    mean, sd = y / 2, np.sqrt(0.5)
    log_evidence = np.sum(np.log(2) + stats.norm.logpdf(y, 0, np.sqrt(2)) + log_ndtr(mean / sd))
    return _exact(model, log_evidence, mu=stats.truncnorm(-mean / sd, np.inf, mean, sd))


def _exact(
    model: pm.Model, log_evidence: float, covariance: np.ndarray | None = None, **marginals: Distribution
) -> Problem:
    return Problem(model, partial(Truth.from_distributions, marginals, float(log_evidence), covariance))


def _ridge(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Mean, covariance and penalised sum of squares, for unit noise and a standard normal prior."""
    covariance = np.linalg.inv(x.T @ x + np.eye(x.shape[1]))
    mean = covariance @ (x.T @ y)
    return mean, covariance, np.sum((y - x @ mean) ** 2) + mean @ mean


DESIGNS = {
    beta_binomial: 4,
    gamma_poisson: 4,
    simplex: 4,
    linear_known_noise: 5,
    linear_unknown_noise: 5,
    infinite_variance: 2,
    uniform_bound: 2,
    positive_means: 3,
}
