"""Autoregressions, state-space models, volatility and forecasting."""

import numpy as np
import pymc as pm
import pytensor
from pytensor.tensor import TensorVariable

from benchmarks.sweep.case import case
from benchmarks.sweep.models.simulation import autoregression


@case()
def autoregressive(scale: int) -> pm.Model:
    y = autoregression(np.random.default_rng(50).normal(0.2, 1, 300 * scale), 0.6, -0.3)
    with pm.Model() as model:
        rho, sigma = pm.Normal("rho", shape=3), pm.HalfNormal("sigma", 2)
        pm.AR("y", rho, sigma, constant=True, init_dist=pm.Normal.dist(0, 3, shape=2), observed=y)
    return model


@case()
def local_level(scale: int) -> pm.Model:
    """A state-space model with its states as parameters."""
    rng = np.random.default_rng(51)
    y = rng.normal(rng.normal(0, 0.4, 100 * scale).cumsum(), 0.8)
    with pm.Model() as model:
        sd_level = pm.HalfNormal("sd_level", 1)
        level = pm.GaussianRandomWalk("level", sigma=sd_level, init_dist=pm.Normal.dist(0, 5), shape=len(y))
        pm.Normal("y", level, pm.HalfNormal("sigma", 1), observed=y)
    return model


@case()
def exponential_smoothing(scale: int) -> pm.Model:
    """An innovations state-space model, filtered by a Scan."""
    shocks = np.random.default_rng(52).normal(size=150 * scale)
    y = 0.4 * shocks.cumsum() + 0.6 * shocks

    def update(observation: TensorVariable, level: TensorVariable, gain: TensorVariable) -> TensorVariable:
        return level + gain * (observation - level)

    with pm.Model() as model:
        start, gain = pm.Normal("start", 0, 3), pm.Beta("gain", 2, 2)
        levels = pytensor.scan(
            update, sequences=pm.Data("past", y[:-1]), outputs_info=start, non_sequences=gain, return_updates=False
        )
        pm.Normal("y", pm.math.concatenate([start[None], levels]), pm.HalfNormal("sigma", 2), observed=y)
    return model


@case()
def garch(scale: int) -> pm.Model:
    returns, variance = np.random.default_rng(53).normal(size=300 * scale), 1.0
    for day in range(len(returns)):
        returns[day] *= np.sqrt(variance)
        variance = 0.2 + 0.3 * returns[day] ** 2 + 0.5 * variance
    with pm.Model() as model:
        omega, alpha = pm.HalfNormal("omega", 1), pm.Beta("alpha", 2, 4)
        beta = pm.Deterministic("beta", (1 - alpha) * pm.Beta("persistence", 3, 2))
        pm.GARCH11("returns", omega=omega, alpha_1=alpha, beta_1=beta, initial_vol=1.0, observed=returns)
    return model


@case()
def stochastic_volatility(scale: int) -> pm.Model:
    rng = np.random.default_rng(54)
    returns = rng.normal(0, np.exp(autoregression(rng.normal(0, 0.35, 150 * scale), 0.9)))
    with pm.Model() as model:
        rho, step = pm.Beta("rho", 10, 2), pm.Gamma("step", 4, 12)
        log_sd = pm.AR("log_sd", rho[None], step, init_dist=pm.Normal.dist(), ar_order=1, shape=len(returns))
        pm.Normal("returns", 0, pm.math.exp(log_sd), observed=returns)
    return model


@case()
def trend_and_season(scale: int) -> pm.Model:
    """A piecewise linear trend with Laplace priors on its changes, times a Fourier season."""
    rng, time = np.random.default_rng(55), np.linspace(0, 1, 150 * scale)
    hinges = np.maximum(time[:, None] - np.linspace(0.2, 0.8, 4), 0)
    angles = 2 * np.pi * 6 * time[:, None] * [1, 2]
    fourier = np.hstack([np.sin(angles), np.cos(angles)])
    y = rng.normal((1 + time + hinges @ [0, 0.8, 0, -0.5]) * (1 + fourier @ [0.2, 0, 0.1, -0.05]), 0.2)
    with pm.Model() as model:
        trend = pm.Normal("level", 1, 1) + pm.Normal("slope") * time + hinges @ pm.Laplace("changes", 0, 0.3, shape=4)
        season = fourier @ pm.Normal("season", 0, 0.3, shape=4)
        pm.Normal("y", trend * (1 + season), pm.HalfNormal("sigma", 0.5), observed=y)
    return model
