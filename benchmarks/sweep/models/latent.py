"""Mixtures, measurement error and missing values."""

import numpy as np
import pymc as pm

from benchmarks.sweep.case import case
from benchmarks.sweep.models.regression import linear
from benchmarks.sweep.models.simulation import predictors


@case()
def gaussian_mixture(scale: int) -> pm.Model:
    rng = np.random.default_rng(60)
    cluster = rng.choice(3, 400 * scale, p=[0.3, 0.5, 0.2])
    y = rng.normal(np.array([-4, 0, 4])[cluster], np.array([0.8, 1, 0.7])[cluster])
    with pm.Model() as model:
        means = pm.Normal("means", 0, 5, shape=3, transform=pm.distributions.transforms.ordered, initval=[-3, 0, 3])
        sigma = pm.LogNormal("sigma", 0, 0.5, shape=3)
        pm.NormalMixture("y", w=pm.Dirichlet("weights", np.full(3, 3.0)), mu=means, sigma=sigma, observed=y)
    return model


@case()
def outlier_mixture(scale: int) -> pm.Model:
    """A regression whose rows are outliers with an unknown probability."""
    rng, x, signal = predictors(61, 300 * scale, 2)
    y = np.where(rng.random(len(x)) < 0.1, rng.normal(0, 6, len(x)), rng.normal(signal, 0.5))
    with pm.Model() as model:
        share = pm.Beta("share", 1, 9)
        inlier = pm.Normal.dist(linear(x), pm.HalfNormal("sigma", 1))
        outlier = pm.Normal.dist(0, pm.LogNormal("sigma_outlier", 1.5, 0.5))
        pm.Mixture("y", w=[1 - share, share], comp_dists=[inlier, outlier], observed=y)
    return model


@case()
def measurement_error(scale: int) -> pm.Model:
    """The predictor is measured with known errors."""
    rng = np.random.default_rng(62)
    x, errors = rng.normal(size=80 * scale), rng.uniform(0.2, 0.6, 80 * scale)
    with pm.Model() as model:
        true_x = pm.Normal("true_x", pm.Normal("mean_x"), pm.HalfNormal("sd_x", 2), shape=len(x))
        pm.Normal("measured_x", true_x, errors, observed=rng.normal(x, errors))
        mean = pm.Normal("intercept", 0, 2) + pm.Normal("slope", 0, 2) * true_x
        pm.Normal("y", mean, pm.Exponential("sigma", 1), observed=rng.normal(1 + 0.8 * x, 0.7))
    return model


@case()
def imputed_predictor(scale: int) -> pm.Model:
    rng = np.random.default_rng(63)
    x = rng.normal(0.5, 1, 150 * scale)
    recorded = np.ma.masked_where(rng.random(len(x)) < 0.15, x)
    with pm.Model() as model:
        completed = pm.Normal("x", pm.Normal("mean_x"), pm.Exponential("sd_x", 1), observed=recorded)
        mean = pm.Normal("intercept") + pm.Normal("slope") * completed
        pm.Normal("y", mean, pm.Exponential("sigma", 1), observed=rng.normal(0.7 * x, 0.6))
    return model


@case()
def correlated_outcomes(scale: int) -> pm.Model:
    """The means and the covariance of four measurements."""
    y = np.random.default_rng(64).multivariate_normal(np.arange(4), 0.5 + 0.5 * np.eye(4), 150 * scale)
    with pm.Model() as model:
        chol, _, _ = pm.LKJCholeskyCov("chol", n=4, eta=2, sd_dist=pm.Exponential.dist(1))
        pm.MvNormal("y", pm.Normal("mean", 0, 5, shape=4), chol=chol, observed=y)
    return model
