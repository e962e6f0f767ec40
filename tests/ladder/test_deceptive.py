"""Posteriors that look easy from their mode, and the figures that a check reports."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

from pymc_laplace import LaplaceError
from pymc_laplace.checks.monte_carlo import coverage_check
from pymc_laplace.contracts.approximation import Refusal
from pymc_laplace.density.bound import BoundModel
from pymc_laplace.density.graphs import ModelGraphs
from pymc_laplace.ladder.survey import survey
from pymc_laplace.methods.refined import chains
from tests.helpers import Grid, assert_evidence, assert_moments, density_of, draws_of, fit, midpoints


def test_a_rare_dummy_in_a_tall_logistic_regression():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(15_000, 12))
    x[:4], x[:, 0] = 0, np.arange(15_000) < 4
    y = np.where(x[:, 0], 0, rng.binomial(1, special.expit(x[:, 1])))
    with pm.Model():
        pm.Bernoulli("y", logit_p=x @ pm.Normal("b", 0, 4, shape=12), observed=y)
        result = fit()
    grid = Grid(lambda b: stats.norm.logpdf(b, 0, 4) + 4 * special.log_expit(-b), midpoints(-25, 10))
    assert_moments(draws_of(result, "b")[:, 0], *grid.moments(grid.mesh[0]))


def test_a_deterministic_that_magnifies_a_tail():
    with pm.Model():
        pm.Normal("others", shape=400)
        x = pm.Normal("x", 0, 3)
        pm.Poisson("y", pm.Deterministic("rate", pt.exp(x)), observed=0)
        result = fit(draws=4000)
    grid = Grid(lambda x: stats.norm.logpdf(x, 0, 3) - np.exp(x), midpoints(-20, 5))
    assert_moments(draws_of(result, "rate"), *grid.moments(np.exp(grid.mesh[0])))
    assert_evidence(result, grid.log_evidence)


def test_two_modes_that_differ_a_little_in_each_of_many_coordinates():
    offset = np.full(200, 0.9)
    with pm.Model():
        x = pm.Normal("x", 0, 12, shape=200)
        pm.Potential("two", pt.logaddexp(-((x - offset) ** 2).sum() / 2, np.log(3) - ((x + offset) ** 2).sum() / 2))
        result = fit()
    assert (draws_of(result, "x").mean(axis=1) > 0).mean() == pytest.approx(0.25, abs=0.03)


@pytest.mark.parametrize(("shape", "passed"), [(400, 1), (6, 0), (1.5, 0)])
@pytest.mark.filterwarnings("ignore::pymc_laplace.LaplaceWarning")
def test_the_stated_errors_are_the_real_ones(shape, passed):
    """The Gaussian at the mode makes a log-normal of a Gamma."""
    with pm.Model():
        pm.Normal("others", shape=500)
        pm.Gamma("x", shape, 1)
        laplace = fit(method="gaussian", fallback="warn")["laplace"]
    drawn = stats.lognorm(shape**-0.5, 0, shape)
    on_log_scale = (np.log(shape) - special.digamma(shape)) / np.sqrt(special.polygamma(1, shape))
    mean_error, scale_error = max((drawn.mean() - shape) / shape**0.5, on_log_scale), drawn.std() / shape**0.5 - 1
    assert laplace.attrs["passed"] == passed
    assert mean_error / 2 < laplace["mean_error"] < 2 * mean_error + 0.02
    assert scale_error / 2 < laplace["scale_error"] < 2 * scale_error + 0.02


def beta_binomial_by_gammas(k):
    """With both shapes huge, its terms cancel to rounding errors far above the mode's density."""
    a, b = pm.HalfCauchy("a", 5), pm.HalfCauchy("b", 5)
    numerator = pt.gammaln(a + k) + pt.gammaln(b + 10 - k) - pt.gammaln(a + b + 10)
    pm.Potential("y", numerator + pt.gammaln(a + b) - pt.gammaln(a) - pt.gammaln(b))


@pytest.mark.parametrize("seed", range(3))
def test_rounding_errors_far_from_the_mode_are_not_mass(seed):
    k = stats.betabinom.rvs(10, 2, 3, size=60, random_state=0)
    with pm.Model():
        beta_binomial_by_gammas(k)
        result = fit(fallback="warn", random_seed=seed)

    def log_density(a, b):
        rows = special.betaln(np.exp(a)[..., None] + k, np.exp(b)[..., None] + 10 - k).sum(axis=-1)
        priors = sum(stats.halfcauchy.logpdf(np.exp(s), 0, 5) + s for s in (a, b))
        return rows - len(k) * special.betaln(np.exp(a), np.exp(b)) + priors

    assert_evidence(result, Grid(log_density, *[midpoints(-2, 6, 150)] * 2).log_evidence)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("centred", [True, False])
