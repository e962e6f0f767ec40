"""The last resort and the parts around it, on distributions that are known."""

import warnings
from types import SimpleNamespace

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

from pymc_laplace.contracts.coordinates import Unchanged
from pymc_laplace.contracts.fit import Check, Estimate, Fit
from pymc_laplace.ladder import last_resort
from pymc_laplace.ladder.nuts import Guide
from pymc_laplace.methods.refined.bridge import bridged_to_gaussian
from tests.helpers import (
    SCHOOL_EFFECTS,
    SCHOOL_ERRORS,
    Grid,
    assert_evidence,
    assert_moments,
    density_of,
    draws_of,
    eight_schools,
    fit,
    midpoints,
)


def test_bridge_sampling_finds_the_normaliser_of_a_skewed_density():
    rng = np.random.default_rng(0)
    target = SimpleNamespace(size=5, logp=lambda points: (2 * points - np.exp(points)).sum(axis=1) + 7)
    estimate = bridged_to_gaussian(target, np.log(rng.gamma(2, size=(4_000, 5))), 4_000, rng)
    assert abs(estimate.value - 5 * special.gammaln(2) - 7) < 3 * estimate.se < 0.05


@pytest.mark.parametrize("size", [6, 900])
def test_the_guide_removes_a_strong_correlation(size):
    rng, units = np.random.default_rng(0), np.geomspace(1e-3, 1e3, size)
    with pm.Model() as model:
        x = pm.Flat("x", shape=size) / units
        pm.Potential("common", -((x**2).sum() - 100 * x.sum() ** 2 / (1 + 100 * size)) / 2)
    draws = (rng.normal(size=(2_000, size)) + 10 * rng.normal(size=(2_000, 1))) * units
    guide = Guide.at_point(Unchanged(density_of(model)), np.zeros(size)).suited_to(draws[:1_000], rng)
    white = guide.linear.unmove(draws[1_000:])
    assert np.linalg.svd(white - white.mean(axis=0), compute_uv=False)[0] / np.sqrt(1_000) < 3


def test_nuts_samples_a_centred_funnel_without_divergences():
    result = fit(eight_schools(centred=True), method="nuts", chains=2, nuts_kwargs={"cores": 1, "target_accept": 0.9})
    assert result["laplace"].attrs["passed"]
    assert not result["sample_stats"]["diverging"].any()
    tau = midpoints(0, 40)
    spread = np.diag(SCHOOL_ERRORS**2) + 25 + tau[:, None, None] ** 2 * np.eye(8)
    likelihood = np.array([stats.multivariate_normal(cov=each).logpdf(SCHOOL_EFFECTS) for each in spread])
    truth = Grid(lambda tau: likelihood + stats.halfnorm.logpdf(tau, 0, 5), tau)
    assert_moments(draws_of(result, "tau"), *truth.moments(tau))
    assert_evidence(result, truth.log_evidence)


@pytest.mark.parametrize(("nuts_kwargs", "settings"), [({}, [None, 0.98]), ({"target_accept": 0.7}, [0.7])])
def test_a_failed_run_is_repeated_unless_the_user_chose_the_step(monkeypatch, nuts_kwargs, settings):
    asked = []

    def sampled(bound, guide, arguments):
        asked.append(arguments.get("target_accept"))
        check = Check(ess=900, failure="" if asked[-1] == 0.98 else "NUTS had 9 divergences")
        return Fit(np.random.default_rng(0).normal(size=(4_000, 1)), check, Estimate())

    monkeypatch.setattr(last_resort, "nuts_fit", sampled)
    with pm.Model(), warnings.catch_warnings(action="ignore"):
        pm.Normal("x")
        result = fit(method="nuts", nuts_kwargs=nuts_kwargs)
    assert asked == settings
    assert result["laplace"].attrs["passed"] == (len(settings) == 2)
