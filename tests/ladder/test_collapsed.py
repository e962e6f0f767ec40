"""Gaussian blocks integrated out in closed form, against dense algebra on PyMC's own density."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import sparse, special, stats

from pymc_laplace import LaplaceError
from pymc_laplace.contracts.approximation import log_normal
from pymc_laplace.density.bound import BoundModel
from pymc_laplace.density.collapsed import GaussianCollapsed, gaussian_block
from pymc_laplace.density.graphs import ModelGraphs
from pymc_laplace.tape import Budget, GaussianIntegral, TooDearError, UnstructuredError, WideIntegral
from tests.helpers import Grid, assert_evidence, assert_moments, differences, draws_of, fit, pymc_logp

RNG = np.random.default_rng(0)
GROUP, X, Y = np.arange(12) % 4, RNG.normal(size=(12, 2)), RNG.normal(size=12)
AMPLE = Budget(np.inf, np.inf)


def scale(name="scale", **options):
    return pm.HalfNormal(name, **options)


def root(size=2):
    return pm.LKJCholeskyCov("root", n=size, eta=2, sd_dist=pm.HalfNormal.dist(shape=size))[0]


def by_hand():
    x, weights = pm.Normal("x", shape=(4, 3)), scale(shape=3)
    pm.Potential("products", -(x[:, 0] * x[:, 1]).sum() / 4 - pt.trace(x.T @ (x * weights)) + (weights * x[0]).sum())
    return x.ravel()


MEANS = {
    "centred": lambda: pm.Normal("x", pm.Normal("mean", 1, 2), scale(), shape=4)[GROUP],
    "a scale for each": lambda: (scale(shape=3) * pm.Normal("x", shape=(4, 3))).ravel(),
    "crossed": lambda: scale() * pm.Normal("x", shape=4)[GROUP] + pm.Normal("z", 0, scale("b"), shape=3).repeat(4),
    "slopes": lambda: ((pm.Normal("x", shape=(4, 2)) @ root().T)[GROUP] * X).sum(axis=1) + X @ pm.Normal("b", shape=2),
    "centred slopes": lambda: pm.MvNormal("x", pm.Normal("mean", shape=3), chol=root(3), shape=(4, 3)).ravel(),
    "loadings": lambda: (pm.Normal("x", shape=(4, 2)) @ pm.Normal("loadings", shape=(2, 3))).ravel(),
    "zero sum": lambda: pm.ZeroSumNormal("x", sigma=scale(), shape=4)[GROUP],
    "autoregression": lambda: pm.AR("x", pm.Uniform("rho", -1, 1)[None], scale(), init_dist=pm.Normal.dist(), shape=12),
    "summed steps": lambda: (scale() * pm.Normal("x", shape=12)).cumsum() + pt.sin(pm.Normal("rate") * X[:, 0]),
    "sparse": lambda: pt.dot(sparse.random(12, 5, 0.4, rng=0).toarray(), pm.Normal("x", 0, scale(), shape=5)),
    "switched": lambda: pt.switch(X[:, 0] > pm.Normal("cut"), x := pm.Normal("x", shape=12), 2 * x[::-1] + 1),
    "set into data": lambda: pt.set_subtensor(pt.as_tensor(X[:, 0])[2:7], pm.Normal("x", 1, scale(), shape=5)),
    "by hand": by_hand,
}


WIDE = RNG.normal(size=(4, 12))
WIDE_MEANS = {
    "local scales": lambda: WIDE @ (scale() * scale("local", shape=12) * pm.Normal("x", shape=12)),
    "centred": lambda: WIDE @ pm.Normal("x", pm.Uniform("mean"), scale(shape=12)) + pm.Normal("intercept", 1, 2),
    "a matrix": lambda: WIDE @ (pm.Normal("x", shape=(4, 3)) * scale(shape=3)).ravel() + pt.sin(scale("b") * X[:4, 0]),
    "unread columns": lambda: (WIDE[:, :9] * pm.Normal("x", 0, scale(), shape=12)[:9]).sum(axis=1),
}


def collapsed(model, budget=AMPLE, integrate=None):
    bound = BoundModel(ModelGraphs(model))
    return GaussianCollapsed(bound, gaussian_block(bound), integrate or partial(GaussianIntegral, budget=budget))


@pytest.mark.parametrize("kind", MEANS)
def test_the_integral_its_gradient_and_the_draws_are_exact(kind):
    with pm.Model() as model:
        pm.Normal("y", MEANS[kind](), scale("noise"), observed=Y)
    assert_exact(model, collapsed(model))


@pytest.mark.parametrize("noises", [1, 4])
@pytest.mark.parametrize("kind", WIDE_MEANS)
def test_a_wide_block_is_integrated_in_the_space_of_its_rows(kind, noises):
    with pm.Model() as model:
        pm.Normal("y", WIDE_MEANS[kind](), scale("noise", shape=noises), observed=Y[:4])
    assert_exact(model, collapsed(model, integrate=WideIntegral))


@pytest.mark.parametrize(
    "mean",
    [
        lambda: WIDE @ pm.GaussianRandomWalk("x", 0, scale(), init_dist=pm.Normal.dist(), shape=12),
        lambda: pt.exp(scale() * WIDE) @ pm.Normal("x", shape=12),
        lambda: WIDE[:, :5] @ pm.Normal("x", 0, scale(), shape=5),
    ],
    ids=["dependent", "a varying design", "narrow"],
)
def test_other_blocks_are_not_taken_for_wide_ones(mean):
    with pm.Model() as model:
        pm.Normal("y", mean(), scale("noise"), observed=Y[:4])
    with pytest.raises(UnstructuredError):
        collapsed(model, integrate=WideIntegral)


def test_a_wide_regression_whose_noise_may_vanish_has_its_exact_posterior():
    design = RNG.normal(size=(12, 200))
    with pm.Model() as model:
        pm.Normal("y", design @ pm.Normal("x", 0, scale(sigma=0.1), shape=200), scale("noise"), observed=Y)
    values, vectors = np.linalg.eigh(design @ design.T)

    def logp(tau, noise):
        sds = np.sqrt(tau[..., None] ** 2 * values + noise[..., None] ** 2)
        priors = stats.halfnorm.logpdf(tau, 0, 0.1) + stats.halfnorm.logpdf(noise)
        return stats.norm.logpdf(Y @ vectors, 0, sds).sum(axis=-1) + priors

    grid, result = Grid(logp, np.arange(0.0005, 0.25, 0.001), np.arange(0.005, 3, 0.01)), fit(model)
    assert result["laplace"].attrs["latent"] == "x"
    assert_moments(draws_of(result, "scale"), *grid.moments(grid.mesh[0]))
    assert_moments(draws_of(result, "noise"), *grid.moments(grid.mesh[1]))
    assert_evidence(result, grid.log_evidence)


def with_noise(found, point, noise):
    return found.with_block(np.tile(point, (len(noise), 1)), SimpleNamespace(standard_normal=lambda shape: noise))


def assert_exact(model, found):
    rng, (logp, start) = np.random.default_rng(1), pymc_logp(model)
    size, point = found.block.size, found.start + rng.normal(0, 0.3, found.space.size)
    assert "x" in found.block.shapes
    own, units = np.setdiff1d(np.arange(len(start)), found.columns), np.vstack([np.zeros(size), np.eye(size)])
    joint, logq = with_noise(found, point, units)
    log_volume = log_normal(units) - logq
    value, slope = found.density.logp_grad(point[None])

    # A quadratic with these values along all pairs of axes is the standard normal's.
    noise = rng.normal(size=(size + 3, size))
    others = with_noise(found, point, noise)[0]
    expected = list(map(logp, np.vstack([joint, others]))) + log_volume[0] - log_normal(np.vstack([units, noise]))
    np.testing.assert_allclose(expected, value[0], atol=1e-8)
    volume = np.linalg.slogdet(joint[1:, own] - joint[0, own])[1] + found.chart.log_jacobian(point)
    assert log_volume[0] == pytest.approx(volume)
    np.testing.assert_allclose(slope[0], differences(lambda x: found.density.logp(x[None])[0], point), atol=1e-5)


def grouped(rows, groups=20):
    with pm.Model() as model:
        effects = pm.Normal("x", pm.Normal("mean"), scale(), shape=groups)
        pm.Normal("y", effects[np.arange(rows) % groups], scale("noise"), observed=RNG.normal(size=rows))
    return model


def test_rows_fold_into_their_sufficient_statistics():
    assert collapsed(grouped(20_000)).density.cost == collapsed(grouped(200)).density.cost


def test_a_dear_integral_is_refused():
    with pytest.raises(TooDearError):
        collapsed(grouped(2_000, 1_000), Budget(np.inf, 500))


def test_a_thousand_scales_have_their_exact_gradient():
    y, log_sds = RNG.normal(size=(3, 1_000)), RNG.normal(size=1_000)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", 0, pm.LogNormal("sd", shape=1_000), shape=y.shape), 1, observed=y)
    (value,), (slope,), variances = *collapsed(model).density.logp_grad(log_sds[None]), 1 + np.exp(2 * log_sds)
    assert value == pytest.approx(stats.norm.logpdf(y, 0, np.sqrt(variances)).sum() + stats.norm.logpdf(log_sds).sum())
    np.testing.assert_allclose(slope, (y**2 / variances - 1).sum(axis=0) * special.expit(2 * log_sds) - log_sds)


def test_the_fit_has_joint_draws_and_the_evidence():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", 0, pm.Uniform("sd", 0, 100), shape=12), 0.8, observed=Y)
    result = fit(model, store_lp=True)
    grid = Grid(
        lambda sd: stats.norm.logpdf(Y, 0, np.hypot(0.8, sd[:, None])).sum(1) - np.log(100), np.arange(0.001, 5, 0.002)
    )
    share = grid.mesh[0] ** 2 / (0.8**2 + grid.mesh[0] ** 2)
    mean, sd = grid.moments(share)
    assert_moments(draws_of(result, "x"), mean * Y, np.sqrt(mean * 0.8**2 + (sd * Y) ** 2))
    assert_moments(draws_of(result, "sd"), *grid.moments(grid.mesh[0]))
    assert_evidence(result, grid.log_evidence)
    assert (result["laplace"].attrs["method"], result["laplace"].attrs["latent"]) == ("nested", "x")
    point = np.append(special.logit(draws_of(result, "sd")[0] / 100), draws_of(result, "x")[0])
    assert result["sample_stats"]["lp"][0, 0] == pytest.approx(pymc_logp(model)[0](point))
    logq = pymc_logp(model)[0](point) - grid.log_evidence
    assert result["sample_stats"]["logq"][0, 0] == pytest.approx(logq, abs=0.05)
    assert_moments(draws_of(fit(model, var_names=["sd"], store_lp=False), "sd"), *grid.moments(grid.mesh[0]))


def test_an_integral_that_is_lost_in_rounding_is_not_used():
    """The squares of these data cancel to within several units."""
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", 3e6, scale(), shape=12), 0.8, observed=Y + 3e6)
    grid = Grid(
        lambda sd: stats.norm.logpdf(Y, 0, np.hypot(0.8, sd[:, None])).sum(1) + stats.halfnorm.logpdf(sd),
        np.arange(0.001, 5, 0.002),
    )
    result = fit(model)
    assert "integra" in result["laplace"].attrs["tried"]
    assert_moments(draws_of(result, "scale"), *grid.moments(grid.mesh[0]))
    assert_evidence(result, grid.log_evidence)


def test_scales_below_the_reach_of_rounding_are_not_cut_off():
    """A twentieth of this posterior lies below 1e-8, where the pivots cancel to nothing."""
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", pm.Normal("mean", 0, 2), pm.Gamma("sd", 0.15, 0.15), shape=12), 1, observed=Y)
    with pytest.raises(LaplaceError, match="lost in rounding"):
        fit(model, method="nested")
