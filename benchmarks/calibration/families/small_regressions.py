"""Regressions with up to four parameters. Truth from quadrature of a density restated with SciPy."""

import numpy as np
import pymc as pm
from scipy import stats
from scipy.special import expit, log_expit, log_ndtr

from benchmarks.calibration.case import Problem, design
from benchmarks.calibration.families.simulate import predictors, regression
from benchmarks.calibration.references.quadrature import integrated
from benchmarks.calibration.truth import Distribution


def logistic(seed: int) -> Problem:
    rng = np.random.default_rng(seed)
    rows, columns, offset = design(seed, (6, 1, 0), (15, 2, 0), (50, 4, 0), (300, 3, -4), (1500, 3, 0))
    x, eta = regression(rng, rows, columns, signal=1.5)
    return _logistic(x, rng.binomial(1, expit(eta + offset)), prior_sd=2.5)


def separated(seed: int) -> Problem:
    """Classes that a plane divides, completely or but for a few rows."""
    rng = np.random.default_rng(seed)
    rows, columns, noise, prior_sd = design(seed, (12, 2, 0, 2.5), (40, 2, 0, 10), (40, 3, 0.15, 5), (150, 4, 0.08, 10))
    x = predictors(rng, rows, columns)
    return _logistic(x, (x[:, 1] + noise * rng.logistic(size=rows) > 0).astype(int), prior_sd)


def probit(seed: int) -> Problem:
    rng = np.random.default_rng(seed)
    rows, columns = design(seed, (15, 2), (300, 4))
    x, eta = regression(rng, rows, columns)
    y = (rng.normal(eta) > 0).astype(int)
    with pm.Model() as model:
        beta = pm.Normal("beta", 0, 1, shape=columns)
        pm.Bernoulli("y", pm.math.invprobit(x @ beta), observed=y)
        pm.Deterministic("chance", pm.math.invprobit(x[:3] @ beta))
    return integrated(model, lambda beta: log_ndtr((2 * y - 1) * (beta @ x.T)), beta=_normal(1, columns))


def poisson(seed: int) -> Problem:
    rng = np.random.default_rng(seed)
    rows, columns, offset = design(seed, (5, 1, -2), (20, 3, -1), (500, 4, 1))
    x, eta = regression(rng, rows, columns)
    y = rng.poisson(np.exp(eta + offset))
    with pm.Model() as model:
        beta = pm.Normal("beta", 0, 3, shape=columns)
        pm.Poisson("y", pm.math.exp(x @ beta), observed=y)
        pm.Deterministic("rate_ratio", pm.math.exp(beta))
    return integrated(model, lambda beta: stats.poisson.logpmf(y, np.exp(beta @ x.T)), beta=_normal(3, columns))


def negative_binomial(seed: int) -> Problem:
    """The last design is nearly Poisson, which leaves the dispersion to its prior."""
    rng = np.random.default_rng(seed)
    rows, alpha = design(seed, (15, 1.5), (200, 2.0), (60, 100.0))
    x, eta = regression(rng, rows, 2, signal=0.6)
    y = rng.poisson(rng.gamma(alpha, np.exp(eta + 1) / alpha))
    with pm.Model() as model:
        mu = pm.math.exp(x @ pm.Normal("beta", 0, 2, shape=2))
        pm.Deterministic("ratio", mu[1] / mu[0])
        pm.NegativeBinomial("y", mu=mu, alpha=pm.Exponential("alpha", 0.1), observed=y)

    def log_likelihood(beta: np.ndarray, alpha: np.ndarray) -> np.ndarray:
        return stats.nbinom.logpmf(y, alpha, alpha / (alpha + np.exp(beta @ x.T)))

    return integrated(model, log_likelihood, beta=_normal(2, 2), alpha=stats.expon(scale=10))


def robust(seed: int) -> Problem:
    rng = np.random.default_rng(seed)
    rows = design(seed, 8, 25, 400)
    x, eta = regression(rng, rows, 2)
    y = eta + rng.standard_t(1.5, rows)
    with pm.Model() as model:
        mu = x @ pm.Normal("beta", 0, 5, shape=2)
        pm.StudentT("y", nu=3, mu=mu, sigma=pm.HalfNormal("sigma", 2), observed=y)
    priors = {"beta": _normal(5, 2), "sigma": stats.halfnorm(0, 2)}
    return integrated(model, lambda beta, sigma: stats.t.logpdf(y, 3, beta @ x.T, sigma), **priors)


def median_regression(seed: int) -> Problem:
    """A kink for every row, and no curvature between them."""
    rng = np.random.default_rng(seed)
    rows, columns = design(seed, (7, 1), (30, 2), (400, 3))
    x, eta = regression(rng, rows, columns)
    y = rng.laplace(eta)
    with pm.Model() as model:
        pm.Laplace("y", x @ pm.Normal("beta", 0, 5, shape=columns), pm.HalfNormal("b", 2), observed=y)
    priors = {"beta": _normal(5, columns), "b": stats.halfnorm(0, 2)}
    return integrated(model, lambda beta, b: stats.laplace.logpdf(y, beta @ x.T, b), **priors)


def lasso(seed: int) -> Problem:
    """The mode sits on the prior's kink."""
    rng = np.random.default_rng(seed)
    rows, columns, scale = design(seed, (4, 1, 0.3), (15, 2, 0.2), (60, 4, 0.1))
    x, eta = regression(rng, rows, columns, signal=0.3)
    y = rng.normal(eta)
    with pm.Model() as model:
        pm.Normal("y", x @ pm.Laplace("beta", 0, scale, shape=columns), 1, observed=y)
    prior = stats.laplace(np.zeros(columns), scale)
    return integrated(model, lambda beta: stats.norm.logpdf(y, beta @ x.T), beta=prior)


def _normal(sd: float, size: int) -> Distribution:
    return stats.norm(np.zeros(size), sd)


def _logistic(x: np.ndarray, y: np.ndarray, prior_sd: float) -> Problem:
    columns = x.shape[1]
    with pm.Model() as model:
        beta = pm.Normal("beta", 0, prior_sd, shape=columns)
        pm.Bernoulli("y", logit_p=x @ beta, observed=y)
        pm.Deterministic("chance", pm.math.invlogit(x[:2] @ beta))
    return integrated(model, lambda beta: log_expit((2 * y - 1) * (beta @ x.T)), beta=_normal(prior_sd, columns))


DESIGNS = {
    logistic: 5,
    separated: 4,
    probit: 2,
    poisson: 3,
    negative_binomial: 3,
    robust: 3,
    median_regression: 3,
    lasso: 3,
}
