"""Merged rows, parts split by zeros and picked elements all keep the density that PyMC defines."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pymc_laplace.density.bound import BoundModel
from pymc_laplace.density.centring import Centring
from pymc_laplace.density.graphs import ModelGraphs
from pymc_laplace.tape import ancestors, constant, gather, placeholder, primitives
from pymc_laplace.tape.kernels import power
from pymc_laplace.tape.program import Program, cost_of
from tests.helpers import density_of, differences, pymc_logp

ROWS = 1_200


def dummies(rng):
    eta = (
        rng.integers(2, size=(ROWS, 2)) @ pm.Normal("b", shape=2) + pm.Normal("a", shape=3)[rng.integers(3, size=ROWS)]
    )
    pm.NegativeBinomial("y", mu=pt.exp(eta), alpha=pm.HalfNormal("alpha"), observed=rng.poisson(1, ROWS))


def ordinal(rng):
    cuts = pm.Normal("cuts", [-2, -1, 0, 1, 2], transform=pm.distributions.transforms.ordered)
    pm.OrderedLogistic("y", pm.Normal("b") * rng.integers(4, size=ROWS), cuts, observed=rng.integers(6, size=ROWS))


def constrained_rate(rng):
    """Only a rare kind of row can make the rate negative."""
    pm.Poisson("y", 1 + pm.Normal("b") * (np.arange(ROWS) == 7) * 9, observed=np.zeros(ROWS))


def pairs(rng):
    pm.Normal("y", pm.Normal("b", shape=2) * rng.integers(2, size=(ROWS, 2)), observed=rng.integers(2, size=(ROWS, 2)))


def cox_grid(rng):
    exposure = np.arange(12) < rng.integers(1, 13, (150, 1))
    deaths = (exposure.cumsum(axis=1) == exposure.sum(axis=1, keepdims=True)) & exposure & (rng.random((150, 1)) < 0.5)
    hazard = pt.outer(pt.exp(rng.normal(size=(150, 2)) @ pm.Normal("b", shape=2)), pm.Gamma("base", 2, 4, shape=12))
    pm.Poisson("y", exposure * hazard, observed=deaths.astype(int))


def censored(rng):
    normal = pm.Normal.dist(pm.Normal("b") * rng.normal(size=ROWS), pm.HalfNormal("sd"))
    pm.Censored("y", normal, -0.5, 1, observed=rng.normal(size=ROWS).clip(-0.5, 1))


@pytest.mark.parametrize("build", [dummies, ordinal, constrained_rate, pairs, cox_grid, censored])
def test_the_density_is_pymcs_at_less_cost(build):
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        build(rng)
    bound, (logp, start) = BoundModel(ModelGraphs(model)), pymc_logp(model)
    points = start + np.array([[0.1], [-0.5], [0.3]]) * rng.uniform(0.5, 1, (3, len(start)))
    np.testing.assert_allclose(bound.density.logp(points), [logp(point) for point in points], rtol=1e-7)
    slope = differences(logp, points[0])
    np.testing.assert_allclose(bound.density.logp_grad(points[:1])[1][0], slope, rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(Centring.of(bound, is_plain=True).forces(points[:1])[0], slope, rtol=1e-5, atol=1e-5)
    bends = differences(lambda point: bound.density.logp_grad(point[None])[1][0], points[0])
    np.testing.assert_allclose(-bound.density.precision(points[0]).dense(), bends, rtol=1e-5, atol=1e-4)
    assert bound.density.cost < 0.7 * cost_of(list(bound.terms.values()))


def test_rows_that_agree_only_at_some_points_stay_apart():
    x = np.arange(ROWS) // 3
    with pm.Model() as model:
        pm.Normal("y", pt.switch(x < 400 * pm.Beta("share", 1, 1), 1, 0), observed=np.zeros(ROWS))
    points, logp = np.array([[-2.0], [0.3], [1.7]]), pymc_logp(model)[0]
    np.testing.assert_allclose(density_of(model).logp(points), [logp(point) for point in points])


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 100), st.integers(1, 300)), min_size=1, max_size=5))
def test_a_gather_of_stretches_is_an_indexed_join(stretches):
    x, y = np.arange(800.0).reshape(2, 400), -np.arange(400.0)[None]
    index = np.concatenate([np.minimum(400 * which + first + np.arange(n), 800) for which, first, n in stretches])
    inputs = [placeholder(x[0]), placeholder(y[0])]
    [found] = Program(inputs, [gather([*inputs, constant(0.5)], index)])(x, y)
    np.testing.assert_array_equal(found, np.hstack([x, y.repeat(2, 0), np.full((2, 1), 0.5)])[:, index])


@pytest.mark.parametrize("exponent", [-3.5, -3, -0.5, 1.5, 4, 2.2])
def test_powers_by_products_are_numpys(exponent):
    base = np.append(np.linspace(-3, 3, 601), np.inf)[None]
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(power(base, np.array([[exponent]])), base**exponent, rtol=1e-13)


def test_a_scan_that_sets_elements_runs_as_one_batch():
    rng = np.random.default_rng(0)
    choices, rewards = pt.as_tensor(rng.integers(-1, 2, 30)), pt.as_tensor(rng.random(30))
    with pm.Model() as model:
        rate = pm.Beta("rate", 1, 1)

        def learn(choice, reward, values, rate):
            return values[choice].set(values[choice] + rate * (reward - values[choice]))

        values = pytensor.scan(learn, [choices, rewards], pt.zeros(2), [rate], return_updates=False)
        pm.Normal("y", values, observed=rng.random((30, 2)))
    density, logp, points = density_of(model), pymc_logp(model)[0], np.array([[-1.0], [0.5]])
    np.testing.assert_allclose(density.logp(points), [logp(point) for point in points])
    np.testing.assert_allclose(density.logp_grad(points)[1], [differences(logp, point) for point in points], rtol=1e-6)
    assert density.cost < density.overhead / 10


@pytest.mark.parametrize(
    "product",
    [
        lambda basis, weights, z: (basis * weights) @ z,
        lambda basis, weights, z: z.T @ (basis * weights).T,
        lambda basis, weights, z: ((basis * weights) @ z).T @ (basis * weights),
    ],
)
def test_the_weights_of_a_basis_leave_it_constant(product):
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        mean = product(rng.normal(size=(5, 4)), pm.HalfNormal("weights", shape=4), pm.Normal("z", shape=(4, 3)))
        pm.Potential("fit", -((mean - 1) ** 2).sum())
    density, (logp, start) = density_of(model), pymc_logp(model)
    point = start + rng.normal(0, 0.3, len(start))
    (value,), (slope,) = density.logp_grad(point[None])
    assert value == pytest.approx(logp(point))
    np.testing.assert_allclose(slope, differences(logp, point), rtol=1e-5, atol=1e-5)
    products = [node for node in ancestors(density.terms) if node.primitive is primitives.MATMUL]
    assert any(arg.is_constant for arg in products[0].args)
