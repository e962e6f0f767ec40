"""Markov chains from a poor approximation, against closed forms."""

import itertools
from unittest import mock

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

from pymc_laplace.contracts.approximation import Refusal
from pymc_laplace.contracts.candidate import Candidate, Quantities, Regions
from pymc_laplace.contracts.fit import Request
from pymc_laplace.methods.refined import bending, chains, runs
from pymc_laplace.methods.refined.bending import bent
from pymc_laplace.methods.refined.chains import refined_draws
from pymc_laplace.methods.refined.preconditioning import Standard
from tests.helpers import assert_moments, density_of, gaussian


def refine(model, start, regions=()):
    request = Request(4000, np.arange(start.size), True, np.random.default_rng(0))
    with np.errstate(all="ignore"):
        return refined_draws(
            Candidate(density_of(model), start, Quantities(np.zeros(start.size)), regions=regions), request
        )


@pytest.mark.parametrize("size", [2, 150])
def test_skewed_marginals_and_their_normaliser(size):
    with pm.Model() as model:
        pm.Gamma("x", 1.5, 1, shape=size)
        pm.Potential("constant", pm.math.constant(7.0))
    fit = refine(model, gaussian(np.ones(size), 0.2 * np.eye(size)))
    assert fit.check.passed
    assert_moments(fit.draws, special.digamma(1.5), np.sqrt(special.polygamma(1, 1.5)))
    assert abs(fit.log_normalizer.value - 7) < 3 * fit.log_normalizer.se < 0.9


def test_chains_that_miss_a_known_mode_are_refused():
    with pm.Model() as model:
        pm.NormalMixture("x", [0.5, 0.5], [-30, 30], 1)
    regions = Regions("modes", lambda points: np.hstack([points < 0, points > 0]), np.full(2, 0.5))
    assert refine(model, gaussian([30], [[1]]), [regions]) == Refusal(
        "the draws hardly reach 1 of the posterior's 2 modes"
    )


@pytest.mark.parametrize(("weight", "passes"), [(1e-9, True), (0.5, False)])
def test_a_region_is_dismissed_only_if_chains_leave_it(weight, passes):
    """Both regions are said to hold half of the mass. The first is a mere slope, and the second a mode."""
    with pm.Model() as model:
        pm.NormalMixture("x", [weight, 1 - weight], [-4 if passes else -30, 0], 1)
    cut = -5 if passes else -15
    regions = Regions("modes", lambda points: points < cut, np.array([0.5]), np.array([[-6.0 if passes else -30.0]]))
    assert isinstance(refine(model, gaussian([0], [[1]]), [regions]), Refusal) != passes


def test_bends_straighten_a_log_gamma_and_leave_a_gaussian_alone():
    rng = np.random.default_rng(0)
    draws = np.column_stack([np.log(rng.gamma(0.7, size=2_000)), rng.normal(size=2_000)])
    slopes = np.column_stack([0.7 - np.exp(draws[:, 0]), -draws[:, 1]])
    transport, noise, pulled = bent(Standard(2), draws, slopes)
    np.testing.assert_allclose(transport.move(noise).points, draws, atol=1e-9)
    np.testing.assert_array_equal(noise[:, 1], draws[:, 1])
    assert (noise.std(axis=0) * pulled.std(axis=0))[0] < 1.1 < 1.3 < draws[:, 0].std() * slopes[:, 0].std()


@pytest.mark.parametrize("shape", [0.01, 0.1, 0.3])
def test_bends_find_a_tail_that_the_draws_have_not_reached(shape):
    """The draws are the upper four fifths of a log-gamma's."""
    rng, exact = np.random.default_rng(0), stats.loggamma(shape)
    draws = exact.ppf(rng.uniform(0.2, 1, (1_000, 1)))
    transport = bent(Standard(1), draws, shape - np.exp(draws))[0]
    scores = np.linspace(-2, 2, 9)[:, None]
    np.testing.assert_allclose(stats.norm.ppf(exact.cdf(transport.move(scores).points)), scores, atol=0.15)


def test_bends_make_no_long_tail_of_a_score_that_is_lost_in_noise():
    """A log-gamma's draws stop short of its wall, and other coordinates add noise to its gradient near there."""
    rng = np.random.default_rng(0)
    draws = stats.loggamma(0.3).ppf(rng.uniform(0, 0.7, (1_000, 1)))
    slopes = 0.3 - np.exp(draws) + rng.normal(0, 3, draws.shape) * (draws > np.quantile(draws, 0.9))
    knots, scores, _, errors = bending._marginal_scores(draws.T, slopes.T)
    scores[:, -1] = 0
    assert bending._with_tails(knots, scores, errors)[0].max() < np.ptp(draws)


def test_chains_that_reach_only_the_edge_of_a_tail_are_refused():
    """Every chain goes in and out of the region, but finds a sixth of what is known to be there."""
    with pm.Model() as model:
        pm.Normal("x")
    regions = Regions("long tails", lambda points: points < -2.45, np.array([0.04]))
    assert isinstance(refine(model, gaussian([0], [[1]]), [regions]), Refusal)


def test_chains_that_do_not_leave_their_own_modes_are_given_up_early():
    with pm.Model() as model:
        pm.NormalMixture("x", [0.5, 0.5], [-1, 1], 0.03)
    assert "hardly move" in refine(model, gaussian([0], [[1]])).reason


def test_the_evidence_rests_on_no_draw_that_the_map_was_fitted_to():
    """Among thousands of coordinates, those would lower it by several of its standard errors."""
    with pm.Model() as model:
        pm.Gamma("x", 1.5, 1, shape=2)
    first_verdict = mock.Mock(shortfall=3, ess=300)
    with (
        mock.patch.object(runs, "noise_of_chains", wraps=runs.noise_of_chains) as noise,
        mock.patch.object(runs, "rewarmed", wraps=runs.rewarmed) as refit,
        mock.patch.object(chains, "log_normalizer", wraps=chains.log_normalizer) as evidence,
    ):
        noise.side_effect = itertools.chain([first_verdict], itertools.repeat(mock.DEFAULT))
        fit = refine(model, gaussian([0, 0], np.eye(2)))
    assert not np.isin(evidence.call_args.args[1], refit.call_args.args[1]).any()
    assert abs(fit.log_normalizer.value) < 0.05