def test_a_flat_prior_on_a_log_scale_is_refused_on_any_data(centred, seed):
    y = np.random.default_rng(seed).normal(np.linspace(-0.7, 0.7, 5), size=(4, 5))
    with pm.Model(), pytest.raises(LaplaceError, match=r"improper.*log_tau"):
        tau = pt.exp(pm.Flat("log_tau"))
        pm.Normal("y", pm.Normal("u", 0, tau, shape=5) if centred else tau * pm.Normal("u", shape=5), observed=y)
        fit(random_seed=seed)


def test_a_funnel_whose_tip_is_all_rounding_error_has_no_mode_there():
    hits = np.random.default_rng(0).binomial(40, 0.3, 20)
    with pm.Model() as model:
        mean, size = pm.Uniform("mean"), pm.math.exp(pm.Exponential("log_size", 1.2))
        pm.Binomial("y", 40, pm.Beta("rate", mean * size, (1 - mean) * size, shape=20), observed=hits)

    def logp(mean, log_size):
        a, b = (share[..., None] * np.exp(log_size[..., None]) for share in (mean, 1 - mean))
        return stats.betabinom.logpmf(hits, 40, a, b).sum(axis=-1) + stats.expon.logpdf(log_size, scale=1 / 1.2)

    grid, result = Grid(logp, midpoints(0.1, 0.5, 100), midpoints(0, 14, 140)), fit(model)
    bound = BoundModel(ModelGraphs(model))
    with np.errstate(all="ignore"):
        assert not survey(bound, bound.density, bound.start, [], np.random.default_rng(0), True).gaussians
    assert "modes" not in result["laplace"].attrs.get("note", "")
    assert_moments(draws_of(result, "log_size"), *grid.moments(grid.mesh[1]))
    assert_evidence(result, grid.log_evidence)


def test_a_softmax_regression_is_no_mixture():
    x, y = np.linspace(-1, 1, 30)[:, None], np.arange(30) % 3
    with pm.Model() as softmax:
        pm.Categorical("y", logit_p=x * pm.Normal("b", shape=3), observed=y)
    with pm.Model() as mixture:
        pm.NormalMixture("y", [0.3, 0.3, 0.4], pm.Normal("mu", shape=3), observed=y)
    assert (density_of(softmax).has_mixture, density_of(mixture).has_mixture) == (False, True)


def test_data_simulated_with_the_fits_own_seed_are_not_its_noise():
    with pm.Model():
        pm.Normal("x")
        draws = draws_of(fit(random_seed=7), "x")
    assert not np.isin(draws.round(9), np.random.default_rng(7).normal(size=20_000).round(9)).any()


@pytest.mark.parametrize("seed", range(3))
def test_a_step_at_an_unknown_time(seed):
    times = np.arange(60)
    y = np.random.default_rng(0).normal(np.where(times < 21, 1.5, 0))
    with pm.Model():
        change = pm.Uniform("change", 0, 59)
        pm.Normal("y", pt.switch(times < change, pm.Normal("before", 0, 3), 0), observed=y)
        result = fit(random_seed=seed)

    def log_density(change, before):
        rows = stats.norm.logpdf(y, before[..., None] * (times < change[..., None])).sum(axis=-1)
        return rows + stats.norm.logpdf(before, 0, 3) - np.log(59)

    grid = Grid(log_density, midpoints(0, 59, 236), midpoints(-1, 4, 100))
    assert_moments(draws_of(result, "before"), *grid.moments(grid.mesh[1]))
    assert_evidence(result, grid.log_evidence)


def test_nested_chains_on_a_thin_curve_are_held_to_both_of_its_arms(monkeypatch):
    """Only the sum of two variances is known. From the nested approximation, the chains may never leave one arm."""
    candidates = []
    monkeypatch.setattr(chains, "checked_run", lambda candidate, *_: candidates.append(candidate) or Refusal("skipped"))
    with pm.Model(), pytest.raises(LaplaceError):
        first, second = (pm.LogNormal(name, -0.7, 1.5) for name in ("first", "second"))
        pm.Normal("y", 0, pm.math.sqrt(first**2 + second**2), observed=np.random.default_rng(0).normal(size=100))
        fit(method="refined")
    [nested] = [candidate for candidate in candidates if candidate.approximation.width == 1]
    arm = np.random.default_rng(1).normal([-2.5, 0], [1.5, 0.07], (4_000, 2))
    assert not any(coverage_check(nested.regions, draws).passed for draws in (arm, arm[:, ::-1]))
