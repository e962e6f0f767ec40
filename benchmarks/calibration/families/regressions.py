"""Regressions with too many parameters for quadrature. Truth from NUTS."""

import numpy as np
import pymc as pm
from scipy.special import expit

from benchmarks.calibration.case import Problem, design
from benchmarks.calibration.families.simulate import predictors, regression
from benchmarks.calibration.references.nuts import sampled


def logistic_wide(seed: int) -> Problem:
    rng = np.random.default_rng(seed)
    rows, columns, prior_sd = design(seed, (25, 8, 2.5), (1500, 20, 2.5), (300, 60, 1.0), (400, 250, 0.2))
    x, eta = regression(rng, rows, columns, signal=1.5)
    with pm.Model() as model:
        beta = pm.Normal("beta", 0, prior_sd, shape=columns)
        pm.Bernoulli("y", logit_p=x @ beta, observed=rng.binomial(1, expit(eta)))
    return sampled(model)


def poisson_wide(seed: int) -> Problem:
    rng = np.random.default_rng(seed)
    rows, columns = design(seed, (30, 9), (400, 80))
    x, eta = regression(rng, rows, columns)
    with pm.Model() as model:
        beta = pm.Normal("beta", 0, 1, shape=columns)
        pm.Poisson("y", pm.math.exp(x @ beta), observed=rng.poisson(np.exp(eta - 0.5)))
    return sampled(model)


def robust_wide(seed: int) -> Problem:
    rng = np.random.default_rng(seed)
    rows, columns = design(seed, (30, 5), (300, 30))
    x, eta = regression(rng, rows, columns)
    with pm.Model() as model:
        beta = pm.Normal("beta", 0, 2, shape=columns)
        sigma, nu = pm.HalfNormal("sigma", 2), pm.Gamma("nu", 2, 0.1)
        pm.StudentT("y", nu=nu, mu=x @ beta, sigma=sigma, observed=eta + rng.standard_t(3, rows))
    return sampled(model)


def lasso_wide(seed: int) -> Problem:
    """A kink at zero in every coefficient."""
    rng = np.random.default_rng(seed)
    rows, columns = design(seed, (40, 8), (100, 40))
    x = predictors(rng, rows, columns)
    with pm.Model() as model:
        beta = pm.Laplace("beta", 0, 0.2, shape=columns)
        pm.Normal("y", x @ beta, pm.HalfNormal("sigma", 2), observed=rng.normal(x[:, 1] - 0.5 * x[:, 2]))
    return sampled(model)


def softmax(seed: int) -> Problem:
    rng = np.random.default_rng(seed)
    rows, columns, classes = design(seed, (40, 3, 3), (250, 6, 5))
    x = predictors(rng, rows, columns)
    y = np.argmax(x @ rng.normal(0, 0.7, (columns, classes)) + rng.gumbel(size=(rows, classes)), axis=1)
    with pm.Model() as model:
        beta = pm.Normal("beta", 0, 1.5, shape=(columns, classes - 1))
        pm.Categorical("y", logit_p=pm.math.concatenate([np.zeros((rows, 1)), x @ beta], axis=1), observed=y)
    return sampled(model)


def ordinal(seed: int) -> Problem:
    rng = np.random.default_rng(seed)
    rows, columns, levels = design(seed, (30, 2, 4), (250, 6, 6))
    x, cuts = rng.normal(size=(rows, columns)), np.linspace(-1.5, 1.5, levels - 1)
    y = np.digitize(x @ rng.normal(0, 0.6, columns) + rng.logistic(size=rows), cuts)
    with pm.Model() as model:
        beta = pm.Normal("beta", 0, 1.5, shape=columns)
        cutpoints = pm.Normal("cutpoints", cuts, 2, transform=pm.distributions.transforms.ordered)
        pm.OrderedLogistic("y", eta=x @ beta, cutpoints=cutpoints, compute_p=False, observed=y)
    return sampled(model)


def gamma_regression(seed: int) -> Problem:
    rng = np.random.default_rng(seed)
    x, eta = regression(rng, 50, 7)
    with pm.Model() as model:
        beta, shape = pm.Normal("beta", 0, 2, shape=7), pm.Exponential("shape", 0.3)
        pm.Gamma("y", shape, shape / pm.math.exp(x @ beta), observed=rng.gamma(1.5, np.exp(eta) / 1.5))
    return sampled(model)


def beta_regression(seed: int) -> Problem:
    rng = np.random.default_rng(seed)
    x, eta = regression(rng, 80, 12, signal=0.7)
    with pm.Model() as model:
        beta, precision = pm.Normal("beta", 0, 2, shape=12), pm.Gamma("precision", 2, 0.1)
        y = rng.beta(12 * expit(eta), 12 * expit(-eta))
        pm.Beta("y", mu=pm.math.invlogit(x @ beta), nu=precision, observed=y)
    return sampled(model)


DESIGNS = {
    logistic_wide: 4,
    poisson_wide: 2,
    robust_wide: 2,
    lasso_wide: 2,
    softmax: 2,
    ordinal: 2,
    gamma_regression: 1,
    beta_regression: 1,
}
