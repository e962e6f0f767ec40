"""Multilevel and latent-field models against exact answers."""

from unittest import mock

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

from pymc_laplace import LaplaceError
from pymc_laplace.linalg.ldl import LdlFactor
from pymc_laplace.linalg.schur import SchurFactor
from pymc_laplace.linalg.sparse import LowRankFactor
from tests.helpers import (
    SCHOOL_EFFECTS,
    SCHOOL_ERRORS,
    Grid,
    assert_evidence,
    assert_moments,
    draws_of,
    eight_schools,
    fit,
    midpoints,
)

N = stats.norm.logpdf


def indicators(index):
    return np.eye(index.max() + 1)[index]


def lattice(side):
    path = np.eye(side, k=1, dtype=int) + np.eye(side, k=-1, dtype=int)
    return np.kron(path, np.eye(side, dtype=int)) + np.kron(np.eye(side, dtype=int), path)


# Each field takes its scale, and returns its values at the rows with their covariance at unit scale.


def centred_intercepts(tau):
    group = np.arange(400) % 200
    return pm.Normal("u", 0, tau, shape=200)[group], indicators(group) @ indicators(group).T


def non_centred_intercepts(tau):
    group = np.arange(400) % 200
    return tau * pm.Normal("u", shape=200)[group], indicators(group) @ indicators(group).T


def slopes(tau):
    group, x = np.arange(120) % 20, np.cos(np.arange(120))
    return pm.Normal("u", 0, tau, shape=20)[group] * x, np.outer(x, x) * (group[:, None] == group)


def crossed(tau):
    a, b = np.arange(500) % 170, np.random.default_rng(0).integers(0, 25, 500)
    values = pm.Normal("u", 0, tau, shape=170)[a] + tau * pm.Normal("v", shape=25)[b]
    return values, 1.0 * (a[:, None] == a) + (b[:, None] == b)


