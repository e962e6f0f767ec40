"""Legitimate models that strain the mode search or the graph's translation."""

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.graph import Op
from scipy import stats

from pymc_laplace import Laplace, LaplaceError
from tests.helpers import Grid, assert_evidence, assert_moments, draws_of, fit, linear_gaussian, midpoints, pymc_logp

Y = np.array([0.3, 1.2, 0.8, 2.5, 0.1])
N = stats.norm.logpdf


class BlackBox(Op):
    """A scalar function in Python, with at most one derivative."""

    def __init__(self, function, derivative=None):
        self.function, self.derivative = function, derivative
        self.itypes, self.otypes = [pt.dscalar], [pt.dscalar]

    def perform(self, node, inputs, outputs):
        outputs[0][0] = np.asarray(self.function(inputs[0]), float)

    def pullback(self, inputs, outputs, cotangents):
        if self.derivative is None:
            raise NotImplementedError
        return [cotangents[0] * BlackBox(self.derivative)(inputs[0])]


@pytest.mark.parametrize(
    "sinh",
    [
        BlackBox(np.sinh),
        BlackBox(np.sinh, np.cosh),
        pytensor.wrap_py([pt.dscalar], [pt.dscalar])(lambda x: np.array(np.sinh(x))),
    ],
    ids=["no gradient", "no second derivative", "wrapped function"],
)
def test_custom_op(sinh):
    with pm.Model():
        pm.Normal("y", sinh(pm.Normal("x")), observed=Y)
        result = fit(draws=1000)
    grid = Grid(lambda x: N(x) + N(Y[:, None], np.sinh(x)).sum(axis=0), midpoints(-4, 4))
    assert_moments(draws_of(result, "x"), *grid.moments(grid.mesh[0]))
    assert_evidence(result, grid.log_evidence)
    mode = result["laplace"]["mode"].item()
    curvature = 1 + 5 * np.cosh(mode) ** 2 - (Y - np.sinh(mode)).sum() * np.sinh(mode)
    assert result["laplace"]["covariance"].item() == pytest.approx(1 / curvature, rel=1e-3)


def test_op_that_always_raises():
    def broken(x):
        raise KeyError("the solver is broken")

    with pm.Model(), pytest.raises((LaplaceError, KeyError), match="the solver is broken"):
        pm.Normal("y", BlackBox(broken)(pm.Normal("x")), observed=Y)
        fit()


def test_op_that_raises_far_from_the_posterior():
    def fragile(x):
        if abs(x) > 8:
            raise ValueError("the solver diverged")
        return x

    with pm.Model():
        pm.Normal("y", BlackBox(fragile)(pm.Normal("x", 0, 100)), observed=Y)
        assert_moments(draws_of(fit(), "x"), Y.mean(), 5**-0.5)


def failing_beyond(limit, error):
    def function(x):
        if x > limit:
            raise error
        return x

    return BlackBox(function, np.ones_like)


@pytest.mark.parametrize("error", [NameError("typo"), KeyError("typo"), IndexError("typo"), TypeError("typo")])
def test_mistake_in_an_op_is_raised_wherever_it_happens(error):
    with pm.Model(), pytest.raises(LaplaceError, match=f"{type(error).__name__}.*typo") as raised:
        pm.Normal("y", failing_beyond(0.5, error)(pm.Normal("x")), observed=0.0)
        fit()
    assert raised.value.__cause__ is error


@pytest.mark.parametrize("limit", [0.5, 1.8])
def test_numerical_failure_may_not_cut_off_mass(limit):
    with pm.Model(), pytest.raises(LaplaceError, match="the solver diverged"):
        pm.Normal("y", failing_beyond(limit, ValueError("the solver diverged"))(pm.Normal("x")), observed=0.0)
        fit()


def test_numerical_failure_in_a_deterministic_is_raised():
    with pm.Model(), pytest.raises(LaplaceError, match=r"overflow.*Deterministic"):
        pm.Deterministic("d", failing_beyond(2, OverflowError("overflow"))(pm.Normal("x")))
        fit()


def test_density_that_turns_nan_part_of_the_way():
    with pm.Model():
        pm.Normal("y", pt.sqrt(2 - pm.Normal("x")), observed=Y)
        result = fit()
    grid = Grid(lambda x: N(x) + N(Y[:, None], np.sqrt(2 - x)).sum(axis=0), midpoints(-6, 2))
    assert_moments(draws_of(result, "x"), *grid.moments(grid.mesh[0]))


def test_start_with_no_finite_density():
    with pm.Model():
        pm.Poisson("y", pm.Normal("rate", 0, 10), observed=[30, 34])
        result = fit()
    grid = Grid(lambda x: N(x, 0, 10) + stats.poisson.logpmf([[30], [34]], x).sum(axis=0), midpoints(0, 70))
    assert_moments(draws_of(result, "rate"), *grid.moments(grid.mesh[0]))


def test_start_with_no_finite_gradient():
    with pm.Model():
        pm.Normal("y", pt.sqrt((pm.Normal("x", shape=2) ** 2).sum()), 3, observed=-1)
        result = fit()
    grid = Grid(lambda a, b: N(a) + N(b) + N(-1, np.hypot(a, b), 3), *[midpoints(-6, 6, 200)] * 2)
    assert_evidence(result, grid.log_evidence)


