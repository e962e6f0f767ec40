"""Markov chains from a poor approximation, against closed forms."""

import numpy as np
import pymc as pm
import pytest
from scipy import special

from pymc_laplace.contracts.approximation import Refusal
from pymc_laplace.contracts.candidate import Candidate, Quantities, Regions
from pymc_laplace.contracts.fit import Request
from pymc_laplace.methods.refined.chains import refined_draws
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
