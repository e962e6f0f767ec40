"""Improper and invalid models, and bad arguments."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

from pymc_laplace import Laplace, LaplaceError, fit_laplace
from tests.helpers import eight_schools, fit, logistic_model

X = np.linspace(-1, 1, 20)
Y = np.cos(7 * np.arange(20))
GROUP = np.arange(20) % 5
REFUSALS = {}


def refused(*expected):
    """The message must hold each of `expected`."""

    def register(build):
        REFUSALS[build.__name__] = build, expected
        return build

    return register


def group_effects():
    return pm.Normal("effect", 0, pm.HalfNormal("tau"), shape=5)[GROUP]


@refused("improper", "`a`", "`b`", "prior")
def unidentified_sum():
    pm.Normal("y", pm.Flat("a") + pm.Flat("b"), observed=Y)


@refused("improper", "`a`", "`b`")
def unidentified_product():
    pm.Normal("y", pm.Flat("a") * pm.Flat("b") * X, observed=Y + 3 * X)


@refused("improper", "w[height]", "w[double]")
def collinear_predictors():
    pm.modelcontext(None).add_coord("predictor", ["height", "bystander", "double"])
    pm.Normal("y", np.column_stack([X, X**2, 2 * X]) @ pm.Flat("w", dims="predictor"), observed=Y)


@refused("improper", "`a`")
def unused_flat():
    pm.Flat("a")


@refused("improper", "`a`")
def unused_half_flat():
    pm.HalfFlat("a")


@refused("improper", "`slope`", "separat")
def separation():
    pm.Bernoulli("y", logit_p=pm.Flat("slope") * X, observed=X > 0)


@refused("improper", "`a[1]`")
def level_with_only_zero_counts():
    pm.Poisson("y", pt.exp(pm.Flat("a", shape=2)[GROUP % 2]), observed=3 * (GROUP % 2 == 0))


@refused("improper", "`a`")
def flat_prior_with_a_likelihood_that_levels_off():
    pm.Binomial("y", 10, 0.25 + 0.5 * pm.math.sigmoid(pm.Flat("a")), observed=5)


@refused("improper", "`nu`")
def flat_degrees_of_freedom():
    pm.StudentT("y", nu=pm.HalfFlat("nu"), observed=np.append(Y, 6))


@refused("improper", "`sigma`")
def exact_fit():
    pm.Normal("y", pm.Normal("slope") * X, pm.HalfNormal("sigma"), observed=2 * X)


@refused("improper", "`sigma`")
def constant_outcome():
    pm.Normal("y", pm.Normal("mu"), pm.HalfNormal("sigma"), observed=np.ones(20))


@refused("improper", "`sigma`")
def flat_scale_with_two_rows():
    pm.Normal("y", pm.Flat("mu"), pm.HalfFlat("sigma"), observed=[0.0, 1])


@refused("improper", "`a`", "`b`")
def multilevel_with_an_unidentified_part():
    pm.Normal("y", pm.Flat("a") + pm.Flat("b") + group_effects(), observed=Y)


@refused("improper", "`slope`")
def multilevel_with_separation():
    pm.Bernoulli("y", logit_p=pm.Flat("slope") * X + group_effects(), observed=X > 0)


@refused("improper", "`sigma`")
def multilevel_with_an_exact_fit():
    pm.Normal("y", group_effects(), pm.HalfNormal("sigma"), observed=GROUP / 2)


@refused("improper", "`tau`")
def flat_scale_with_two_groups():
    pm.Normal("y", pm.Normal("effect", pm.Flat("mu"), pm.HalfFlat("tau"), shape=2)[GROUP % 2], observed=Y)


@refused("improper", "`log_tau`")
def flat_prior_on_a_log_scale():
    pm.Normal("y", pm.Normal("effect", 0, pt.exp(pm.Flat("log_tau")), shape=5)[GROUP], observed=Y + GROUP / 3)


@refused("`k`", "continuous")
def discrete_parameter_that_pymc_transforms():
    pm.Normal("y", pm.Truncated("k", pm.Geometric.dist(0.1), upper=30), observed=Y)


@refused("`k`", "empty support")
def bounds_that_cross_for_every_value_of_another():
    pm.Normal("y", pm.DiscreteUniform("k", pm.DiscreteUniform("low", 5, 7), 3), observed=Y)


@refused("`k`", "-inf")
def discrete_parameter_without_values():
    pm.Normal("y", pm.DiscreteUniform("k", 3, 1), observed=Y)


@refused("`y[2]`", "impossible")
def observation_that_no_row_value_allows():
    pm.Binomial("y", 3, pm.Bernoulli("z", 0.5, shape=5) * pm.Beta("p", 1, 1), observed=[0, 1, 4, 0, 2])


@refused("`y[1]`", "impossible")
def observation_that_no_count_allows():
    pm.Binomial("y", pm.DiscreteUniform("n", 1, 9), pm.Beta("p", 1, 1), observed=[3, 12])


@refused("`x`")
def atom_in_a_censored_prior():
    pm.Censored("x", pm.Normal.dist(), 0, None)


@refused("`x`")
def atom_in_a_hurdle_prior():
    pm.HurdleGamma("x", 0.5, 2, 1)


@refused("`x`")
def atom_in_a_mixture_prior():
    pm.Mixture("x", [0.5, 0.5], [pm.DiracDelta.dist(0.0), pm.Normal.dist(3, 1)])


@refused("`noisy`", "random")
def random_potential():
    pm.Potential("noisy", -((pm.Normal("x") + pm.Normal.dist()) ** 2))


@refused("`y[2]`")
def negative_count():
    pm.Poisson("y", pm.Exponential("rate", 1), observed=[1, 2, -1])


@refused("`y[Oslo]`")
def impossible_proportion():
    pm.modelcontext(None).add_coord("city", ["bystander", "Oslo"])
    pm.Beta("y", pm.Exponential("a", 1), 2, observed=[0.5, 1.5], dims="city")


@refused("`y")
def infinite_observation():
    pm.Normal("y", pm.Normal("mu"), observed=[0, np.inf])


@refused("`x", "NaN")
def nan_in_a_predictor():
    pm.Normal("y", pm.Normal("slope") * pm.Data("x", X), observed=Y)
    pm.set_data({"x": np.where(X > 0.9, np.nan, X)})


@refused("`y", "NaN")
def nan_in_an_unnamed_predictor():
    pm.Bernoulli("y", logit_p=pm.Normal("slope") * np.where(X > 0.9, np.nan, X), observed=Y > 0)


@refused("`x", "infinit")
def infinity_in_a_predictor():
    pm.Normal("y", pm.Normal("slope") * pm.Data("x", np.where(X > 0.9, np.inf, X)), observed=Y)


@refused("`y", "impossible")
def negative_scale():
    pm.Normal("y", 0, -pm.HalfNormal("s"), observed=Y)


@refused("`y`", "ind")
def index_out_of_range():
    pm.Normal("y", pm.Normal("a", shape=4)[pm.Data("group", GROUP)], observed=Y)


@refused("`y`", "shape")
def data_of_unequal_lengths():
    pm.Normal("y", pm.Normal("slope") * pm.Data("x", X), observed=pm.Data("outcome", Y))
    pm.set_data({"x": X[:7]})


@refused("`y`", "Minibatch")
def minibatch():
    pm.Normal("y", pm.Normal("mu"), observed=pm.Minibatch(Y, batch_size=5), total_size=20)


@refused("`y`")
def simulator():
    pm.Simulator("y", lambda rng, mu, size: rng.normal(mu, size=size), pm.Normal("mu"), observed=Y)


@refused("CustomDist_y", "logp")
def distribution_without_a_density():
    pm.CustomDist("y", pm.Normal("mu"), random=lambda mu, rng, size: rng.normal(mu, size=size), observed=Y)


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
@pytest.mark.parametrize("name", REFUSALS)
def test_refusal_names_the_culprits_and_no_others(name):
    build, expected = REFUSALS[name]
    with pm.Model():
        pm.Normal("bystander_data", pm.Normal("bystander"), pm.HalfNormal("bystander_sd"), observed=Y)
        build()
        with pytest.raises(LaplaceError) as caught:
            fit()
    message = str(caught.value)
    assert all(part in message for part in expected), message
    assert "bystander" not in message, message
    assert "__" not in message, message


@pytest.mark.parametrize("method", ["gaussian", "corrected", "nested", "nuts"])
@pytest.mark.parametrize("build", [unidentified_sum, separation])
def test_every_method_refuses_an_improper_posterior(build, method):
    with pm.Model(), pytest.raises(LaplaceError, match="improper"):
        build()
        fit(method=method, fallback="nuts")


def test_no_free_variables():
    with pm.Model(), pytest.raises(LaplaceError, match="no free variables"):
        pm.Normal("y", observed=Y)
        fit()


@pytest.mark.parametrize(
    ("argument", "value"),
    [
        ("method", "laplace"),
        ("method", None),
        ("fallback", "ignore"),
        ("draws", 0),
        ("draws", 10.5),
        ("draws", True),
        ("chains", -1),
        ("var_names", ["slop"]),
        ("var_names", 3),
        ("latent", ["y"]),
        ("latent", []),
        ("initvals", {"slop": 0}),
        ("initvals", {"slope": [1, 2, 3]}),
        ("initvals", {"slope": "zero"}),
        ("initvals", [0, 0, 0]),
        ("random_seed", "seed"),
        ("random_seed", -1),
        ("nuts_kwargs", 0.9),
        ("nuts_kwargs", {"draws": 10}),
        ("backend", "fortran"),
        ("compile_kwargs", "fast"),
    ],
    ids=str,
)
def test_bad_argument_is_named(argument, value):
    with pytest.raises((ValueError, TypeError), match=f"`{argument}`"):
        fit(logistic_model()[0], **{argument: value})


def test_model_must_be_a_model():
    with pytest.raises(TypeError, match="`model`"):
        fit_laplace(1000)
    with pytest.raises(TypeError, match=r"(?i)model"):
        fit_laplace()


def test_point_of_the_wrong_shape():
    with pytest.raises(ValueError, match=r"`point`.*\(3,\)"):
        Laplace(logistic_model()[0]).logp([0.0])


def test_draws_that_cannot_fit_in_memory():
    with pytest.raises(LaplaceError, match=r"GB.*`draws`"):
        fit(eight_schools(True), draws=10**12)


def test_deterministic_that_cannot_fit_in_memory_can_be_left_out():
    with pm.Model():
        pm.Deterministic("long", pm.Normal("x") * np.ones(10**6))
        with pytest.raises(LaplaceError, match=r"GB.*`long`.*`var_names`"):
            fit(draws=10**6)
        assert fit(var_names=["x"])["posterior"]["x"].shape == (4, 1000)


def test_dense_hessian_that_cannot_fit_in_memory():
    with pm.Model() as model:
        pm.Normal("x", shape=10**6)
    with pytest.raises(LaplaceError, match=r"Hessian.*GB"):
        Laplace(model).hessian(np.zeros(10**6))
