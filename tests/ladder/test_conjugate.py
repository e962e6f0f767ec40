"""Conjugate shares and rates integrated out, against PyMC's own density and SciPy's compound distributions."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

from pymc_laplace import LaplaceError
from pymc_laplace.density.bound import BoundModel
from pymc_laplace.density.conjugate import ConjugateCollapsed, conjugate_block
from pymc_laplace.density.graphs import ModelGraphs
from tests.helpers import Grid, assert_evidence, assert_moments, differences, draws_of, fit, pymc_logp

RNG = np.random.default_rng(0)
GROUP, EXPOSURE = np.arange(12) % 4, RNG.uniform(0.5, 3, 12)
COUNTS, TABLE = RNG.binomial(5, 0.3, 12), RNG.multinomial(6, [0.6, 0.3, 0.1], (2, 4))


def size(name="size", **options):
    return pm.LogNormal(name, **options)


def shares(**options):
    return pm.Beta("x", size(), size("other"), shape=4, **options)


def rates():
    return pm.Gamma("x", size(), size("other"), shape=4)


def two_blocks():
    pm.Binomial("y", 5, shares()[GROUP], observed=COUNTS)
    pm.Poisson("z", pm.Gamma("rate", 2, size("third"), shape=3), observed=[0, 7, 1])


def two_outcomes():
    x = pm.Deterministic("named", shares())
    pm.Binomial("y", 5, x, observed=COUNTS.reshape(3, 4))
    pm.Bernoulli("z", x[:2], observed=[0, 1])


CONJUGATE = {
    "indexed shares": lambda: pm.Binomial("y", 5, shares()[GROUP], observed=COUNTS),
    "two outcomes": two_outcomes,
    "two blocks": two_blocks,
    "rates in a regression": lambda: pm.Poisson("y", rates()[GROUP] * EXPOSURE ** pm.Normal("b"), observed=COUNTS),
    "rates times rates": lambda: pm.Poisson(
        "y", rates()[GROUP] * pm.Gamma("r", 2, 2, shape=3)[GROUP % 3], observed=COUNTS
    ),
    "a table": lambda: pm.Multinomial("y", 6, pm.Dirichlet("x", size(shape=3), shape=(2, 4, 3)), observed=TABLE),
    "categories": lambda: pm.Categorical("y", pm.Dirichlet("x", size(shape=6), shape=(4, 6))[GROUP], observed=COUNTS),
}


def with_potential():
    pm.Binomial("y", 5, (x := shares())[GROUP], observed=COUNTS)
    pm.Potential("cut", pm.math.switch(x < 0.99, 0, -np.inf))


OTHERS = {
    "scaled shares": lambda: pm.Binomial("y", 5, 0.9 * shares()[GROUP], observed=COUNTS),
    "a background": lambda: pm.Poisson("y", 0.1 + rates()[GROUP], observed=COUNTS),
    "squared rates": lambda: pm.Poisson("y", (x := rates()[GROUP]) * x, observed=COUNTS),
    "one share of several": lambda: pm.Bernoulli(
        "y", pm.Dirichlet("x", size(shape=3), shape=(4, 3))[:, 0], observed=[1] * 4
    ),
    "another outcome": lambda: pm.Geometric("y", shares()[GROUP], observed=COUNTS + 1),
    "another transform": lambda: pm.Binomial("y", 5, shares(default_transform=None)[GROUP], observed=COUNTS),
    "censored": lambda: pm.Censored("y", pm.Poisson.dist(rates()[GROUP]), None, 5, observed=COUNTS),
    "a potential": with_potential,
}


def bound_for(build):
    with pm.Model() as model:
        build()
    return BoundModel(ModelGraphs(model))


@pytest.mark.parametrize("name", CONJUGATE)
def test_the_marginal_times_the_conditional_is_the_joint_density(name):
    bound, rng = bound_for(CONJUGATE[name]), np.random.default_rng(1)
    found, logp = ConjugateCollapsed(bound, conjugate_block(bound)), pymc_logp(bound.model)[0]
    assert "x" in found.block.shapes
    points = found.start + rng.normal(0, 0.5, (5, found.space.size))
    (joint, logq), (values, slopes) = found.with_block(points, rng), found.density.logp_grad(points)
    np.testing.assert_allclose(values + logq, list(map(logp, joint)), atol=1e-6)
    np.testing.assert_allclose(slopes[0], differences(lambda x: found.density.logp(x[None])[0], points[0]), atol=1e-5)


@pytest.mark.parametrize("name", OTHERS)
def test_what_is_not_conjugate_is_left(name):
    assert not conjugate_block(bound_for(OTHERS[name]))


def sparse_shares():
    hits = np.random.default_rng(2).binomial(8, np.random.default_rng(3).beta(0.3, 2, 30))
    pm.Binomial("y", 8, pm.Beta("x", size(), 2, shape=30), observed=hits)
    return lambda a: stats.betabinom.logpmf(hits, 8, a, 2), lambda a: stats.beta(a + hits[0], 10 - hits[0])


def exposed_rates():
    pm.Poisson("y", pm.Gamma("x", size(), 2, shape=12) * EXPOSURE, observed=COUNTS)
    return (
        lambda a: stats.nbinom.logpmf(COUNTS, a, 2 / (2 + EXPOSURE)),
        lambda a: stats.gamma(a + COUNTS[0], scale=1 / (2 + EXPOSURE[0])),
    )


def rows_of_shares():
    table = TABLE.reshape(-1, 3)
    pm.Multinomial("y", 6, pm.Dirichlet("x", size() * np.ones((8, 3))), observed=table)
    return (
        lambda a: stats.dirichlet_multinomial.logpmf(table, a[..., None] * np.ones(3), 6),
        lambda a: stats.beta(a + table[0, 0], 2 * a + 6 - table[0, 0]),
    )


@pytest.mark.parametrize("build", [sparse_shares, exposed_rates, rows_of_shares])
def test_the_fit_is_that_of_the_compound_distribution(build):
    with pm.Model():
        likelihood, first = build()
        result = fit()
    grid = Grid(lambda x: stats.norm.logpdf(x) + likelihood(np.exp(x)[:, None]).sum(axis=1), np.linspace(-5, 6, 500))
    sizes = np.exp(grid.mesh[0])
    mean, spread = grid.moments(first(sizes).mean())
    assert result["laplace"].attrs["latent"] == "x" and result["laplace"].attrs["method"] == "nested"
    assert_moments(np.log(draws_of(result, "size")), *grid.moments(grid.mesh[0]))
    drawn = draws_of(result, "x").reshape(4_000, -1)[:, 0]
    assert_moments(drawn, mean, np.sqrt(spread**2 + grid.moments(first(sizes).var())[0]))
    assert_evidence(result, grid.log_evidence)


def test_a_concentration_with_mass_beyond_rounding_is_not_cut_off():
    hits = np.random.default_rng(0).binomial(10, 0.5, 6)
    with pm.Model():
        concentration = pm.math.exp(pm.Normal("log_size", 5, 15))
        pm.Binomial("y", 10, pm.Beta("x", concentration, concentration, shape=6), observed=hits)
        with pytest.raises(LaplaceError, match="rounding"):
            fit(method="nested")
