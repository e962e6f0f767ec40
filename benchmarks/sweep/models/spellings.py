"""One logistic regression in the spellings that users choose between. All should be equally fast."""

import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims as pmd
import pytensor.sparse
from pytensor.tensor import TensorVariable
from scipy.sparse import csr_matrix
from scipy.special import expit

from benchmarks.sweep.case import case
from benchmarks.sweep.models.simulation import predictors

FEATURES = [f"x{column}" for column in range(8)]


def customers(scale: int) -> tuple[np.ndarray, np.ndarray]:
    """A design that is half zeros, and binary outcomes."""
    rng, x, _ = predictors(20, 2_000 * scale, len(FEATURES))
    x *= rng.random(x.shape) < 0.5
    return x, rng.binomial(1, expit(x @ np.linspace(-1, 1, len(FEATURES)) - 0.5))


def coefficients() -> tuple[TensorVariable, TensorVariable]:
    return pm.Normal("intercept"), pm.Normal("beta", shape=len(FEATURES))


@case("regression")
def spelled_dot(scale: int) -> pm.Model:
    x, y = customers(scale)
    with pm.Model() as model:
        intercept, beta = coefficients()
        pm.Bernoulli("y", logit_p=intercept + pm.math.dot(pm.Data("x", x), beta), observed=y)
    return model


@case("regression")
def spelled_named_sum(scale: int) -> pm.Model:
    x, y = customers(scale)
    with pm.Model() as model:
        logit = pm.Normal("intercept")
        for name, column in zip(FEATURES, x.T, strict=True):
            logit = logit + pm.Normal(f"beta_{name}") * column
        pm.Bernoulli("y", logit_p=logit, observed=y)
    return model


@case("regression")
def spelled_broadcast(scale: int) -> pm.Model:
    x, y = customers(scale)
    with pm.Model() as model:
        intercept, beta = coefficients()
        pm.Bernoulli("y", logit_p=intercept + (beta * x).sum(axis=-1), observed=y)
    return model


@case("regression")
def spelled_sigmoid(scale: int) -> pm.Model:
    x, y = customers(scale)
    with pm.Model() as model:
        intercept, beta = coefficients()
        pm.Bernoulli("y", p=pm.math.sigmoid(intercept + x @ beta), observed=y)
    return model


@case("regression")
def spelled_pandas(scale: int) -> pm.Model:
    x, y = customers(scale)
    frame = pd.DataFrame(x, columns=FEATURES).assign(y=y)
    with pm.Model(coords={"row": frame.index, "feature": FEATURES}) as model:
        design = pm.Data("x", frame[FEATURES], dims=("row", "feature"))
        logit = pm.Normal("intercept") + design @ pm.Normal("beta", dims="feature")
        pm.Bernoulli("y", logit_p=logit, observed=frame["y"], dims="row")
    return model


@case("regression")
def spelled_sparse(scale: int) -> pm.Model:
    x, y = customers(scale)
    with pm.Model() as model:
        intercept, beta = coefficients()
        product = pytensor.sparse.structured_dot(pytensor.sparse.as_sparse_variable(csr_matrix(x)), beta[:, None])
        pm.Bernoulli("y", logit_p=intercept + product[:, 0], observed=y)
    return model


@case("regression")
def spelled_dims(scale: int) -> pm.Model:
    x, y = customers(scale)
    with pm.Model(coords={"row": range(len(y)), "feature": FEATURES}) as model:
        design = pmd.Data("x", x, dims=("row", "feature"))
        logit = pmd.Normal("intercept") + design.dot(pmd.Normal("beta", dims="feature"))
        pm.Bernoulli("y", logit_p=logit.values, observed=y, dims="row")
    return model
