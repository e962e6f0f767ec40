"""A decay with a rising inflow, y' = a t - k y, whose solution has a closed form."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

from pymc_laplace.tape.lower import ode
from tests.helpers import Grid, assert_evidence, assert_moments, density_of, differences, draws_of, fit

TIMES, NOISE = np.linspace(0, 3, 7), 0.1
POINTS = np.random.default_rng(0).normal(0, 0.5, (40, 3))


def solution(start, rate, inflow, exp=np.exp):
    return (start + inflow / rate**2) * exp(-rate * TIMES) + inflow * (TIMES - 1 / rate) / rate


SEEN = solution(2, 1.2, 0.5) + np.random.default_rng(1).normal(0, NOISE, len(TIMES))


@pytest.fixture(scope="module")
def solved():
    """A second state holds what has decayed."""
    equation = pm.ode.DifferentialEquation(
        lambda y, t, p: [p[1] * t - p[0] * y[0], p[0] * y[0]], TIMES, n_states=2, n_theta=2
    )
    return lambda start, rate, inflow: equation([start, 0.0], [rate, inflow])[:, 0]


def model_with(path, inflow=None):
    with pm.Model() as model:
        inputs = pm.Normal("start", 2), pm.LogNormal("rate"), inflow or pm.Normal("inflow")
        pm.Normal("y", path(*inputs), NOISE, observed=SEEN)
    return model


def closed_form():
    return density_of(model_with(lambda *inputs: solution(*inputs, pm.math.exp)))


def test_one_solve_gives_a_batch_its_densities(solved, monkeypatch):
    density, calls, solve = density_of(model_with(solved)), [], ode._System.solve
    monkeypatch.setattr(ode._System, "solve", lambda *args: calls.append(len(args[1])) or solve(*args))
    np.testing.assert_allclose(density.logp(POINTS), closed_form().logp(POINTS), rtol=1e-5)
    assert calls == [len(POINTS)]


def test_the_gradient_and_the_whole_hessian_are_right(solved):
    density, exact = density_of(model_with(solved)), closed_form()
    np.testing.assert_allclose(density.logp_grad(POINTS)[1], exact.logp_grad(POINTS)[1], rtol=1e-4, atol=1e-2)
    bends = differences(lambda point: exact.logp_grad(point[None])[1][0], POINTS[0])
    np.testing.assert_allclose(density.precision(POINTS[0]).dense(), -bends, rtol=1e-3)


@pytest.mark.filterwarnings("ignore")
def test_a_member_that_overflows_spoils_no_other(solved):
    points = POINTS.copy()
    points[7, 1] = 800
    found, exact = density_of(model_with(solved)).logp(points), closed_form().logp(POINTS)
    np.testing.assert_allclose(np.delete(found, 7), np.delete(exact, 7), rtol=1e-5)


@pytest.mark.parametrize("backend", [None, "jax"])
def test_the_fit_is_that_of_the_closed_form(solved, backend):
    if backend:
        pytest.importorskip(backend)

    def logp(start, log_rate):
        path = solution(start[..., None], np.exp(log_rate)[..., None], 0.5)
        return stats.norm.logpdf(SEEN, path, NOISE).sum(-1) + stats.norm.logpdf([start - 2, log_rate]).sum(0)

    grid = Grid(logp, np.linspace(1, 3, 200), np.linspace(-0.5, 1, 200))
    result = fit(model_with(solved, 0.5), backend=backend)
    assert_moments(draws_of(result, "rate"), *grid.moments(np.exp(grid.mesh[1])))
    assert_evidence(result, grid.log_evidence)
