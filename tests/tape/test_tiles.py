"""A program in tiles against the same program on whole arrays."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

from benchmarks import workloads
from pymc_laplace.ladder import survey
from pymc_laplace.tape import program, tiles
from tests.helpers import density_of, fit

ROWS = 203


def coupled(rows, columns):
    """Sums over the rows and other steps that need them all, between steps that do not."""
    rng, design, signal = workloads.simulate_predictors(rows, columns)
    with pm.Model() as model:
        mean = pt.tanh(workloads.linear_predictor(design)) + pm.Normal("u", shape=5)[rng.integers(5, size=rows)]
        mean = (mean - mean.mean()) / mean.max() + pt.roll(mean, 1) + mean.cumsum() / rows
        pm.Normal("y", pt.switch(np.arange(rows) < 50, 1.0, mean), observed=signal)
    return model


@pytest.mark.parametrize("build", [workloads.logistic, *workloads.REGRESSIONS.values(), coupled])
@pytest.mark.parametrize("batch", [1, 5])
def test_tiles_change_only_the_rounding(build, batch, monkeypatch):
    def values(density):
        points = np.random.default_rng(0).normal(0, 0.2, (batch, density.size))
        return [density.logp(points), *density.logp_grad(points), density.precision(points[0]).dense()]

    expected = values(density_of(build(ROWS, 3)))
    for name, value in (("FEWEST_ROWS", ROWS), ("_ELEMENTS", 64), ("_SHORTEST", 8)):
        monkeypatch.setattr(tiles, name, value)
    monkeypatch.setattr(program, "_MOST_UNTILED", np.inf)
    density = density_of(build(ROWS, 3))
    for ours, theirs in zip(values(density), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-10, atol=1e-10)
    assert len(density._logp.program._tiling.whole) < len(density._logp.program._nodes)


def test_the_fit_from_a_sample_of_the_rows_ends_at_the_same_mode(monkeypatch):
    model = workloads.student_t(12_000, 3)
    expected = fit(model)["laplace"]
    monkeypatch.setattr(survey, "_DEAR_HESSIAN", 0)
    found = fit(model)["laplace"]
    for name in ("mode", "covariance"):
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-4, atol=1e-9)
