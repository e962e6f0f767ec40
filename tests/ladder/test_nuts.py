"""The last resort and the parts around it, on distributions that are known."""

import warnings
from types import SimpleNamespace

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import special, stats

from pymc_laplace import LaplaceWarning
from pymc_laplace.contracts.coordinates import Unchanged
from pymc_laplace.contracts.fit import Check, Estimate, Fit
from pymc_laplace.density.centring import Centring
from pymc_laplace.density.decoupling import Decoupling
from pymc_laplace.ladder import last_resort
from pymc_laplace.ladder.nuts import Guide
from pymc_laplace.methods.refined.bridge import bridged_to_gaussian
from tests.helpers import (
    PYTHON_MODE,
    SCHOOL_EFFECTS,
    SCHOOL_ERRORS,
    Grid,
    assert_evidence,
    assert_moments,
    density_of,
    differences,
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


def test_the_guide_makes_a_log_scale_normal_and_its_graph_keeps_the_volume():
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        pm.HalfNormal("scales", shape=2)
    density, draws = density_of(model), np.log(np.abs(rng.normal(size=(1_000, 2))))
    guide = Guide.at_point(Unchanged(density), np.zeros(2)).suited_to(draws, rng)
    graph = pytensor.function([white := pt.dvector()], list(guide.graph(white)), mode=PYTHON_MODE)
    noise = rng.normal(size=(200, 2))
    points, log_volumes = map(np.array, zip(*map(graph, noise), strict=True))
    np.testing.assert_allclose(np.c_[points, log_volumes], np.column_stack(guide.to_model(noise)), atol=1e-9)
    jacobian = differences(lambda point: graph(point)[0], noise[0])
    assert log_volumes[0] == pytest.approx(np.linalg.slogdet(jacobian).logabsdet, abs=1e-6)
    scores = guide.linear.invert(draws)[1]
    assert np.abs(stats.skew(scores)).max() < 0.3 < 1.2 < np.abs(stats.skew(draws)).min()


def test_a_second_run_has_the_latent_block_decoupled(monkeypatch):
    guides, rng = [], np.random.default_rng(0)

    def sampled(bound, guide, arguments):
        guides.append(guide)
        return Fit(
            rng.normal(0, 0.3, (4_000, bound.space.size)), Check(ess=90, failure="NUTS mixed slowly"), Estimate()
        )

    monkeypatch.setattr(last_resort, "nuts_fit", sampled)
    with pm.Model(), pytest.warns(LaplaceWarning, match="mixed slowly"):
        effects = pm.Normal("effects", pm.Normal("mean"), pm.HalfNormal("sd"), shape=10)
        pm.Poisson("y", pm.math.exp(effects), observed=rng.poisson(2, (3, 10)))
        fit(method="nuts")
    assert [type(guide.coordinates) for guide in guides] == [Centring, Decoupling]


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
