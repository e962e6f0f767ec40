"""A latent Gaussian process, whose kernel is factorised once for each of its values."""

import numpy as np
import pymc as pm
import pytest

from tests.helpers import density_of, differences, pymc_logp

SIZE, VALUES = 150, 3


@pytest.fixture(scope="module")
def model():
    x = np.linspace(0, 10, SIZE)[:, None]
    with pm.Model() as model:
        process = pm.gp.Latent(cov_func=pm.gp.cov.Matern32(1, ls=pm.LogNormal("length")))
        rates = pm.math.exp(pm.Normal("level") + process.prior("f", X=x))
        pm.Poisson("y", rates, observed=np.random.default_rng(0).poisson(2, SIZE))
    return model


@pytest.fixture
def points():
    drawn = np.random.default_rng(1).normal(0, 0.3, (4 * VALUES, SIZE + 2))
    drawn[:, 0] = np.resize(drawn[:VALUES, 0], len(drawn))
    return drawn


def test_points_that_share_a_kernel_share_its_factor(model, points, monkeypatch):
    logp = pymc_logp(model)[0]
    exact, factored, cholesky = list(map(logp, points)), [], np.linalg.cholesky
    monkeypatch.setattr(np.linalg, "cholesky", lambda x, **options: factored.append(x) or cholesky(x, **options))
    density = density_of(model)
    factored.clear()
    for _ in range(2):
        np.testing.assert_allclose(density.logp(points), exact, rtol=1e-8)
    assert len(factored) == VALUES


def test_holding_the_kernel_leaves_the_other_slopes_as_they_are(model, points):
    density = density_of(model)
    held = density.holding(density.space.variables[:1])
    assert held.cost < density.cost / 10
    logp, slopes = held.logp_grad(points)
    np.testing.assert_allclose(logp, density.logp(points))
    exact = differences(lambda point: density.logp(point[None])[0], points[5])
    np.testing.assert_allclose(slopes[5], [0, *exact[1:]], rtol=1e-5, atol=1e-6)


def test_holding_other_variables_changes_nothing(model):
    density = density_of(model)
    assert density.holding(density.space.variables[1:2]) is density
