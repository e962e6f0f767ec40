"""Derivatives of seeded random graphs, against differences of the tape's values."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import stats

from pymc_laplace import Laplace
from pymc_laplace.tape import Program, gradient, total
from tests.helpers import differences
from tests.tape.graphs import SHAPE, STEPS, example, lowered, random_steps

WITHOUT_A_DERIVATIVE = {"complex", "sparse times a parameter", "annotation", "indefinite matrix"}
SPREAD_A_NAN = {"solve", "matrix function"}


@pytest.mark.parametrize("seed", range(100))
def test_gradient_of_a_random_graph(seed):
    """Elements that are not moderate numbers are masked out, so their derivatives must not leak."""
    names = random_steps(seed, 2, sorted(STEPS.keys() - WITHOUT_A_DERIVATIVE))
    leaves, _, graphs = example(seed, sorted(names, key=lambda name: name not in SPREAD_A_NAN))
    point = np.random.default_rng(seed).uniform(0.1, 0.9, (2, 1, *SHAPE))
    result = graphs[-1].astype(float).ravel()
    inputs, [node] = lowered(leaves, point, [pt.switch(abs(result) < 100, pt.sin(result + pt.arange(result.size)), 0)])
    value = Program(inputs, [total(node)])
    expected = differences(lambda flat: value(*flat.reshape(point.shape))[0].item(), point.ravel(), 1e-7)
    found = Program(inputs, gradient(node, inputs)).safely(*point)
    np.testing.assert_allclose(np.ravel(found), expected, rtol=1e-4, atol=1e-5)


def test_infinite_bound_in_a_branch_that_is_not_taken():
    with pm.Model():
        pm.TruncatedNormal("x", 0, 1, lower=0, upper=np.array([np.inf, 5]))
        laplace, point = Laplace(), np.array([0.1, 0.2])
    assert laplace.logp(point) > -np.inf
    assert laplace.grad(point)[0] == pytest.approx(1 - np.exp(0.2))
    np.testing.assert_allclose(laplace.hessian(point), differences(laplace.grad, point), rtol=1e-6, atol=1e-9)


def test_nan_that_a_scan_skips():
    def step(u, total, slope):
        return pt.switch(pt.isnan(u), total, total + slope * u)

    with pm.Model():
        data, slope = pt.as_tensor(np.array([1, np.nan, 0.5])), pm.Normal("slope")
        pm.Normal("y", pytensor.scan(step, data, pt.zeros(()), slope, return_updates=False)[-1], observed=2.0)
        laplace = Laplace()
    assert laplace.logp([1.0]) == pytest.approx(stats.norm.logpdf([1, 0.5]).sum())
    assert laplace.grad([1.0]) == pytest.approx(-1 + 1.5 * 0.5)
    assert laplace.hessian([1.0]) == pytest.approx(-1 - 1.5**2)
