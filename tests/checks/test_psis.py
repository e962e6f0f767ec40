"""Pareto smoothing against ArviZ's."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import special, stats

from pymc_laplace.checks.psis import smoothed


def log_ratios(target_sd, count):
    draws = np.random.default_rng(0).normal(size=count)
    return stats.norm.logpdf(draws, 0.3, target_sd) - stats.norm.logpdf(draws)


@pytest.mark.parametrize("count", [400, 10_000])
@pytest.mark.parametrize("target_sd", [0.7, 1.2, 3])
def test_weights_and_shape_match_arviz(target_sd, count):
    ratios = log_ratios(target_sd, count)
    log_weights, shape = array_stats.psislw(-ratios)  # it takes log likelihoods, and negates them
    weights = smoothed(ratios)
    assert weights.pareto_k == pytest.approx(shape, abs=1e-3)
    np.testing.assert_allclose(weights.values, special.softmax(log_weights), rtol=1e-3)


def test_mean_of_the_ratios_estimates_the_normaliser():
    estimate = smoothed(log_ratios(0.9, 10_000) + 1000).log_mean
    assert abs(estimate.value - 1000) < 3 * estimate.se < 0.02


def test_equal_weights_are_reliable():
    weights = smoothed(np.zeros(100))
    assert weights.is_reliable
    assert weights.ess == pytest.approx(100)


@pytest.mark.parametrize("ratios", [np.full(100, -np.inf), np.append(np.zeros(99), 800), log_ratios(1, 1000) * 30])
def test_collapsed_weights_are_not(ratios):
    assert not smoothed(ratios).is_reliable
