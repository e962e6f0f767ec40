"""The parts around the last resort, on draws whose distribution is known."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import special

from pymc_laplace.ladder.nuts import Whitening
from pymc_laplace.methods.refined.bridge import bridged_to_gaussian


def test_bridge_sampling_finds_the_normaliser_of_a_skewed_density():
    rng = np.random.default_rng(0)
    target = SimpleNamespace(size=5, logp=lambda points: (2 * points - np.exp(points)).sum(axis=1) + 7)
    estimate = bridged_to_gaussian(target, np.log(rng.gamma(2, size=(4_000, 5))), 4_000, rng)
    assert abs(estimate.value - 5 * special.gammaln(2) - 7) < 3 * estimate.se < 0.05


@pytest.mark.parametrize("size", [6, 900])
def test_whitening_removes_a_strong_correlation(size):
    rng = np.random.default_rng(0)
    draws = (rng.normal(size=(2_000, size)) + 10 * rng.normal(size=(2_000, 1))) * np.geomspace(1e-3, 1e3, size)
    whitening = Whitening.for_density(SimpleNamespace(logp=lambda points: points[:, 0]), np.zeros(size), draws)
    white = np.linalg.solve((whitening.apply(np.eye(size)) - whitening.origin).T, (draws - whitening.origin).T)
    assert np.linalg.svd(white, compute_uv=False)[0] / np.sqrt(2_000) < 1.5
