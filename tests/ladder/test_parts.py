"""Posteriors that are products of independent parts, against quadrature."""

import numpy as np
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from pymc_laplace.density.bound import BoundModel
from pymc_laplace.density.graphs import ModelGraphs
from pymc_laplace.density.parts import Division, Part
from tests.helpers import Grid, assert_evidence, assert_moments, draws_of, fit

DOSES = np.linspace(0.1, 1, 8)


def curves(count, is_shared=False):
    """Each region's data fix little more than the product of its two parameters."""
    y = np.random.default_rng(0).normal(np.tanh(DOSES)[:, None], 0.05, (len(DOSES), count))
    with pm.Model() as model:
        top, rate = pm.HalfNormal("top", 2, shape=count), pm.HalfNormal("rate", 1, shape=() if is_shared else count)
        pm.Deterministic("slope", top * rate)
        pm.Deterministic("total", top.sum())
        pm.Normal("y", top * pm.math.tanh(rate * DOSES[:, None]), 0.15, observed=y)
        pm.Potential("constant", pm.math.constant(-3.0))
    return model, y


def test_curved_ridges_are_fitted_region_by_region():
    model, y = curves(14)
    result, evidence = fit(model), -3.0
    assert "14 independent parts" in result["laplace"].attrs["note"]
    for region, observed in enumerate(y.T):

        def log_density(a, b, observed=observed):
            top, rate = np.exp(a), np.exp(b)
            rows = stats.norm.logpdf(observed, top[..., None] * np.tanh(rate[..., None] * DOSES), 0.15).sum(axis=-1)
            return rows + stats.halfnorm.logpdf(top, scale=2) + stats.halfnorm.logpdf(rate) + a + b

        grid = Grid(log_density, np.linspace(-2, 2.5, 150), np.linspace(-3, 2, 150))
        evidence += grid.log_evidence
        for name, logs in zip(("top", "rate"), grid.mesh, strict=True):
            assert_moments(draws_of(result, name)[:, region], *grid.moments(np.exp(logs)))
    assert_evidence(result, evidence)
    assert np.abs(np.corrcoef(draws_of(result, "top").T) - np.eye(14)).max() < 0.07


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.integers(1, 5), st.booleans(), st.integers(0, 99))
def test_the_parts_add_up_to_the_whole(count, is_shared, seed):
    bound = BoundModel(ModelGraphs(curves(count, is_shared)[0]))
    division, points = Division(bound, bound.start), np.random.default_rng(seed).normal(size=(3, bound.space.size))
    assert division.count == (1 if is_shared else count)
    parts = [Part(division, number) for number in range(division.count)]
    total = sum(part.density.logp(points[:, part.columns]) for part in parts)
    assert total - 3 == pytest.approx(bound.density.logp(points))
