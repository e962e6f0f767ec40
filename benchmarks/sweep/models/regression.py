"""Regressions beyond the usual families."""

import numpy as np
import pymc as pm
from pytensor.tensor import TensorVariable
from scipy.special import expit, softmax

from benchmarks.sweep.case import case
from benchmarks.sweep.models.simulation import predictors

ROWS = 1_000


def linear(x: np.ndarray, prefix: str = "") -> TensorVariable:
    """Add an intercept and slopes to the enclosing model."""
    return pm.Normal(f"{prefix}intercept", 0, 2.5) + x @ pm.Normal(f"{prefix}beta", 0, 1, shape=x.shape[1])


@case("regression")
def zero_inflated_poisson(scale: int) -> pm.Model:
    rng, x, signal = predictors(1, ROWS * scale)
    counts = rng.poisson(np.exp(1 + signal)) * rng.binomial(1, expit(0.8 + x[:, 0]))
    with pm.Model() as model:
        psi = pm.math.invlogit(linear(x[:, :2], "psi_"))
        pm.ZeroInflatedPoisson("y", psi=psi, mu=pm.math.exp(linear(x)), observed=counts)
    return model


@case("regression")
def zero_inflated_negative_binomial(scale: int) -> pm.Model:
    rng, x, signal = predictors(2, ROWS * scale)
    counts = rng.negative_binomial(3, 3 / (3 + np.exp(1.5 + signal))) * rng.binomial(1, 0.7, len(x))
    with pm.Model() as model:
        psi, alpha = pm.Beta("psi", 2, 2), pm.Gamma("alpha", 2, 0.5)
        pm.ZeroInflatedNegativeBinomial("y", psi=psi, mu=pm.math.exp(linear(x)), alpha=alpha, observed=counts)
    return model


@case("regression")
def hurdle_poisson(scale: int) -> pm.Model:
    rng, x, signal = predictors(3, ROWS * scale)
    rate = np.exp(1 + signal)
    first_event = -np.log1p(rng.random(len(x)) * np.expm1(-rate))
    visits = (1 + rng.poisson(rate - first_event)) * rng.binomial(1, expit(0.3 - x[:, 1]))
    with pm.Model() as model:
        psi = pm.math.invlogit(linear(x[:, :2], "psi_"))
        pm.HurdlePoisson("y", psi=psi, mu=pm.math.exp(linear(x)), observed=visits)
    return model


@case("regression")
def beta_regression(scale: int) -> pm.Model:
    rng, x, signal = predictors(4, ROWS * scale)
    shares = rng.beta(15 * expit(signal), 15 * expit(-signal))
    with pm.Model() as model:
        pm.Beta("y", mu=pm.math.invlogit(linear(x)), nu=pm.Gamma("kappa", 2, 0.1), observed=shares)
    return model


@case("regression")
def gamma_regression(scale: int) -> pm.Model:
    rng, x, signal = predictors(5, ROWS * scale)
    claims = rng.gamma(2, np.exp(1 + signal) / 2)
    with pm.Model() as model:
        shape = pm.HalfNormal("shape", 5)
        pm.Gamma("y", alpha=shape, beta=shape / pm.math.exp(linear(x)), observed=claims)
    return model


@case("regression")
def ordinal_monotonic(scale: int) -> pm.Model:
    """An ordered outcome, with an ordered predictor whose steps form a simplex."""
    rng, x, signal = predictors(6, ROWS * scale)
    education = rng.integers(4, size=len(x))
    rating = np.digitize(signal + np.array([0, 0.3, 0.8, 1.2])[education] + rng.logistic(size=len(x)), [-1, 0, 1, 2])
    with pm.Model() as model:
        cutpoints = pm.Normal(
            "cutpoints", 0, 2, shape=4, transform=pm.distributions.transforms.ordered, initval=np.arange(4.0) - 1
        )
        steps = pm.math.concatenate([[0], pm.Dirichlet("steps", np.full(3, 2.0))]).cumsum()
        eta = x @ pm.Normal("beta", shape=4) + pm.Normal("beta_education") * steps[education]
        pm.OrderedLogistic("y", eta=eta, cutpoints=cutpoints, compute_p=False, observed=rating)
    return model


@case("regression")
def distributional(scale: int) -> pm.Model:
    """Both the mean and the noise depend on the predictors."""
    rng, x, signal = predictors(7, ROWS * scale)
    y = rng.normal(2 + signal, np.exp(0.4 * x[:, 0] - 0.2 * x[:, 2]))
    with pm.Model() as model:
        pm.Normal("y", linear(x), pm.math.exp(linear(x, "sigma_")), observed=y)
    return model


@case("regression")
def quantile_regression(scale: int) -> pm.Model:
    rng, x, signal = predictors(8, ROWS * scale)
    with pm.Model() as model:
        y = signal + rng.gumbel(size=len(x))
        pm.AsymmetricLaplace("y", mu=linear(x), b=pm.HalfNormal("b", 3), q=0.8, observed=y)
    return model


@case("regression")
def discrete_choice(scale: int) -> pm.Model:
    """A conditional logit over four alternatives, each with a price and a quality."""
    rng = np.random.default_rng(9)
    attributes = rng.normal(size=(ROWS * scale, 4, 2))
    choice = rng.multinomial(1, softmax(attributes @ [-1, 0.6] + [0.4, 0, -0.1, -0.3], axis=1)).argmax(axis=1)
    with pm.Model(coords={"brand": list("ABCD"), "attribute": ["price", "quality"]}) as model:
        utility = pm.ZeroSumNormal("appeal", dims="brand") + attributes @ pm.Normal("beta", dims="attribute")
        pm.Categorical("choice", p=pm.math.softmax(utility, axis=-1), observed=choice)
    return model


@case(judged=("intercept", "z", "log_tau", "log_local", "sigma"))  # the scales' variances are infinite
def horseshoe(scale: int) -> pm.Model:
    rng, x, _ = predictors(10, 100 * scale, 15)
    y = rng.normal(x[:, :3] @ [1, -0.7, 0.4])
    with pm.Model() as model:
        tau, local = pm.HalfStudentT("tau", 2, 0.05), pm.HalfCauchy("local", 1, shape=15)
        pm.Deterministic("log_tau", pm.math.log(tau))
        pm.Deterministic("log_local", pm.math.log(local))
        beta = pm.Normal("z", shape=15) * tau * local / pm.math.sqrt(1 + (tau * local) ** 2)
        pm.Normal("y", pm.Normal("intercept") + x @ beta, pm.HalfNormal("sigma", 2), observed=y)
    return model
