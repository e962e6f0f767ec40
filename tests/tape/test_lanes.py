"""A tape in lanes gives what it gives in NumPy."""

import numpy as np
import pytensor.tensor as pt
import pytest

from pymc_laplace.density.space import flatten
from pymc_laplace.tape import LaneProgram, Plan, Program, gradient
from tests.tape.derivatives.test_gradient import WITHOUT_A_DERIVATIVE
from tests.tape.graphs import SHAPE, STEPS, example, lowered, random_steps

LEFT_OUT = {"integers", "if else"}
"""Lanes round integers beyond 2⁵³, and PyTensor cannot differentiate branches of different shapes."""


def assert_same_in_lanes(leaves, point, graph, dtype=np.float64, tolerance=1e-9):
    """Wherever NumPy's result is a number. The last leaf is the same for all points."""
    inputs, [node] = lowered(leaves, point, [graph])
    outputs = [node, *gradient(node, inputs)]
    arrays = [np.ascontiguousarray(batch.T).reshape(*batch.shape[:0:-1], -1) for batch in point]
    arrays = [np.moveaxis(array, -1, 0) for array in arrays]
    expected = flatten([*Program(inputs, outputs).safely(*arrays), arrays[0]])[:, : sum(x.size for x in outputs)]
    with np.errstate(all="ignore"):
        found = LaneProgram(Plan(inputs, outputs), dtype)(flatten(arrays[:-1]), flatten(arrays[-1:])[0])
    is_number = np.isfinite(expected).all(axis=1)
    np.testing.assert_allclose(found[is_number], expected[is_number], rtol=tolerance, atol=tolerance)
    return is_number.sum()


@pytest.mark.parametrize("seed", range(60))
def test_random_graph_and_its_gradient(seed):
    names = random_steps(seed, 3, sorted(STEPS.keys() - WITHOUT_A_DERIVATIVE - LEFT_OUT))
    leaves, _, graphs = example(seed, names)
    rng = np.random.default_rng(seed)
    point = [rng.uniform(0.1, 0.9, (35, *SHAPE)), rng.uniform(0.1, 0.9, (1, *SHAPE))]
    assert_same_in_lanes(leaves, point, pt.sin(graphs[-1].astype(float)), tolerance=1e-6)


DATA = np.random.default_rng(0).normal(size=(40, 30))
PRODUCTS = {
    "data on the left": lambda a, b: DATA @ a,
    "data on the right": lambda a, b: a @ DATA.T,
    "both vary": lambda a, b: a @ (a * b),
    "a vector": lambda a, b: a @ a[0],
    "running sums": lambda a, b: a.cumsum(axis=0) * (a * b).cumsum(axis=1),
    "a branch that is not taken": lambda a, b: pt.switch(a > 0, pt.sqrt(a), b),
}


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-9), (np.float32, 1e-2)])
@pytest.mark.parametrize("name", PRODUCTS)
def test_large_products(name, dtype, tolerance):
    rng, leaves = np.random.default_rng(0), [pt.tensor(name, shape=(30, 30)) for name in "ab"]
    point = [rng.normal(size=(70, 30, 30)), rng.normal(size=(1, 30, 30))]
    assert assert_same_in_lanes(leaves, point, pt.sin(PRODUCTS[name](*leaves)), dtype, tolerance) == 70
