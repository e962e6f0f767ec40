"""Censored and truncated outcomes."""

import numpy as np
import pymc as pm

from benchmarks.sweep.case import case
from benchmarks.sweep.models.regression import ROWS, linear
from benchmarks.sweep.models.simulation import predictors


@case("regression")
def weibull_survival(scale: int) -> pm.Model:
    """Accelerated failure times, each censored at its own end of follow-up."""
    rng, x, signal = predictors(11, ROWS * scale)
    follow_up = rng.uniform(1, 6, len(x))
    time = np.minimum(np.exp(1 + signal) * rng.weibull(1.5, len(x)), follow_up)
    with pm.Model() as model:
        lifetime = pm.Weibull.dist(alpha=pm.Gamma("shape", 3, 2), beta=pm.math.exp(linear(x)))
        pm.Censored("time", lifetime, lower=None, upper=follow_up, observed=time)
    return model


@case("regression")
def lognormal_survival(scale: int) -> pm.Model:
    """The censored rows enter through a Potential."""
    rng, x, signal = predictors(12, ROWS * scale)
    time = rng.lognormal(1 + signal, 0.8)
    censored = time > 5
    with pm.Model() as model:
        mu, sigma = linear(x), pm.HalfNormal("sigma", 2)
        pm.LogNormal("time", mu[~censored], sigma, observed=time[~censored])
        pm.Potential("survivors", pm.math.log1mexp(pm.logcdf(pm.LogNormal.dist(mu[censored], sigma), 5)))
    return model


@case("regression")
def piecewise_hazard(scale: int) -> pm.Model:
    """Proportional hazards as a Poisson model of patients by intervals."""
    rng, x, signal = predictors(13, 300 * scale)
    time, starts = rng.exponential(5 * np.exp(-signal))[:, None], np.arange(8)
    exposure, died = np.clip(time - starts, 0, 1), (np.floor(time) == starts).astype(int)
    with pm.Model() as model:
        hazard = pm.math.exp(x @ pm.Normal("beta", shape=4))[:, None] * pm.Gamma("baseline", 1, 1, shape=8)
        pm.Poisson("died", exposure * hazard, observed=died)
    return model


@case("regression")
def truncated_regression(scale: int) -> pm.Model:
    rng, x, signal = predictors(14, ROWS * scale)
    y = rng.normal(1 + signal)
    with pm.Model() as model:
        pm.TruncatedNormal("y", linear(x[y > 0]), pm.HalfNormal("sigma", 2), lower=0, observed=y[y > 0])
    return model
