"""The tape's rules, with no audit behind them, against PyTensor's unrewritten graph on seeded random graphs."""

import numpy as np
import pytest
from pytensor.graph.traversal import ancestors

from pymc_laplace.tape.lower.core import CORE_OPS
from pymc_laplace.tape.lower.elementwise import SCALAR_OPS
from pymc_laplace.tape.lower.sealed import core_op
from tests.tape.graphs import STEPS, by_pytensor, by_tape, example, lowered, random_steps

SEEDS = range(25)
NEED_FINITE_INPUTS = {"solve", "convolution"}
"""As products with an inverse or with padding, these spread a NaN further than PyTensor does. The audit sees that."""
LEFT_TO_PYTENSOR = {"complex", "if else", "index at run time", "sparse times a parameter"}
"""A graph that holds one of these may go to PyTensor whole, whose rewrites change what a NaN gives."""


def assert_equal_to_pytensor(seed, names):
    leaves, batches, graphs = example(seed, names)
    if NEED_FINITE_INPUTS.intersection(names):
        batches = [np.nan_to_num(batch, posinf=2, neginf=-2) for batch in batches]
    found = by_tape(*lowered(leaves, batches, graphs), batches)
    for name, ours, theirs in zip(names, found, by_pytensor(leaves, graphs, batches), strict=True):
        assert ours.shape == theirs.shape
        np.testing.assert_allclose(ours, theirs, 1e-6, 1e-9, err_msg=f"{name}, in {names} with seed {seed}")


@pytest.mark.filterwarnings("ignore::scipy.linalg.LinAlgWarning")
@pytest.mark.parametrize("name", STEPS)
def test_one_step(name):
    for seed in SEEDS:
        assert_equal_to_pytensor(seed, [name])


@pytest.mark.parametrize("seed", range(150))
def test_steps_in_a_row(seed):
    assert_equal_to_pytensor(seed, random_steps(seed, 4, sorted(STEPS.keys() - NEED_FINITE_INPUTS - LEFT_TO_PYTENSOR)))


def test_the_random_graphs_reach_every_op_of_the_core():
    """Each scalar Op has a test of its own, in `test_primitives.py`."""
    graphs = [example(seed, [name])[2][0] for name in STEPS for seed in SEEDS]
    reached = {type(core_op(x.owner)) for x in ancestors(graphs) if x.owner}
    assert CORE_OPS - SCALAR_OPS - reached == set(), CORE_OPS - SCALAR_OPS - reached
