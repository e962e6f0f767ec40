"""Nothing may depend on the units of the data."""

import numpy as np
import pymc as pm
import pytest

from pymc_laplace import fit_laplace

RNG = np.random.default_rng(0)
X = RNG.normal(size=(150, 3))
Y = 3 + X @ [1, -2, 0.5] + RNG.standard_t(3, 150)


def median_regression(unit):
    pm.Laplace("y", pm.Normal("a", 0, 10 * unit) + X @ pm.Normal("b", 0, 10 * unit, shape=3), unit, observed=Y * unit)


def flat_median_regression(unit):
    pm.Laplace("y", pm.Flat("a") + X @ pm.Flat("b", shape=3), pm.HalfFlat("s"), observed=Y * unit)


def robust_regression(unit):
    pm.StudentT("y", 3, mu=pm.Flat("a") + X @ pm.Flat("b", shape=3), sigma=pm.HalfFlat("s"), observed=Y * unit)


def varying_intercepts(unit):
    effect = pm.Normal("effect", pm.Normal("a", 0, 10 * unit), pm.HalfNormal("tau", unit), shape=10)
    mean = effect[np.arange(150) % 10] + X @ pm.Normal("b", 0, 10 * unit, shape=3)
    pm.Normal("y", mean, pm.HalfFlat("s"), observed=Y * unit)


def slopes(build, unit):
    with pm.Model():
        build(unit)
        draws = fit_laplace(random_seed=1, fallback="raise")["posterior"]["b"].to_numpy() / unit
    return draws.mean(axis=(0, 1)), draws.std(axis=(0, 1))


@pytest.mark.parametrize("unit", [1e-6, 1e3, 1e7])
@pytest.mark.parametrize("build", [median_regression, flat_median_regression, robust_regression, varying_intercepts])
def test_posterior_scales_with_the_data(build, unit):
    (mean, sd), (scaled_mean, scaled_sd) = slopes(build, 1), slopes(build, unit)
    np.testing.assert_array_less(np.abs(scaled_mean - mean), 0.12 * sd)
    np.testing.assert_allclose(scaled_sd, sd, rtol=0.1)
