"""Random walks written as cumulative sums, against the Gaussian process that they are."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

from pymc_laplace.density.bound import BoundModel
from pymc_laplace.density.graphs import ModelGraphs
from pymc_laplace.density.levels import InLevels
from tests.helpers import Grid, assert_evidence, assert_moments, draws_of, fit, pymc_logp

STEPS, NOISE = 220, 0.5
RNG = np.random.default_rng(0)
Y, GAPS = RNG.normal(RNG.normal(0, 0.2, STEPS).cumsum(), NOISE), RNG.uniform(0.5, 2, STEPS)


def steps(name="z", count=STEPS):
    return pm.Normal(name, shape=count)


WALKS = {
    "scaled steps": lambda sd: (sd * steps()).cumsum(),
    "scaled sum": lambda sd: pm.Normal("start") + sd * steps().cumsum(),
    "centred steps": lambda sd: pm.Normal("z", 0, sd, shape=STEPS).cumsum(),
    "start and drift": lambda sd: pt.concatenate(
        [steps("start", 1), pm.Normal("a") + sd * steps("z", STEPS - 1)]
    ).cumsum(),
    "uneven gaps": lambda sd: (sd * np.sqrt(GAPS) * steps()).cumsum(),
    "two series": lambda sd: (sd * steps("z", (2, STEPS))).cumsum(axis=1),
    "down the rows": lambda sd: (sd * steps("z", (STEPS, 2))).cumsum(axis=0).T,
    "local trend": lambda sd: ((0.01 * steps("slope")).cumsum() + sd * steps()).cumsum(),
    "volatility": lambda sd: (pt.exp(sd * steps("v").cumsum() / 10) * steps()).cumsum(),
}


def model_of(walk):
    with pm.Model() as model:
        level = pm.Deterministic("level", walk(sd := pm.HalfNormal("sd")))
        pm.Deterministic("above", level + sd)
        pm.Normal("y", level, NOISE, observed=np.broadcast_to(Y, (2, STEPS)) if level.ndim > 1 else Y)
    return model


@pytest.mark.parametrize("kind", WALKS)
def test_levels_are_an_exact_change_of_variables_with_a_sparse_hessian(kind):
    model = model_of(WALKS[kind])
    logp, start = pymc_logp(model)
    point, chain = start + np.random.default_rng(1).normal(0, 0.3, len(start)), [BoundModel(ModelGraphs(model))]
    moved = point[None]
    while levels := InLevels.of(chain[-1]):
        chain, moved = [*chain, levels], levels.from_source(moved)
    found = chain[-1].density.logp(moved)[0]
    assert chain[-1].density.precision(moved[0]).parts()[0].nnz < 20 * len(start)
    for levels in chain[:0:-1]:
        found -= levels.to_whole(moved)[0]
    np.testing.assert_allclose(moved[0], point, atol=1e-9)
    assert found == pytest.approx(logp(point))


@pytest.mark.parametrize(
    "walk",
    [
        lambda sd: (sd * steps() ** 2).cumsum(),
        lambda sd: (pm.Normal("signed") * steps()).cumsum(),
        lambda sd: (sd * (GAPS > 1) * steps()).cumsum(),
        lambda sd: (sd * pm.ZeroSumNormal("z", shape=STEPS)).cumsum(),
    ],
)
def test_steps_that_their_levels_do_not_determine_are_left(walk):
    assert InLevels.of(BoundModel(ModelGraphs(model_of(walk)))) is None


def test_the_fit_is_in_the_models_own_steps():
    model, adding = model_of(WALKS["scaled steps"]), np.tri(STEPS)
    left, gains, right = np.linalg.svd(adding)

    def log_density(sd):
        return stats.halfnorm.logpdf(sd) + stats.norm.logpdf(Y @ left, 0, np.hypot(NOISE, sd[:, None] * gains)).sum(1)

    grid, result = Grid(log_density, np.linspace(0.05, 0.5, 200)), fit(model, store_lp=True)
    [sd] = grid.mesh
    pulls = sd[:, None] * gains / (NOISE**2 + (sd[:, None] * gains) ** 2)
    means, variances = (pulls * (Y @ left)) @ right, (1 - pulls * sd[:, None] * gains) @ right**2
    mean = grid.weights @ means
    assert_moments(draws_of(result, "z"), mean, np.sqrt(grid.weights @ (variances + (means - mean) ** 2)))
    assert_moments(draws_of(result, "sd"), *grid.moments(sd))
    assert_evidence(result, grid.log_evidence)
    z, scale = draws_of(result, "z")[0], draws_of(result, "sd")[0]
    np.testing.assert_allclose(draws_of(result, "level")[0], scale * z.cumsum())
    assert result["sample_stats"]["lp"][0, 0] == pytest.approx(pymc_logp(model)[0](np.append(np.log(scale), z)))
    assert_moments(draws_of(fit(model, var_names=["sd"], store_lp=False), "sd"), *grid.moments(sd))


def test_a_walk_beside_summed_values():
    """The noise is the same whatever the labels, so they keep their prior and the rest is as without them."""
    with pm.Model() as model:
        level, labels = WALKS["scaled steps"](pm.HalfNormal("sd")), pm.Bernoulli("label", 0.3, shape=5)
        pm.Normal("y", level, NOISE, observed=Y)
        pm.Normal("other", pm.Deterministic("shift", (2 * labels - 1) * level[0]), observed=np.zeros(5))
    with model_of(WALKS["scaled steps"]) as plain:
        pm.Normal("other", plain["level"][0], observed=np.zeros(5))
    result, expected = fit(model), draws_of(fit(plain), "sd")
    assert_moments(draws_of(result, "sd"), expected.mean(), expected.std())
    assert draws_of(result, "label").mean() == pytest.approx(0.3, abs=0.02)
