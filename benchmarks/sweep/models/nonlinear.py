"""Curves that are nonlinear in their parameters."""

import numpy as np
import pymc as pm
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import expit

from benchmarks.sweep.case import case


@case()
def logistic_growth(scale: int) -> pm.Model:
    rng = np.random.default_rng(70)
    age = rng.uniform(0, 20, 60 * scale)
    size = rng.lognormal(np.log(150 * expit(0.4 * (age - 9))), 0.12)
    with pm.Model() as model:
        rate, midpoint = pm.HalfNormal("rate", 1), pm.Normal("midpoint", 10, 5)
        expected = pm.LogNormal("capacity", 5, 1) / (1 + pm.math.exp(-rate * (age - midpoint)))
        pm.LogNormal("size", pm.math.log(expected), pm.HalfNormal("sigma", 0.5), observed=size)
    return model


@case()
def dose_response(scale: int) -> pm.Model:
    """A sigmoid Emax curve."""
    dose = np.repeat([0.1, 0.3, 1, 3, 10, 30, 100], 8 * scale)
    response = np.random.default_rng(71).normal(2 + 10 / (1 + (5 / dose) ** 1.3), 1.2)
    with pm.Model() as model:
        ed50, hill = pm.LogNormal("ed50", 1.5, 1.5), pm.LogNormal("hill", 0, 0.5)
        mean = pm.Normal("baseline", 0, 10) + pm.Normal("emax", 0, 20) * dose**hill / (ed50**hill + dose**hill)
        pm.Normal("response", mean, pm.HalfNormal("sigma", 3), observed=response)
    return model


@case()
def pharmacokinetics(scale: int) -> pm.Model:
    """One compartment with oral absorption, and a clearance for each patient."""
    rng, patients = np.random.default_rng(72), 12 * scale
    hours = np.array([0.25, 0.5, 1, 2, 4, 8, 12, 24])

    def concentration[T](absorption: T, elimination: T, volume: T) -> T:
        decay = np.exp(-elimination * hours) - np.exp(-absorption * hours)
        return 100 / volume * absorption / (absorption - elimination) * decay

    measured = rng.lognormal(np.log(concentration(1.5, rng.lognormal(-2.3, 0.3, (patients, 1)), 10)), 0.15)
    with pm.Model() as model:
        log_rate = pm.Normal("log_rate", pm.Normal("typical", -2.5, 0.5), pm.HalfNormal("sd", 0.5), shape=patients)
        absorption, volume = pm.LogNormal("absorption", 0.5, 0.4), pm.LogNormal("volume", 2, 0.5)
        expected = concentration(absorption, pm.math.exp(log_rate)[:, None], volume)
        pm.LogNormal("measured", pm.math.log(expected), pm.HalfNormal("sigma", 0.5), observed=measured)
    return model


@case()
def media_mix(scale: int) -> pm.Model:
    """Weekly sales from three channels, with geometric adstock and logistic saturation."""
    rng, weeks, lags = np.random.default_rng(73), 156 * scale, np.arange(8)
    spend = rng.gamma(2, 0.5, (weeks + 7, 3)) * rng.binomial(1, 0.5, (weeks + 7, 3))
    recent_spend = sliding_window_view(spend, len(lags), axis=0)[..., ::-1].copy()  # week × channel × lag
    season = np.sin(2 * np.pi * np.arange(weeks) / 52)

    def saturated_adstock[T](decay: T, saturation: T) -> T:
        weights = decay[:, None] ** lags
        return np.tanh(saturation * (weights * recent_spend).sum(axis=-1) / weights.sum(axis=-1) / 2)

    lift = saturated_adstock(np.array([0.6, 0.3, 0.2]), np.array([3, 2, 2.5])) @ [1.2, 0.8, 0.6]
    with pm.Model(coords={"channel": ["tv", "search", "social"]}) as model:
        reach = saturated_adstock(pm.Beta("decay", 1, 3, dims="channel"), pm.Gamma("saturation", 3, 1, dims="channel"))
        contribution = pm.Deterministic("contribution", reach * pm.HalfNormal("beta", 2, dims="channel"))
        mean = pm.Normal("base", 2, 2) + pm.Normal("season") * season + contribution.sum(axis=-1)
        pm.Normal("sales", mean, pm.HalfNormal("sigma", 1), observed=rng.normal(2 + 0.3 * season + lift, 0.2))
    return model


@case(judged=("probability",))  # the weights are defined only up to signs and order
def neural_network(scale: int) -> pm.Model:
    rng = np.random.default_rng(74)
    x = rng.normal(size=(150 * scale, 2))
    labels = rng.binomial(1, expit(2 * np.sin(1.5 * x[:, 0]) + 1.5 * x[:, 1]))
    with pm.Model() as model:
        hidden = pm.math.tanh(x @ pm.Normal("w_in", shape=(2, 4)) + pm.Normal("bias", shape=4))
        logit = hidden @ pm.Normal("w_out", shape=4)
        pm.Deterministic("probability", pm.math.sigmoid(logit[:10]))
        pm.Bernoulli("label", logit_p=logit, observed=labels)
    return model
