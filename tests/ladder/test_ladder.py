"""The default method on posteriors that a Gaussian at the mode gets wrong."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

from pymc_laplace import LaplaceError, LaplaceWarning
from tests.helpers import Grid, assert_evidence, assert_moments, draws_of, eight_schools, fit, midpoints

Y = np.array([0.3, -1.2, 0.8, 2.5, 0.1])
N = stats.norm.logpdf


def total(logpdf, *parameters):
    """The log likelihood of Y at each node of a grid."""
    return logpdf(Y, *(np.asarray(parameter)[..., None] for parameter in parameters)).sum(axis=-1)


def skewed():
    pm.Poisson("y", pm.Gamma("x", 1, 1), observed=[0, 1])
    return lambda x: stats.expon.logpdf(x) + np.log(x) - 2 * x, (0, 12)


def near_separation():
    pm.Bernoulli("y", logit_p=pm.Normal("x", 0, 10) * Y, observed=Y > 0)
    return lambda x: N(x, 0, 10) + special.log_expit(x[:, None] * abs(Y)).sum(axis=1), (-10, 60)


def kinks():
    pm.Laplace("y", pm.Laplace("x", 0, 0.3), 1, observed=Y)
    return lambda x: stats.laplace.logpdf(x, 0, 0.3) + total(stats.laplace.logpdf, x), (-5, 5)


def wall_from_data():
    pm.Uniform("y", 0, pm.Gamma("x", 2, 0.5, initval=5), observed=abs(Y))
    return lambda x: stats.gamma.logpdf(x, 2, scale=2) - 5 * np.log(x), (2.5, 30)


def wall_from_potential():
    pm.Potential("wall", pm.math.switch(pm.Normal("x") > 1.5, 0, -np.inf))
    return N, (1.5, 7)


def step_in_the_likelihood():
    pm.Potential("step", pm.math.switch(pm.Normal("x") > 1, 2.0, 0))
    return lambda x: N(x) + 2 * (x > 1), (-7, 9)


def changepoint():
    times = np.arange(5.0)
    pm.Normal("y", pm.math.switch(pm.Uniform("x", 0, 4) < times, 1.5, 0), 1, observed=Y)
    return lambda x: N(Y, 1.5 * (x[:, None] < times)).sum(axis=1) - np.log(4), (0, 4)


def two_signs():
    pm.Normal("y", pm.Normal("x", 0.5, 2) ** 2, 0.3, observed=4)
    return lambda x: N(x, 0.5, 2) + N(4, x**2, 0.3), (-4, 4)


def saddle_start():
    pm.Normal("y", pm.Normal("x", 0, 2) ** 2, 0.3, observed=4)
    return lambda x: N(x, 0, 2) + N(4, x**2, 0.3), (-4, 4)


def conflicting_heavy_tails():
    pm.Cauchy("y", pm.Normal("x", 0, 10), 0.2, observed=[-6, 5])
    return lambda x: N(x, 0, 10) + stats.cauchy.logpdf([[-6], [5]], x, 0.2).sum(axis=0), (-40, 40)


def spike_and_slab():
    pm.Normal("y", pm.NormalMixture("x", [0.5, 0.5], [0, 0], [0.02, 3]), 1, observed=2)
    return lambda x: np.logaddexp(N(x, 0, 0.02), N(x, 0, 3)) - np.log(2) + N(2, x), (-6, 9)


def unknown_frequency():
    times = np.arange(12.0)
    wave = np.sin(2.2 * times)
    pm.Normal("y", pm.math.sin(pm.Uniform("x", 0, 3) * times), 0.5, observed=wave)
    return lambda x: N(wave, np.sin(x[:, None] * times), 0.5).sum(axis=1) - np.log(3), (0, 3)


def angle_across_the_cut():
    angles = np.array([3.0, -3.1, 2.9, -2.8])
    pm.VonMises("y", pm.VonMises("x", 0, 0.1), 4, observed=angles)
    logpdf = stats.vonmises.logpdf
    return lambda x: logpdf(x, 0.1) + logpdf(angles, 4, x[:, None]).sum(axis=1), (-np.pi, np.pi)


SHAPES = [
    skewed,
    near_separation,
    kinks,
    wall_from_data,
    wall_from_potential,
    step_in_the_likelihood,
    changepoint,
    two_signs,
    saddle_start,
    conflicting_heavy_tails,
    spike_and_slab,
    unknown_frequency,
    angle_across_the_cut,
]


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("shape", SHAPES)
def test_one_parameter_against_quadrature(shape, seed):
    with pm.Model():
        log_density, support = shape()
        result = fit(random_seed=seed)
    grid = Grid(log_density, midpoints(*support, 8000))
    assert_moments(draws_of(result, "x"), *grid.moments(grid.mesh[0]))
    assert_evidence(result, grid.log_evidence)


# Each of these gives the posterior of every element of `x`, and how many independent elements there are.


def many_signs():
    pm.Normal("y", pm.Normal("x", 0.2, 1, shape=8) ** 2, 0.2, observed=np.full(8, 2))
    return lambda x: N(x, 0.2) + N(2, x**2, 0.2), (-3, 3), 8


def scale_of_either_sign():
    y = np.random.default_rng(0).normal(0, 2, 200)
    pm.Normal("y", pm.Normal("x", 0.1) * pm.Normal("z", shape=200), 0.5, observed=y)
    return lambda x: N(x, 0.1) + N(y[:, None], 0, np.hypot(x, 0.5)).sum(axis=0), (-4, 4), 1


def wide_shoulder():
    pm.Normal("z", shape=50)
    pm.NormalMixture("x", [0.9, 0.1], [0, 0], [1, 10])
    return lambda x: np.logaddexp(np.log(0.9) + N(x), np.log(0.1) + N(x, 0, 10)), (-60, 60), 1


def one_skewed_parameter_among_hundreds():
    pm.Normal("z", shape=300)
    pm.Poisson("y", pm.Gamma("x", 1, 1), observed=0)
    return lambda x: -2 * x, (0, 10), 1


def one_wall_among_a_hundred():
    pm.Normal("z", shape=100)
    return *wall_from_potential(), 1


@pytest.mark.parametrize(
    "shape", [scale_of_either_sign, wide_shoulder, one_skewed_parameter_among_hundreds, one_wall_among_a_hundred]
)
def test_hard_posterior_is_right(shape):
    with pm.Model():
        log_density, support, count = shape()
        result = fit(draws=4000, var_names=["x"])
    grid = Grid(log_density, midpoints(*support))
    assert_moments(draws_of(result, "x"), *grid.moments(grid.mesh[0]))
    assert_evidence(result, count * grid.log_evidence)


@pytest.mark.parametrize("seed", range(2, 6))
def test_rare_wide_tail_survives_adaptation(seed):
    with pm.Model():
        wide_shoulder()
        assert_moments(draws_of(fit(draws=4000, var_names=["x"], random_seed=seed), "x"), 0, np.sqrt(10.9))


def test_vague_gamma_whose_draws_underflow():
    with pm.Model():
        pm.Gamma("x", 0.001, 0.001)
        assert_evidence(fit(), 0)


def test_gaussian_posterior_needs_no_correction():
    with pm.Model():
        pm.Normal("y", pm.Normal("x"), observed=Y)
        assert fit()["laplace"].attrs["method"] == "gaussian"


def test_six_successes_in_nine_give_the_beta_posterior():
    with pm.Model():
        pm.Binomial("y", 9, pm.Uniform("p"), observed=6)
        result = fit()
    truth, levels = stats.beta(7, 4), [0.05, 0.5, 0.95]
    np.testing.assert_allclose(np.quantile(draws_of(result, "p"), levels), truth.ppf(levels), atol=0.25 * truth.std())
    assert_evidence(result, np.log(1 / 10))


def test_banana():
    with pm.Model():
        pm.Normal("y", pm.Normal("a") + pm.Normal("b") ** 2, 0.5, observed=0.5)
        result = fit()
    grid = Grid(lambda a, b: N(a) + N(b) + N(0.5, a + b**2, 0.5), *[midpoints(-6, 6, 300)] * 2)
    for name, values in zip("ab", grid.mesh, strict=True):
        assert_moments(draws_of(result, name), *grid.moments(values))
    assert_evidence(result, grid.log_evidence)
    assert len(np.unique(draws_of(result, "a"))) > 2000


def test_skew_in_hundreds_of_dimensions():
    counts = np.random.default_rng(0).poisson(30, 300)
    with pm.Model():
        pm.Poisson("y", pm.Gamma("rate", 3, 0.1, shape=300), observed=counts)
        result = fit()
    assert_moments(draws_of(result, "rate"), (3 + counts) / 1.1, np.sqrt(3 + counts) / 1.1)
    laplace = result["laplace"]
    error = laplace["log_evidence"] - stats.nbinom.logpmf(counts, 3, 0.1 / 1.1).sum()
    assert abs(error) < 0.05 + 3 * laplace["log_evidence_se"]


@pytest.mark.parametrize("transform", [None, pm.distributions.transforms.ordered], ids=["exchangeable", "ordered"])
def test_label_switching_neither_blurs_the_summary_nor_miscounts_the_evidence(transform):
    y = np.random.default_rng(0).normal(np.repeat([-2, 3], 15))
    with pm.Model():
        pm.NormalMixture("y", [0.5, 0.5], pm.Normal("mu", 0, 5, shape=2, transform=transform), 1, observed=y)
        result = fit()

    def log_density(a, b):
        rows = np.logaddexp(N(y, a[..., None]), N(y, b[..., None])) - np.log(2)
        return N(a, 0, 5) + N(b, 0, 5) + rows.sum(axis=-1)

    grid, mu = Grid(log_density, *[midpoints(-5, 6, 150)] * 2), draws_of(result, "mu")
    mu = mu[:, mu.mean(axis=0).argsort()]
    assert_moments(mu[:, 0], *grid.moments(np.minimum(*grid.mesh)))
    assert_moments(mu[:, 1], *grid.moments(np.maximum(*grid.mesh)))
    assert_evidence(result, grid.log_evidence)


def test_three_exchangeable_components_have_the_evidence_of_ordered_ones():
    y = np.random.default_rng(0).normal(np.repeat([-6, 0, 7], [20, 30, 40]))

    def result(**options):
        with pm.Model():
            mu, sigma = pm.Normal("mu", 0, 6, shape=3, **options), pm.LogNormal("sigma", 0, 0.3, shape=3)
            pm.NormalMixture("y", pm.Dirichlet("w", np.full(3, 3.0)), mu, sigma, observed=y)
            return fit()

    free, ordered = result(), result(transform=pm.distributions.transforms.ordered, initval=[-6, 0, 7])
    assert draws_of(free, "mu").std(axis=0).max() < 0.4
    assert_evidence(free, float(ordered["laplace"]["log_evidence"]))


def test_several_modes_are_reported():
    with pm.Model():
        two_signs()
        assert "2 modes" in fit()["laplace"].attrs["note"]


@pytest.mark.parametrize("shape", [skewed, two_signs])
def test_explicit_method_that_fails_its_check_warns(shape):
    with pm.Model(), pytest.warns(LaplaceWarning, match="accuracy check") as caught:
        shape()
        result = fit(method="gaussian", fallback="nuts")
    assert (result["laplace"].attrs["method"], result["laplace"].attrs["passed"]) == ("gaussian", 0)
    assert caught.pop(LaplaceWarning).filename.endswith("helpers.py")


def test_funnel_has_no_gaussian():
    with pytest.raises(LaplaceError, match=r"(?s)tau.*auto"):
        fit(eight_schools(centred=True), method="gaussian")


@pytest.mark.parametrize("centred", [True, False])
def test_markov_chains_can_be_asked_for_and_remove_a_funnel(centred):
    nested, refined = fit(eight_schools(centred), draws=4000), fit(eight_schools(centred), method="refined")
    assert refined["laplace"].attrs["method"] == "refined"
    for name in ("tau", "theta"):
        assert_moments(draws_of(refined, name), draws_of(nested, name).mean(0), draws_of(nested, name).std(0))
    assert_evidence(refined, float(nested["laplace"]["log_evidence"]))


@pytest.fixture
def many_modes():
    """256 of them."""
    with pm.Model() as model:
        many_signs()
    return model


def test_fallback_raise(many_modes):
    with pytest.raises(LaplaceError, match=r"accuracy check.*modes"):
        fit(many_modes, fallback="raise")


def test_fallback_warn(many_modes):
    with pytest.warns(LaplaceWarning, match="accuracy check"):
        result = fit(many_modes, fallback="warn")
    assert result["laplace"].attrs["passed"] == 0
    assert result["laplace"].attrs["method"] != "nuts"
    assert np.abs(draws_of(result, "x")).mean() == pytest.approx(np.sqrt(2), abs=0.05)


def test_fallback_nuts_says_why_and_checks_its_own_diagnostics(many_modes, caplog):
    with pytest.warns(LaplaceWarning, match="target_accept"):
        result = fit(many_modes, fallback="nuts", draws=30, chains=2, nuts_kwargs={"tune": 100, "cores": 1})
    laplace = result["laplace"]
    assert (laplace.attrs["method"], laplace.attrs["passed"]) == ("nuts", 0)
    assert "NUTS, because" in caplog.text
    assert result["sample_stats"]["diverging"].shape == (2, 30)
    truth = Grid(lambda x: N(x, 0.2) + N(2, x**2, 0.2), midpoints(-3, 3))
    assert_moments(np.abs(draws_of(result, "x")).ravel(), *truth.moments(np.abs(truth.mesh[0])))
    assert np.isnan(laplace["log_evidence"]) and laplace.attrs["evidence_note"]


def test_tall_data_keep_a_mode_that_only_a_search_finds():
    rng = np.random.default_rng(0)
    x = rng.normal(size=40_000)
    y = rng.normal(4 * x)
    with pm.Model():
        pm.Normal("y", pm.Normal("root", 0.2) ** 2 * x, 1, observed=y)
        result = fit()
    assert (draws_of(result, "root") > 0).mean() == pytest.approx(special.expit(N(2, 0.2) - N(-2, 0.2)), abs=0.03)