@pytest.mark.parametrize("where", ["initval", "initvals"])
def test_initial_value_reaches_a_support_that_no_search_finds(where):
    with pm.Model():
        x = pm.Normal("x", **{"initval": 1e4 + 0.3} if where == "initval" else {})
        pm.Potential("window", pt.switch(abs(x - 1e4) < 10, x**2 / 2 - (x - 1e4) ** 2 / 2, -np.inf))
        assert_moments(draws_of(fit(initvals={x: 1e4 + 0.3} if where == "initvals" else None), "x"), 1e4, 1)


@pytest.mark.parametrize("likelihood", ["Normal", "Poisson", "Bernoulli"])
def test_predictors_whose_scales_differ_by_twelve_orders(likelihood):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(200, 3)), rng.integers(0, 2, 200)

    def result(scales):
        with pm.Model():
            eta = (x * scales) @ pm.Normal("w", 0, 1 / scales)
            arguments = {"Normal": {"mu": eta}, "Poisson": {"mu": pt.exp(eta)}, "Bernoulli": {"logit_p": eta}}
            getattr(pm, likelihood)("y", **arguments[likelihood], observed=y)
            return fit(draws=10)["laplace"]

    scales = np.array([1e-6, 1, 1e6])
    plain, scaled = result(np.ones(3)), result(scales)
    np.testing.assert_allclose(scaled["mode"] * scales, plain["mode"], atol=1e-5)
    np.testing.assert_allclose(scaled["covariance"] * np.outer(scales, scales), plain["covariance"], atol=1e-6)


@pytest.mark.parametrize(("centre", "unit"), [(1e9, 1), (0, 1e-9), (0, 1e9)])
def test_data_in_extreme_units(centre, unit):
    y = np.random.default_rng(0).normal(size=30)
    with pm.Model():
        pm.Normal("y", pm.Flat("mu"), pm.HalfFlat("sigma"), observed=centre + unit * y)
        result = fit()
    assert_moments((draws_of(result, "mu") - centre) / unit, y.mean(), y.std() / np.sqrt(26))


@pytest.mark.parametrize(
    ("link", "log_failure", "prior_mean", "prior_sd"),
    [
        (pm.math.sigmoid, stats.logistic.logsf, 60, 1),
        (pm.math.invprobit, stats.norm.logsf, 20, 0.5),
        (lambda x: 1 - pt.exp(-pt.exp(x)), lambda x: -np.exp(x), 5, 0.2),
    ],
    ids=["logit", "probit", "cloglog"],
)
def test_misclassified_row_far_out_on_the_link_scale(link, log_failure, prior_mean, prior_sd):
    with pm.Model():
        pm.Bernoulli("y", link(pm.Normal("x", prior_mean, prior_sd)), observed=0)
        result = fit()
    grid = Grid(lambda x: N(x, prior_mean, prior_sd) + log_failure(x), midpoints(0, 70, 7000))
    assert_moments(draws_of(result, "x"), *grid.moments(grid.mesh[0]))


def test_sum_of_tiny_likelihoods_written_by_hand():
    with pm.Model():
        log_likelihoods = -1000 - (pm.Normal("x") - np.array([2.0, 2.0])) ** 2 / 2
        pm.Potential("data", pt.log(pt.exp(log_likelihoods).sum()))
        assert_moments(draws_of(fit(), "x"), 1, 0.5**0.5)


def test_float32_setting_computes_in_float64():
    y = np.random.default_rng(0).normal(1000, 1, 5000).astype("float32")
    with pytensor.config.change_flags(floatX="float32"), pm.Model():
        pm.Normal("y", pm.Normal("mu", 1000, 1), 1, observed=y)
        laplace = fit()["laplace"]
    assert laplace["mode"].item() == pytest.approx((1000 + y.sum(dtype=float)) / 5001, abs=1e-7)
    assert laplace["covariance"].item() == pytest.approx(1 / 5001, rel=1e-9)


def test_a_thousand_scalar_variables():
    with pm.Model():
        for index in range(1000):
            pm.Normal(f"x{index}", index)
        laplace = fit(draws=10)["laplace"]
    np.testing.assert_allclose(laplace["mode"], range(1000), atol=1e-6)
    assert abs(laplace["log_evidence"]) < 1e-6


def test_long_chain_of_scalar_variables():
    with pm.Model():
        x = 0
        for index in range(150):
            x = pm.Normal(f"x{index}", x)
        pm.Normal("y", x, observed=3)
        assert_evidence(fit(draws=10), N(3, 0, np.sqrt(151)))


