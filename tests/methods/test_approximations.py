"""Every kind of approximation is a distribution: its draws, its density and its gradients agree."""

import numpy as np
import pymc as pm
import pytest
from scipy import special

from pymc_laplace.contracts.approximation import Transport
from pymc_laplace.contracts.candidate import Candidate, Quantities
from pymc_laplace.methods.corrected.reshaping import reshaped
from pymc_laplace.methods.corrected.splines import Splines
from pymc_laplace.methods.importance.mixture import Mixture
from pymc_laplace.methods.nested.approximation import nested_approximation
from pymc_laplace.methods.nested.peak import find_peak
from pymc_laplace.methods.refined.bending import Bent
from pymc_laplace.methods.refined.preconditioning import Rescaled, Stretch
from tests.helpers import density_of, differences, gaussian, marginal_of


def plain():
    return gaussian([1.0, -1.0], [[1.0, 0.3], [0.3, 0.5]])


def mixture():
    return Mixture.of([plain(), gaussian([-2.0, 0.0], np.eye(2))], [0.7, 0.3], [])


def with_other_shapes():
    with pm.Model() as model:
        pm.Gamma("x", 2, 2, shape=2)
    candidate = Candidate(density_of(model), gaussian(np.zeros(2), np.eye(2) / 2), Quantities(np.zeros(2)))
    return reshaped(candidate, np.random.default_rng(0))


def rescaled():
    scores = np.linspace(-4, 4, 9)
    splines = Splines(scores, (scores + 0.1 * np.hypot(1, scores))[None], (1 + 0.1 * np.tanh(scores))[None])
    bent = Bent(with_other_shapes(), np.array([1]), splines)
    stretch = Stretch(np.array([[0.6, 0.8]]), np.array([1.3]))
    return Rescaled(bent, np.array([0.2, 0.0]), np.array([1.0, 0.7]), stretch, np.array([0.9, 1.1]))


def nested():
    with pm.Model() as model:
        pm.Poisson("y", pm.math.exp(pm.Normal("u", 0, pm.LogNormal("tau", 0, 0.3), shape=1)), observed=[0])
    peak = find_peak(marginal_of(model, "u"), np.zeros(1))
    return nested_approximation([peak], np.random.default_rng(0)).transport


@pytest.fixture(params=[plain, mixture, with_other_shapes, rescaled, nested])
def approximation(request):
    return request.param()


def test_the_density_is_normalised_and_is_that_of_the_draws(approximation):
    points, logq = approximation.sample(20_000, np.random.default_rng(0))
    np.testing.assert_allclose(approximation.logq(points), logq, atol=1e-6)
    narrow = gaussian(points.mean(axis=0), np.cov(points.T) / 4)
    assert special.logsumexp(narrow.logq(points) - logq) - np.log(len(points)) == pytest.approx(0, abs=0.03)


@pytest.mark.parametrize("build", [plain, with_other_shapes, rescaled, nested])
def test_a_transport_pulls_gradients_back(build):
    transport: Transport = build()
    place, noise = transport.given(transport.typical_conditions(1)), np.full(transport.width, 0.81)
    image, slopes = place(noise[None]), np.array([[0.7, -1.2]])
    np.testing.assert_allclose(
        image.pull(slopes)[0], differences(lambda u: place(u[None]).points[0] @ slopes[0], noise)
    )
    volume_slope = differences(lambda u: place(u[None]).log_volume[0], noise)
    np.testing.assert_allclose((image.score(slopes) - image.pull(slopes))[0], volume_slope, atol=1e-6)
