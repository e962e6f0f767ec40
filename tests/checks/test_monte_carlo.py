"""The verdict on weighted draws and on chains, where their Monte Carlo error is known."""

import numpy as np
import pytest
from scipy import signal

from pymc_laplace.checks.monte_carlo import coverage_check, noise_of_chains, resampled_check
from pymc_laplace.checks.psis import smoothed
from pymc_laplace.contracts.candidate import Regions
from pymc_laplace.methods.modes.search import mode_regions
from tests.helpers import gaussian


@pytest.mark.parametrize("correlation", [0.0, 0.8])
def test_the_effective_draws_of_autoregressions(correlation):
    chains = signal.lfilter([1], [1, -correlation], np.random.default_rng(0).normal(size=(400, 300, 1)), axis=1)
    expected = 400 * 300 * (1 - correlation) / (1 + correlation)
    assert noise_of_chains(chains).mean_error == pytest.approx(expected**-0.5, rel=0.1)


@pytest.mark.parametrize(("sd", "passed"), [(0.9, True), (3.0, False)])
def test_weights_pass_only_if_the_proposal_covers_the_target(sd, passed):
    points = np.random.default_rng(0).normal(size=(8000, 1))
    assert resampled_check(points, smoothed((points[:, 0] ** 2) * (1 - sd**-2) / 2), 4000).passed == passed


@pytest.mark.parametrize(("modes", "reach", "passed"), [(2, 1, False), (2, 2, True), (100, 1, False), (100, 100, True)])
def test_draws_must_visit_the_modes_that_were_found(modes, reach, passed):
    regions = mode_regions([gaussian([10.0 * k], [[1]]) for k in range(modes)], np.full(modes, 1 / modes))
    draws = np.random.default_rng(0).normal(10 * (np.arange(1000) % reach))[:, None]
    assert coverage_check([regions], draws).passed == passed


def test_one_heavy_weight_does_not_cover_a_mode():
    regions = Regions("modes", lambda points: np.hstack([points < 0, points > 0]), np.array([0.9, 0.1]))
    points, weights = np.append(-np.ones(999), 1)[:, None], np.append(np.full(999, 0.9 / 999), 0.1)
    assert not coverage_check([regions], points, weights).passed
