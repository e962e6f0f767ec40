"""Densities whose every evaluation is dear."""

from types import SimpleNamespace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.compile.ops import wrap_py
from scipy import integrate, interpolate, stats

from pymc_laplace import Laplace
from pymc_laplace.checks.spot import spot_checked_draws
from pymc_laplace.contracts.approximation import Refusal
from pymc_laplace.contracts.candidate import Candidate, Quantities
from pymc_laplace.contracts.fit import Request
from pymc_laplace.methods.nested.radial import Interpolant
from tests.helpers import Grid, assert_evidence, assert_moments, draws_of, fit, gaussian, midpoints


def test_an_ode_in_python_takes_fewer_solutions_than_draws():
    times, calls = np.linspace(0.5, 4, 12), []
    y = np.random.default_rng(0).normal(np.exp(-0.7 * times), 0.1)

    @wrap_py([pt.dscalar], [pt.dvector])
    def decay(rate):
        calls.append(rate)
        speed = min(rate, 50)
        return integrate.solve_ivp(lambda t, x: -speed * x, (0, 4), [1.0], t_eval=times, rtol=1e-8, atol=1e-10).y[0]

    with pm.Model():
        pm.Normal("y", decay(pm.LogNormal("rate")), pm.HalfNormal("sd", 0.3), observed=y)
        result = fit()

    def log_density(rate, sd):
        likelihood = stats.norm.logpdf(y, np.exp(-rate[..., None] * times), sd[..., None]).sum(axis=-1)
        return likelihood + stats.lognorm.logpdf(rate, 1) + stats.halfnorm.logpdf(sd, 0, 0.3)

    truth = Grid(log_density, midpoints(0.2, 2, 400), midpoints(0.01, 0.5, 300))
    for name, values in zip(("rate", "sd"), truth.mesh, strict=True):
        assert_moments(draws_of(result, name), *truth.moments(values))
    assert_evidence(result, truth.log_evidence)
    assert len(calls) < 3_000


@pytest.mark.parametrize(("shift", "sd", "passes"), [(0.01, 1.01, True), (0.15, 1, False), (0, 0.8, False)])
def test_a_spot_check_can_fail(shift, sd, passes):
    target = SimpleNamespace(size=1, logp=lambda points: stats.norm.logpdf(points[:, 0]) + 3)
    candidate = Candidate(target, gaussian([shift], [[sd**2]]), Quantities(np.zeros(1)))
    found = spot_checked_draws(candidate, Request(4_000, np.arange(1), False, np.random.default_rng(0)))
    assert isinstance(found, Refusal) != passes
    assert not passes or found.log_normalizer.value == pytest.approx(3, abs=0.02)


@pytest.mark.parametrize("degree", [1, 2])
def test_the_interpolant_is_scipys(degree):
    places, points = np.random.default_rng(0).normal(size=(2, 60, 3))
    values = np.sin(places)
    expected = interpolate.RBFInterpolator(places, values, kernel="cubic", degree=degree, smoothing=1e-4)(points)
    ours = Interpolant(places, values, degree)
    np.testing.assert_allclose(ours(points), expected, atol=1e-8)
    np.testing.assert_allclose(ours.features(points) @ ours.coefficients, expected, atol=1e-8)


def test_a_hessian_without_gradients_takes_fewer_values_than_differences_of_differences():
    rng, calls = np.random.default_rng(0), []
    design = rng.normal(size=(12, 7))
    y = rng.normal(design @ rng.normal(size=7))

    @wrap_py(itypes=[pt.dvector], otypes=[pt.dvector])
    def predictor(beta):
        calls.append(None)
        return design @ beta

    with pm.Model() as model:
        pm.Normal("y", predictor(pm.Normal("beta", shape=7)), 1, observed=y)
    laplace = Laplace(model)
    np.testing.assert_allclose(laplace.hessian(np.zeros(7)), -np.eye(7) - design.T @ design, atol=1e-6)
    calls.clear()
    laplace.hessian(np.ones(7))
    assert len(calls) < 4 * 7**2


def test_a_gradient_that_is_only_rounding_error_is_not_used():
    """Most of a smooth kernel's eigenvalues are zero, and the derivative of `eigh` divides by their differences."""
    x = np.linspace(0, 1, 30)
    y, gaps = np.random.default_rng(0).normal(np.sin(4 * x), 0.2), np.subtract.outer(x, x) ** 2
    with pm.Model() as model:
        values, vectors = pt.linalg.eigh(pm.math.exp(-gaps / pm.LogNormal("width", -1, 0.5)))
        pm.Potential("y", pm.logp(pm.Normal.dist(0, pm.math.sqrt(values + 0.04)), y @ vectors))
    assert Laplace(model)._bound.density.is_differenced

    def log_density(logs):
        kernels = (np.exp(-gaps / np.exp(log)) + 0.04 * np.eye(30) for log in logs)
        return stats.norm.logpdf(logs, -1, 0.5) + [stats.multivariate_normal(cov=k).logpdf(y) for k in kernels]

    grid, result = Grid(log_density, np.linspace(-4, 2, 200)), fit(model)
    assert_moments(draws_of(result, "width"), *grid.moments(np.exp(grid.mesh[0])))
    assert_evidence(result, grid.log_evidence)
