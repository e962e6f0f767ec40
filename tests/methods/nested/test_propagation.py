"""Expectation propagation against closed forms and quadrature."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

from pymc_laplace.methods.nested import sites
from tests.helpers import Grid, marginal_of, midpoints


def test_a_probit_site_has_the_moments_of_its_closed_form():
    """Rasmussen and Williams 2006, equation 3.58."""
    mean, variance = np.array([-1.0, 0.0, 2.0]), np.array([0.5, 1.0, 0.3])
    flat = sites.StandIn(mean[None], np.zeros((1, 3)), np.zeros((1, 1, 3)))
    tilt = sites.tilt(lambda eta: special.log_ndtr(eta[0]), flat, mean[None], variance[None, None], order=21)
    score = mean / np.sqrt(1 + variance)
    hazard = stats.norm.pdf(score) / stats.norm.cdf(score)
    tilted_variance = variance - variance**2 * hazard * (score + hazard) / (1 + variance)
    precision = 1 / variance + tilt.matched.precision[0, 0]
    np.testing.assert_allclose(tilt.log_mass, special.log_ndtr(score), atol=1e-6)
    np.testing.assert_allclose(1 / precision, tilted_variance, rtol=1e-3)
    np.testing.assert_allclose(tilt.matched.slope[0] / precision, variance * hazard / np.sqrt(1 + variance), rtol=1e-3)


@pytest.mark.parametrize("tau", [0.3, 1.5])
def test_binary_clusters_are_integrated_out(tau):
    y = np.random.default_rng(0).binomial(1, 0.3, (3, 12))
    with pm.Model() as model:
        effect = pm.Normal("effect", 0, pm.LogNormal("tau"), shape=12)
        pm.Bernoulli("y", logit_p=effect[np.tile(range(12), 3)], observed=y.ravel())
    hyper = np.log([tau])
    node = marginal_of(model, "effect").suited_to(hyper)(hyper)
    grids = [
        Grid(lambda u, k=k: stats.norm.logpdf(u, 0, tau) + k * u - 3 * np.logaddexp(0, u), midpoints(-12, 12))
        for k in y.sum(axis=0)
    ]
    mean, sd = np.transpose([grid.moments(grid.mesh[0]) for grid in grids])
    assert node.logp == pytest.approx(stats.norm.logpdf(hyper[0]) + sum(g.log_evidence for g in grids), abs=0.005)
    np.testing.assert_allclose((node.mean - mean) / sd, 0, atol=0.01)
    np.testing.assert_allclose(node.sd * node.stretch, sd, rtol=0.01)
