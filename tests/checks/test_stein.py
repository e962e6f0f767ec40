"""The gradient check on Gaussians whose errors are known."""

import numpy as np
import pymc as pm
import pytest
from scipy import special

from pymc_laplace.checks import stein
from pymc_laplace.checks.promise import Error, Errors
from pymc_laplace.checks.quantities import Scale
from pymc_laplace.contracts.candidate import Candidate, Quantities
from tests.helpers import density_of, gaussian


def standard_normal(size):
    with pm.Model() as model:
        pm.Normal("x", shape=size)
    return density_of(model)


def errors_of(target, mean, covariance, pairs=2000):
    approximation = gaussian(mean, covariance)
    probe = stein.fresh_probe(target, approximation, np.random.default_rng(0), pairs)
    scale = Scale(approximation.mean, approximation.sd)
    return stein.Moves.of(approximation, probe, Quantities(np.zeros(target.size)), scale).errors()


def test_an_exact_gaussian_has_no_error():
    assert errors_of(standard_normal(3), np.zeros(3), np.eye(3), pairs=8).share(margin=2) < 1e-4


def test_errors_of_means_and_sds_are_those_of_each_coordinate():
    shifts, sds = np.array([0.0, 0.05, -0.2, 0.0]), np.array([1, 1, 1, 1.05])
    errors = errors_of(standard_normal(4), shifts, np.diag(sds**2))
    np.testing.assert_allclose(errors.mean.size, np.abs(shifts), atol=0.005)
    np.testing.assert_allclose(errors.sd.size, sds - 1, atol=0.01)


def test_a_wrong_correlation_is_measured():
    errors = errors_of(standard_normal(2), np.zeros(2), [[1, 0.1], [0.1, 1]])
    assert errors.correlation.worst() == pytest.approx(0.1, abs=0.01)
    assert "correlation" in errors.check().failure


def test_the_error_of_a_skewed_densitys_mode():
    """The log of a Gamma(a) has the mode ln a, the curvature a there, and the mean ψ(a)."""
    with pm.Model() as model:
        pm.Gamma("x", 40, 1)
    errors = errors_of(density_of(model), [np.log(40)], [[1 / 40]])
    assert errors.mean.worst() == pytest.approx((np.log(40) - special.digamma(40)) * np.sqrt(40), abs=0.01)


@pytest.mark.parametrize(("shift", "passed"), [(0.0, True), (0.15, False)])
def test_one_wrong_mean_among_thousands(shift, passed):
    with pm.Model() as model:
        pm.Gamma("x", 2000, 1, shape=1500)
    mean = special.digamma(2000) + shift / np.sqrt(2000) * (np.arange(1500) == 700)
    approximation, rng = gaussian(mean, np.eye(1500) / 2000), np.random.default_rng(0)
    candidate = Candidate(density_of(model), approximation, Quantities(np.zeros(1500)))
    probe = stein.fresh_probe(candidate.target, approximation, rng)
    assert stein.settled_errors(candidate, probe, Scale(mean, approximation.sd), rng).check().passed == passed


@pytest.mark.parametrize("error", [Error(0.01, 0.05), Error(np.nan, 0.0), Error(0.01, np.nan)])
def test_a_noisy_or_missing_estimate_never_passes(error):
    assert not Errors(error, Error()).check().passed
