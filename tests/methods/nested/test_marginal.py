"""The hyperparameters' marginal is a function of them alone."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

from pymc_laplace.methods.nested.peak import all_peaks, find_peak
from tests.helpers import SCHOOL_EFFECTS, SCHOOL_ERRORS, eight_schools, marginal_of


def crossed(observe):
    rng = np.random.default_rng(0)
    first, second = rng.integers(150, size=900), rng.integers(12, size=900)
    truth = rng.normal(0, 1.2, 150)[first] + rng.normal(0, 0.7, 12)[second]
    with pm.Model() as model:
        scale = pm.HalfNormal("scale", 2, shape=2)
        observe(pm.Normal("a", 0, scale[0], shape=150)[first] + scale[1] * pm.Normal("b", shape=12)[second], truth, rng)
    return model


def binary(predictor, truth, rng):
    pm.Bernoulli("y", logit_p=predictor, observed=rng.binomial(1, special.expit(truth)))


def counts(predictor, truth, rng):
    pm.Poisson("y", pm.math.exp(predictor), observed=rng.poisson(np.exp(truth - 1)))


@pytest.mark.parametrize("observe", [binary, counts])
def test_earlier_calls_change_no_value(observe):
    model, points = crossed(observe), np.random.default_rng(0).normal([0.1, -0.3], 0.3, (10, 2))
    forwards, backwards = (marginal_of(model, "a", "b").suited_to(np.zeros(2)) for _ in range(2))
    first, again = ([forwards(point).logp for point in points] for _ in range(2))
    assert first == again == [backwards(point).logp for point in points[::-1]][::-1]


@pytest.mark.parametrize("tau", [0.01, 4.0])
def test_a_gaussian_block_is_integrated_exactly(tau):
    covariance = 25 + np.diag(tau**2 + SCHOOL_ERRORS**2)
    truth = stats.multivariate_normal(cov=covariance).logpdf(SCHOOL_EFFECTS) + stats.halfnorm.logpdf(tau, 0, 5)
    assert marginal_of(eight_schools(True), "mu", "theta")(np.log([tau])).logp == pytest.approx(truth + np.log(tau))


def test_a_bump_on_the_way_to_a_higher_peak_is_replaced_by_that():
    with pm.Model() as model:
        where = pm.NormalMixture("where", [0.999, 0.001], [0, 7], [2, 0.5])
        pm.Normal("y", pm.Normal("u", where / 100, shape=3), observed=np.zeros(3))
    bump = find_peak(marginal_of(model, "u"), np.array([7.0]))
    [peak] = all_peaks(bump, np.array([[1.0]]), np.zeros((0, 1)))
    assert abs(peak.centre[0]) < 0.5 < 6 < bump.centre[0]


def test_rows_that_all_pull_one_way_are_swept_until_they_agree():
    """A strong prior holds the effects away from their rows, each of which hardly notices a change of the shape."""
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        effects, shape = pm.Normal("mean", -1, 0.01) + pm.Normal("a", 0, 0.1, shape=100), pm.LogNormal("shape")
        pm.Gamma("y", shape, shape * pm.math.exp(-effects)[np.arange(8_000) % 100], observed=rng.gamma(3, 1 / 3, 8_000))
    marginal, points = marginal_of(model, "mean", "a").suited_to(np.ones(1)), 1 + np.linspace(-0.02, 0.02, 9)[:, None]
    settled = [marginal.suited_to(point).suited_to(point)(point).logp for point in points]
    np.testing.assert_allclose([marginal(point).logp for point in points], settled, atol=0.02)