def test_empty_variable_and_no_rows():
    with pm.Model():
        mean = pm.Normal("mu", 2) + np.zeros((0, 0)) @ pm.Normal("none", shape=0)
        pm.Normal("y", mean, observed=np.zeros(0))
        result = fit()
    assert result["posterior"]["none"].shape == (4, 1000, 0)
    assert_moments(draws_of(result, "mu"), 2, 1)
    assert_evidence(result, 0)


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_missing_continuous_outcome():
    with pm.Model():
        pm.Normal("y", pm.Normal("mu"), observed=np.append(Y, np.nan))
        result = fit()
    mean, covariance, evidence = linear_gaussian(np.ones((5, 1)), np.eye(1), 1, Y)
    assert_moments(draws_of(result, "y")[:, 5], mean, np.sqrt(1 + covariance[0]))
    assert (draws_of(result, "y")[:, :5] == Y).all()
    assert_evidence(result, evidence)


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_missing_counts_are_drawn_afterwards():
    with pm.Model():
        pm.Poisson("y", pm.Gamma("rate", 2, 1) * np.array([1, 1, 1, 10]), observed=[3, np.nan, 5, np.nan])
        result = fit()
    y, rate = draws_of(result, "y"), draws_of(result, "rate")
    predictive = stats.nbinom(10, 3 / (3 + np.array([1, 10])))
    assert_moments(y[:, [1, 3]], predictive.mean(), predictive.std())
    np.testing.assert_array_equal(y[:, [1, 3]], draws_of(result, "y_unobserved"))
    assert np.corrcoef(y[:, 3], rate)[0, 1] > 0.8
    assert y.dtype.kind == "i"


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_missing_labels_are_drawn_afterwards():
    with pm.Model():
        pm.Categorical("y", pm.Dirichlet("p", np.ones(3)), observed=[0, 0, 0, 0, 0, 1, 1, np.nan])
        labels = draws_of(fit(), "y")[:, -1]
    np.testing.assert_allclose(np.bincount(labels) / len(labels), [0.6, 0.3, 0.1], atol=0.035)


SEEN = np.array([0, 2, 1, 0, 3])
OUTCOMES = {
    "hurdle Poisson": lambda y, rate: pm.HurdlePoisson("y", 0.6, rate, observed=y),
    "hurdle gamma": lambda y, rate: pm.HurdleGamma("y", 0.6, alpha=2, beta=rate, observed=y),
    "truncated Poisson": lambda y, rate: pm.Truncated("y", pm.Poisson.dist(rate), upper=3, observed=y),
    "truncated exponential": lambda y, rate: pm.Truncated("y", pm.Exponential.dist(rate), upper=3.5, observed=y),
    "censored exponential": lambda y, rate: pm.Censored("y", pm.Exponential.dist(rate), None, 3, observed=y),
}


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
@pytest.mark.parametrize("name", OUTCOMES)
def test_missing_outcome_that_is_not_smooth_leaves_the_posterior_alone(name):
    with pm.Model() as complete:
        OUTCOMES[name](SEEN, pm.Gamma("rate", 4, 2))
    with pm.Model():
        OUTCOMES[name](np.append(SEEN, np.nan), pm.Gamma("rate", 4, 2))
        result = fit()
    (logp, _), y = pymc_logp(complete), draws_of(result, "y")
    grid = Grid(lambda axis: np.array(list(map(logp, axis[:, None]))), midpoints(-4, 3, 100))
    assert_moments(draws_of(result, "rate"), *grid.moments(np.exp(grid.mesh[0])))
    assert_evidence(result, grid.log_evidence)
    assert (y[:, :5] == SEEN).all()
    if name.startswith("hurdle"):
        assert (y[:, 5] == 0).mean() == pytest.approx(0.4, abs=0.03)
    else:
        assert 0 <= y[:, 5].min() < 2.9 < y[:, 5].max() <= 3.5


def test_nuts_on_named_dimensions():
    with pm.Model(coords={"group": range(5)}):
        pmd.Normal("y", pmd.Normal("mu", dims="group"), observed=pmd.as_xtensor(Y, dims=("group",)))
        result = fit(method="nuts", chains=2, draws=2000, nuts_kwargs={"tune": 200, "cores": 1})
    assert result["laplace"].attrs["method"] == "nuts"
    assert_moments(draws_of(result, "mu"), Y / 2, 0.5**0.5)


def test_intervened_and_observed_models():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a") + pm.Normal("b"))
    result = fit(pm.observe(pm.do(model, {"b": 1.0}), {"y": 3.0}))
    assert_moments(draws_of(result, "a"), 1, 0.5**0.5)


def test_refits_follow_new_data_and_coords():
    with pm.Model(coords={"group": ["a", "b"]}) as model:
        pm.Normal("y", pm.Normal("mu", dims="group"), observed=pm.Data("data", [2.0, 4], dims="group"), dims="group")
        laplace = Laplace()
    np.testing.assert_allclose(laplace.fit(draws=10)["laplace_mode"]["mu"], [1, 2])
    pm.set_data({"data": [6.0, 8]}, model)
    np.testing.assert_allclose(laplace.fit(draws=10)["laplace_mode"]["mu"], [3, 4])
    pm.set_data({"data": [0.0, 2, 4]}, model, coords={"group": ["c", "d", "e"]})
    assert laplace.fit(draws=10)["laplace_mode"]["mu"].sel(group="e") == pytest.approx(2)
    assert laplace.parameters == ["mu[c]", "mu[d]", "mu[e]"]