def nested_groups(tau):
    pupil = np.arange(400) // 2
    school = pm.Normal("v", 0, tau, shape=20)
    values = pm.Normal("u", school[np.arange(200) // 10], tau)[pupil]
    return values, 1.0 * (pupil[:, None] == pupil) + (pupil[:, None] // 10 == pupil // 10)


def observation_level(tau):
    return pm.Normal("u", 0, tau, shape=60), np.eye(60)


def zero_sum(tau):
    return pm.ZeroSumNormal("u", tau, shape=200), np.eye(200) - 1 / 200


def zero_sum_on_two_axes(tau):
    values = pm.ZeroSumNormal("u", tau, shape=(5, 40), n_zerosum_axes=2).ravel()
    return values, np.kron(np.eye(5) - 1 / 5, np.eye(40) - 1 / 40)


def random_walk(tau):
    steps = np.arange(1, 701)
    values = pm.GaussianRandomWalk("u", 0, tau, init_dist=pm.Normal.dist(0, tau), shape=700)
    return values, np.minimum.outer(steps, steps)


def cumulative_sum(tau):
    steps = np.arange(1, 81)
    return tau * pm.Normal("u", shape=80).cumsum(), np.minimum.outer(steps, steps)


def autoregression(tau):
    values = pm.AR("u", [0.8], tau, init_dist=pm.Normal.dist(0, tau / 0.6), shape=200)
    return values, 0.8 ** abs(np.subtract.outer(range(200), range(200))) / 0.36


def car(tau):
    adjacent = lattice(13)
    values = pm.CAR("u", np.zeros(169), adjacent, 0.9, tau**-2)
    return values, np.linalg.inv(np.diag(adjacent.sum(axis=0)) - 0.9 * adjacent)


def icar_covariance(adjacent):
    return np.linalg.inv(np.diag(adjacent.sum(axis=0)) - adjacent + (0.001 * len(adjacent)) ** -2)


def icar(tau):
    return tau * pm.ICAR("u", lattice(26)), icar_covariance(lattice(26))


def icar_as_a_potential(tau):
    first, second = np.nonzero(np.triu(lattice(14)))
    u = pm.Flat("u", shape=196)
    pm.Potential("field", -0.5 * ((u[first] - u[second]) ** 2).sum() - 0.5 * (u.sum() / 0.196) ** 2)
    return tau * u, icar_covariance(lattice(14))


def penalised_spline(tau):
    basis = np.maximum(np.linspace(0.1, 3, 80)[:, None] - np.linspace(0, 3, 15), 0)
    return basis @ pm.Normal("u", 0, tau, shape=15), basis @ basis.T


def latent_gp(tau):
    x = np.linspace(0, 10, 30)[:, None]
    values = pm.gp.Latent(cov_func=tau**2 * pm.gp.cov.Matern12(1, 2.0)).prior("u", x)
    return values, np.exp(-abs(x - x.T) / 2)


def hsgp(tau):
    x = np.linspace(-3, 3, 60)[:, None]
    values = pm.gp.HSGP([40], c=2.5, cov_func=tau**2 * pm.gp.cov.ExpQuad(1, 1.0)).prior("u", x)
    return values, np.exp(-((x - x.T) ** 2) / 2)


FIELDS = [
    centred_intercepts,
    non_centred_intercepts,
    slopes,
    crossed,
    nested_groups,
    observation_level,
    zero_sum,
    zero_sum_on_two_axes,
    random_walk,
    cumulative_sum,
    autoregression,
    car,
    icar,
    icar_as_a_potential,
    penalised_spline,
    latent_gp,
    hsgp,
]


@pytest.mark.parametrize("field", FIELDS)
def test_gaussian_field(field):
    with pm.Model():
        values, covariance = field(pm.HalfNormal("tau"))
        eigenvalues, vectors = np.linalg.eigh(covariance)
        rotated = np.random.default_rng(0).normal(0, np.sqrt(0.5 * eigenvalues + 1))
        pm.Normal("y", pm.Deterministic("f", values), pm.LogNormal("sigma", 0, 0.2), observed=vectors @ rotated)
        result = fit()

    def log_density(tau, sigma):
        rows = N(rotated, 0, np.sqrt(tau[..., None] ** 2 * eigenvalues + sigma[..., None] ** 2))
        return stats.halfnorm.logpdf(tau) + stats.lognorm.logpdf(sigma, 0.2) + rows.sum(axis=-1)

    grid = Grid(log_density, midpoints(0, 3.5, 100), midpoints(0.5, 1.7, 40))
    tau, sigma, weights = (array.reshape(-1, 1) for array in (*grid.mesh, grid.weights))
    shrinkage = tau**2 * eigenvalues / (tau**2 * eigenvalues + sigma**2)
    means = (shrinkage * rotated) @ vectors.T
    mean = (weights * means).sum(axis=0)
    variance = vectors**2 @ (weights * shrinkage * sigma**2).sum(axis=0) + (weights * (means - mean) ** 2).sum(axis=0)

    assert result["laplace"].attrs["method"] == "nested"
    assert_moments(draws_of(result, "tau"), *grid.moments(grid.mesh[0]))
    assert_moments(draws_of(result, "sigma"), *grid.moments(grid.mesh[1]))
    assert_moments(draws_of(result, "f"), mean, np.sqrt(variance))
    if field not in (icar, icar_as_a_potential):
        assert_evidence(result, grid.log_evidence)


@pytest.mark.parametrize(
    ("field", "factor"),
    [(crossed, SchurFactor), (random_walk, LdlFactor), (zero_sum, LowRankFactor), (icar, LowRankFactor)],
)
def test_large_fields_stay_sparse(field, factor):
    with pm.Model(), mock.patch.object(factor, "root", autospec=True, side_effect=factor.root) as root:
        values, covariance = field(pm.HalfNormal("tau"))
        pm.Normal("y", values, observed=2 * np.cos(np.arange(len(covariance))))
        fit(draws=10)
    assert root.called


@pytest.mark.parametrize("options", [{}, {"method": "nested"}, {"latent": "one"}], ids=["auto", "nested", "latent"])
@pytest.mark.parametrize("centred", [True, False])
def test_eight_schools_whose_scale_piles_up_at_zero(centred, options):
    effects = "theta" if centred else "z"
    result = fit(eight_schools(centred), **options | ({"latent": [effects]} if "latent" in options else {}))

    def log_density(mu, tau):
        rows = N(SCHOOL_EFFECTS, mu[..., None], np.hypot(tau[..., None], SCHOOL_ERRORS))
        return N(mu, 0, 5) + stats.halfnorm.logpdf(tau, 0, 5) + rows.sum(axis=-1)

    grid = Grid(log_density, midpoints(-20, 25, 100), midpoints(0, 30, 200))
    assert_moments(draws_of(result, "mu"), *grid.moments(grid.mesh[0]))
    assert_moments(draws_of(result, "tau"), *grid.moments(grid.mesh[1]))
    assert_evidence(result, grid.log_evidence)
    assert result["laplace"].attrs["latent"] == (effects if "latent" in options else f"mu, {effects}")
    assert "covariance" not in result["laplace"]
    assert np.isnan(result["laplace"]["bic"])
    assert set(result["laplace_mode"].data_vars) == {"mu", "tau", effects}


@pytest.mark.parametrize("names", [["tau"], ["theta"], ["mu", "z"]])
def test_a_subset_of_variables_has_the_same_posterior(names):
    whole, part = fit(eight_schools(False), draws=4000), fit(eight_schools(False), var_names=names)
    assert list(part["posterior"].data_vars) == names
    for name in names:
        assert_moments(draws_of(part, name), draws_of(whole, name).mean(axis=0), draws_of(whole, name).std(axis=0))


def clusters_by_quadrature(log_likelihood, *axes):
    """The posterior of (mu, tau) and each cluster's effect. `log_likelihood` maps effects to clusters' values."""
    effects = midpoints(-16, 16, 1600)
    table = log_likelihood(effects[:, None])
    peak = table.max(axis=0)
    prior = stats.norm.pdf(effects, axes[0][:, None, None], axes[1][:, None]) * 0.02
    mass, first, second = (prior @ (np.exp(table - peak) * effects[:, None] ** power) for power in range(3))
    rows = (np.log(mass) + peak).sum(axis=-1)
    grid = Grid(lambda mu, tau: N(mu, 0, 2) + stats.halfnorm.logpdf(tau, 0, 2) + rows, *axes)
    mean, square = (np.einsum("ab,abg->g", grid.weights, moment / mass) for moment in (first, second))
    return grid, mean, np.sqrt(square - mean**2)


def cluster_effects(count, centred):
    mu, tau = pm.Normal("mu", 0, 2), pm.HalfNormal("tau", 2)
    if centred:
        return pm.Normal("effect", mu, tau, shape=count)
    return pm.Deterministic("effect", mu + tau * pm.Normal("z", shape=count))


def assert_clusters(result, grid, mean, sd):
    assert_moments(draws_of(result, "mu"), *grid.moments(grid.mesh[0]))
    assert_moments(draws_of(result, "tau"), *grid.moments(grid.mesh[1]))
    assert_moments(draws_of(result, "effect"), mean, sd)
    assert_evidence(result, grid.log_evidence)


@pytest.mark.parametrize("centred", [True, False])
@pytest.mark.parametrize(("count", "size"), [(200, 2), (60, 4), (300, 5)])
def test_binary_outcomes_in_small_clusters(count, size, centred):
    rng = np.random.default_rng(0)
    y = rng.binomial(1, special.expit(rng.normal(-0.5, 1.5, count)), (size, count))
    with pm.Model():
        pm.Bernoulli("y", logit_p=cluster_effects(count, centred)[np.tile(range(count), size)], observed=y.ravel())
        result = fit()
    axes = midpoints(-2.5, 1, 50), midpoints(0.02, 4.5, 60)
    assert_clusters(result, *clusters_by_quadrature(lambda a: y.sum(axis=0) * a - size * np.logaddexp(0, a), *axes))


@pytest.mark.parametrize("centred", [True, False])
def test_rare_counts_with_observation_level_effects(centred):
    rng = np.random.default_rng(0)
    y = rng.poisson(np.exp(rng.normal(-0.5, 1, 150)))
    with pm.Model():
        pm.Poisson("y", pt.exp(cluster_effects(150, centred)), observed=y)
        result = fit()
    axes = midpoints(-2, 1, 50), midpoints(0.02, 2.5, 60)
    assert_clusters(result, *clusters_by_quadrature(lambda a: stats.poisson.logpmf(y, np.exp(a)), *axes))


@pytest.mark.parametrize("centred", [True, False])
def test_effects_stay_sharp_when_groups_have_very_many_rows(centred):
    """The effects are known far better than mu, tau and z, so only accurate joint draws reproduce them."""
    trials, y = 10**6, np.random.default_rng(0).binomial(10**6, special.expit(np.linspace(-2, 1, 12)))
    with pm.Model():
        pm.Binomial("y", trials, logit_p=cluster_effects(12, centred), observed=y)
        result = fit()
    assert_moments(draws_of(result, "effect"), special.logit(y / trials), np.sqrt(trials / y / (trials - y)))


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_robust_likelihood_in_small_clusters(seed):
    rng = np.random.default_rng(13)
    y = rng.normal(size=10) + 0.5 * rng.standard_t(3, (3, 10))
    with pm.Model():
        pm.StudentT("y", nu=3, mu=cluster_effects(10, centred=True), sigma=0.5, observed=y)
        result = fit(random_seed=seed)
    axes = midpoints(-3, 3, 50), midpoints(0.02, 5, 60)
    assert_clusters(result, *clusters_by_quadrature(lambda a: stats.t.logpdf(y, 3, a[..., None], 0.5).sum(1), *axes))


def test_heavy_tailed_effects_with_one_binary_outcome_each_are_refused():
    rng = np.random.default_rng(81)
    y = rng.binomial(1, special.expit(2 * rng.standard_t(3, 80).clip(-4, 4) - 3))
    with pm.Model():
        effect = pm.StudentT("effect", nu=3, mu=pm.Normal("mu", 0, 0.7), sigma=pm.HalfNormal("tau"), shape=80)
        pm.Bernoulli("y", logit_p=2 * effect - 3, observed=y)
        with pytest.raises(LaplaceError, match="accuracy check"):
            fit(method="nested")


def test_beta_binomial_rates():
    rng = np.random.default_rng(0)
    y = rng.binomial(15, rng.beta(2, 8, 50))
    with pm.Model():
        mean, size = pm.Uniform("mean"), pm.Gamma("size", 2, 0.1)
        pm.Binomial("y", 15, pm.Beta("p", mean * size, (1 - mean) * size, shape=50), observed=y)
        result = fit(latent=["p"])  # and so not in closed form

    def log_density(mean, size):
        rows = stats.betabinom.logpmf(y, 15, (mean * size)[..., None], ((1 - mean) * size)[..., None])
        return stats.gamma.logpdf(size, 2, scale=10) + rows.sum(axis=-1)

    grid = Grid(log_density, midpoints(0.05, 0.4, 50), midpoints(0, 120, 200))
    assert_moments(draws_of(result, "mean"), *grid.moments(grid.mesh[0]))
    assert_moments(draws_of(result, "size"), *grid.moments(grid.mesh[1]))
    assert_evidence(result, grid.log_evidence)


def test_correlated_effects_agree_centred_non_centred_and_marginalised():
    rng, x = np.random.default_rng(0), np.column_stack([np.ones(5), np.linspace(-1, 1, 5)])
    y = rng.normal(rng.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], 30) @ x.T, 0.7)

    def result(likelihood, **options):
        with pm.Model():
            likelihood(pm.LKJCholeskyCov("chol", n=2, eta=2, sd_dist=pm.Exponential.dist(1, shape=2))[0])
            return fit(**options)

    truth = result(lambda c: pm.MvNormal("y", 0, x @ c @ c.T @ x.T + 0.49 * np.eye(5), observed=y), draws=4000)
    for effects in (
        lambda c: pm.MvNormal("u", 0, chol=c, shape=(30, 2)),
        lambda c: pm.Normal("u", shape=(30, 2)) @ c.T,
    ):
        found = result(lambda c, effects=effects: pm.Normal("y", effects(c) @ x.T, 0.7, observed=y))
        assert found["laplace"].attrs["latent"] == "u"
        assert_moments(draws_of(found, "chol"), draws_of(truth, "chol").mean(0), draws_of(truth, "chol").std(0))
        assert_evidence(found, float(truth["laplace"]["log_evidence"]))


def test_a_wide_logistic_regression_is_factorised_in_the_space_of_its_rows():
    """Its rows are orthogonal, so given the scale each predictor has a posterior of its own."""
    design, hits = np.linalg.qr(np.random.default_rng(0).normal(size=(400, 12)))[0].T, np.arange(4, 52, 4)
    with pm.Model() as model:
        effects = design @ (pm.LogNormal("tau", 0, 0.5) * pm.Normal("z", shape=400))
        pm.Binomial("y", 60, logit_p=effects, observed=hits)
    etas = midpoints(-6, 6, 600)[:, None]
    rows = stats.binom.pmf(hits, 60, special.expit(etas)) * 12 / 600
    grid = Grid(
        lambda tau: np.log(stats.norm.pdf(etas.T, 0, tau[:, None]) @ rows).sum(axis=1) + stats.lognorm.logpdf(tau, 0.5),
        midpoints(0.2, 4, 400),
    )
    with mock.patch.object(LowRankFactor, "__init__", autospec=True, side_effect=LowRankFactor.__init__) as made:
        result = fit(model, method="nested")
    assert made.called
    assert_moments(draws_of(result, "tau"), *grid.moments(grid.mesh[0]))
    assert_evidence(result, grid.log_evidence)


def test_twelve_hyperparameters():
    y = np.random.default_rng(0).normal(0, 2, (30, 12))
    with pm.Model():
        pm.Normal("y", pm.Normal("u", 0, pm.LogNormal("tau", 0, 0.5, shape=12), shape=(30, 12)), observed=y)
        result = fit()
    grids = [
        Grid(lambda t, c=c: stats.lognorm.logpdf(t, 0.5) + N(c[:, None], 0, np.hypot(t, 1)).sum(0), midpoints(0, 6))
        for c in y.T
    ]
    assert_moments(draws_of(result, "tau"), *np.transpose([grid.moments(grid.mesh[0]) for grid in grids]))
    assert_evidence(result, sum(grid.log_evidence for grid in grids))


@pytest.mark.parametrize("method", ["nested", "refined"])
def test_correlated_effects_whose_scales_may_be_zero(method):
    """With data that say nothing, the posterior is the prior, whose packed Cholesky factor is a funnel."""
    with pm.Model():
        chol = pm.LKJCholeskyCov("chol", n=3, eta=2, sd_dist=pm.HalfNormal.dist(1, shape=3))[0]
        pm.Normal("y", (pm.Normal("z", shape=(10, 3)) @ chol.T)[np.arange(100) % 10], 1e3, observed=np.zeros((100, 3)))
        result = fit(method=method)
        with pytest.raises(LaplaceError, match="funnel"):
            fit(method="gaussian")
    assert result["laplace"].attrs["method"] == method
    assert_moments(draws_of(result, "chol_stds"), stats.halfnorm.mean(), stats.halfnorm.std())
    assert_moments(draws_of(result, "chol_corr")[:, [0, 0, 1], [1, 2, 2]], 0, np.sqrt(1 / 6))
    assert_evidence(result, 300 * stats.norm.logpdf(0, 0, 1e3))


def test_many_factors_with_few_levels():
    """Balanced and separate, so each scale's posterior is one-dimensional."""
    y = np.random.default_rng(0).normal(0, 2, (5, 9))
    with pm.Model():
        pm.Normal("y", pm.Normal("z", shape=y.shape) * pm.HalfNormal("sd", 3, shape=9), 0.1, observed=y)
        result = fit()
    for column, draws in zip(y.T, draws_of(result, "sd").T, strict=True):
        grid = Grid(
            lambda sd, y=column: stats.norm.logpdf(y[:, None], 0, np.hypot(sd, 0.1)).sum(axis=0) - sd**2 / 18,
            midpoints(0, 20),
        )
        assert_moments(draws, *grid.moments(grid.mesh[0]))
