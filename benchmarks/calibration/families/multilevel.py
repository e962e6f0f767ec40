"""Multilevel models whose latent values cannot be integrated out exactly. Truth from NUTS."""

import numpy as np
import pymc as pm
from pytensor.tensor import TensorVariable
from scipy.special import expit

from benchmarks.calibration.case import Problem, design
from benchmarks.calibration.families.simulate import grouping, lattice
from benchmarks.calibration.references.nuts import sampled


def crossed_binary(seed: int) -> Problem:
    rng = np.random.default_rng(seed)
    rows, people, items = design(seed, (150, 30, 8), (600, 80, 15), (3000, 600, 30))
    person, ability = grouping(rng, rows, people, 1.0)
    item, ease = grouping(rng, rows, items, 0.7)
    with pm.Model() as model:
        eta = pm.Normal("mu", 0, 1.5) + _noncentred("person", people)[person] + _noncentred("item", items)[item]
        pm.Bernoulli("y", logit_p=eta, observed=rng.binomial(1, expit(ability + ease)))
    return sampled(model)


def correlated_slopes(seed: int) -> Problem:
    rng = np.random.default_rng(seed)
    rows, groups, counts = design(seed, (100, 15, False), (150, 25, True))
    group, intercept = grouping(rng, rows, groups, 0.6)
    x = rng.normal(size=rows)
    signal = intercept + x * (0.3 + 0.4 * intercept + rng.normal(0, 0.3, groups)[group])
    with pm.Model() as model:
        beta = pm.Normal("beta", 0, 1, shape=2)
        chol, _, _ = pm.LKJCholeskyCov("chol", n=2, eta=2, sd_dist=pm.HalfNormal.dist(1, shape=2))
        effect = beta + pm.Normal("z", shape=(groups, 2)) @ chol.T
        eta = effect[group, 0] + effect[group, 1] * x
        if counts:
            pm.Poisson("y", pm.math.exp(eta), observed=rng.poisson(np.exp(signal)))
        else:
            pm.Normal("y", eta, pm.HalfNormal("sigma", 1), observed=rng.normal(signal, 0.8))
    return sampled(model)


def nested_poisson(seed: int) -> Problem:
    """Rows within sites, with an effect for every row."""
    rng = np.random.default_rng(seed)
    rows, sites = 120, 15
    site, effect = grouping(rng, rows, sites, 0.5)
    with pm.Model() as model:
        eta = pm.Normal("mu", 0, 2) + _noncentred("site", sites)[site] + _noncentred("row", rows)
        pm.Poisson("y", pm.math.exp(eta), observed=rng.poisson(rng.lognormal(0.5 + effect, 0.4)))
    return sampled(model)


def poisson_autoregression(seed: int) -> Problem:
    rng = np.random.default_rng(seed)
    steps = 80
    signal = np.convolve(rng.normal(0, 0.5, steps), 0.7 ** np.arange(steps))[:steps]
    with pm.Model() as model:
        mu, rho, scale = pm.Normal("mu", 2, 0.5), pm.Beta("rho", 4, 4), pm.HalfNormal("scale", 1)
        level = pm.AR("level", rho[None], sigma=scale, init_dist=pm.Normal.dist(0, 1), ar_order=1, shape=steps)
        pm.Poisson("y", pm.math.exp(mu + level), observed=rng.poisson(np.exp(2 + signal)))
    return sampled(model)


def poisson_field(seed: int) -> Problem:
    """An intrinsic autoregression written as a Potential over an edge list."""
    rng = np.random.default_rng(seed)
    adjacency, field = lattice(10)
    left, right = np.nonzero(np.triu(adjacency))
    with pm.Model() as model:
        phi = pm.ZeroSumNormal("phi", sigma=5, shape=len(field))
        pm.Potential("smoothness", -0.5 * ((phi[left] - phi[right]) ** 2).sum())
        eta = pm.Normal("mu", 0, 2) + pm.HalfNormal("scale", 1) * phi
        pm.Poisson("y", pm.math.exp(eta), observed=rng.poisson(np.exp(0.7 + field)))
    return sampled(model)


def poisson_process(seed: int) -> Problem:
    """Counts under a Hilbert-space Gaussian process."""
    rng = np.random.default_rng(seed)
    t = np.linspace(-1, 1, 60)
    with pm.Model() as model:
        kernel = pm.HalfNormal("scale", 1) ** 2 * pm.gp.cov.Matern52(1, ls=pm.LogNormal("length", -1, 0.4))
        curve = pm.gp.HSGP(m=[20], c=1.5, cov_func=kernel).prior("curve", X=t[:, None])
        pm.Poisson("y", pm.math.exp(pm.Normal("mu", 0, 2) + curve), observed=rng.poisson(np.exp(np.sin(4 * t))))
    return sampled(model)


def zero_sum_binomial(seed: int) -> Problem:
    rng = np.random.default_rng(seed)
    rows, groups = 60, 12
    group, effect = grouping(rng, rows, groups, 0.4)
    with pm.Model() as model:
        eta = pm.Normal("mu", 0, 1.5) + pm.HalfNormal("scale", 1) * pm.ZeroSumNormal("z", shape=groups)[group]
        pm.Binomial("y", n=5, logit_p=eta, observed=rng.binomial(5, expit(effect - 1)))
    return sampled(model)


def _noncentred(name: str, size: int) -> TensorVariable:
    return pm.HalfNormal(f"{name}_scale", 1) * pm.Normal(f"{name}_z", shape=size)


DESIGNS = {
    crossed_binary: 3,
    correlated_slopes: 2,
    nested_poisson: 1,
    poisson_autoregression: 1,
    poisson_field: 1,
    poisson_process: 1,
    zero_sum_binomial: 1,
}
