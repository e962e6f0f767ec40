"""A simulated model for each kind of discrete parameter, at a usual size and at ten times that."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pymc as pm


def mixture_labels(rows: int) -> pm.Model:
    rng = np.random.default_rng(0)
    y = rng.normal(4.0 * rng.integers(3, size=rows))
    with pm.Model() as model:
        label = pm.Categorical("label", pm.Dirichlet("share", np.full(3, 2.0)), shape=rows)
        pm.Normal("y", pm.Normal("mean", 4, 5, shape=3)[label], pm.HalfNormal("sd", 2), observed=y)
    return model


def change_point(rows: int) -> pm.Model:
    time = np.arange(rows)
    y = np.random.default_rng(0).poisson(np.where(time < 0.4 * rows, 3, 1.2))
    with pm.Model() as model:
        place, rate = pm.DiscreteUniform("place", 0, rows - 1), pm.Exponential("rate", 0.5, shape=2)
        pm.Poisson("y", pm.math.switch(time < place, rate[0], rate[1]), observed=y)
    return model


def selection(rows: int, width: int = 10) -> pm.Model:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, width))
    y = rng.normal(x[:, :4] @ [0.8, -0.4, 0.2, 0.1])
    with pm.Model() as model:
        effect = pm.Bernoulli("used", 0.3, shape=width) * pm.Normal("slab", shape=width)
        pm.Normal("y", x @ effect, pm.HalfNormal("sd", 2), observed=y)
    return model


def regimes(rows: int) -> pm.Model:
    """It needs pymc-extras, for the chain's distribution."""
    from pymc_extras.distributions import DiscreteMarkovChain

    rng = np.random.default_rng(0)
    y = rng.normal(2.5 * (np.cumsum(rng.random(rows) < 0.1) % 2))
    with pm.Model() as model:
        moves = pm.Dirichlet("moves", np.ones((2, 2)))
        state = DiscreteMarkovChain("state", P=moves, init_dist=pm.Categorical.dist([0.5, 0.5]), shape=rows)
        pm.Normal("y", pm.Normal("mean", 1, 3, shape=2)[state], pm.HalfNormal("sd", 2), observed=y)
    return model


def missing_binary(rows: int) -> pm.Model:
    rng = np.random.default_rng(0)
    x, other = (rng.random(rows) < 0.4).astype(float), rng.normal(size=rows)
    y = rng.normal(1 + 1.5 * x + other)
    with pm.Model() as model:
        filled = pm.Bernoulli("x", pm.Beta("p", 1, 1), observed=np.where(rng.random(rows) < 0.2, np.nan, x))
        beta = pm.Normal("beta", 0, 3, shape=3)
        pm.Normal("y", beta[0] + beta[1] * filled + beta[2] * other, pm.HalfNormal("sd", 2), observed=y)
    return model


USUAL_ROWS = {mixture_labels: 200, change_point: 120, selection: 100, regimes: 150, missing_binary: 200}
DISCRETE: dict[str, Callable[[], pm.Model]] = {
    f"{build.__name__}_{factor * rows}": partial(build, factor * rows)
    for build, rows in USUAL_ROWS.items()
    for factor in (1, 10)
}
