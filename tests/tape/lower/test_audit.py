"""Graphs that a tape could misread give PyMC's log density, and the posterior that follows from it."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.sparse
import pytensor.tensor as pt
import pytest
from pytensor.graph import Op
from scipy import sparse, special, stats

from pymc_laplace import Laplace
from pymc_laplace.tape.lower import graph
from pymc_laplace.tape.lower.sealed import Sealed
from tests.helpers import Grid, assert_evidence, assert_moments, draws_of, eight_schools, fit, logistic_model, midpoints

N = stats.norm.logpdf
TRIANGLE = np.array([[2.0, 0], [1, 3]])
FIRST, SECOND = (pytensor.sparse.as_sparse_variable(sparse.csr_matrix(m)) for m in (TRIANGLE, np.eye(2)))
LONG = np.linspace(0, 1, 2000)


class Dot(Op):
    """A user's Op that shares a built-in's name."""

    def __init__(self):
        self.itypes, self.otypes = [pt.dvector, pt.dvector], [pt.dscalar]

    def perform(self, node, inputs, outputs):
        outputs[0][0] = np.asarray(inputs[0] @ inputs[1] + 7)


class Shifted(pt.extra_ops.CumOp):
    """A subclass that evaluates otherwise."""

    def perform(self, node, inputs, outputs):
        outputs[0][0] = inputs[0].cumsum() + 7


def scan(*arguments):
    return pytensor.scan(*arguments, return_updates=False)


def large(x):
    return (x > 0).astype("int64") + 2**60


# Each takes a vector of two parameters, and comes with its value in NumPy.
TERMS = {
    "two sparse operands": (
        lambda x: (pytensor.sparse.add(FIRST, pt.diag(x)) * pytensor.sparse.add(SECOND, pt.diag(x))).sum(),
        lambda x: (2 + x[0]) * (1 + x[0]) + (3 + x[1]) * (1 + x[1]),
    ),
    "sparse times a parameter": (
        lambda x: pytensor.sparse.dot(FIRST * x[0], x[:, None]).sum(),
        lambda x: x[0] * (TRIANGLE @ x).sum(),
    ),
    "ignore_duplicates": (
        lambda x: pt.inc_subtensor(pt.zeros(2)[[0, 0]], x, ignore_duplicates=True).sum(),
        lambda x: x[1],
    ),
    "ifelse with unequal shapes": (
        lambda x: pytensor.ifelse(x[0] > 0, x[np.arange(2)], pt.tile(x, 2)).sum(),
        lambda x: x.sum() * (1 if x[0] > 0 else 2),
    ),
    "ifelse with an invalid branch": (
        lambda x: pytensor.ifelse(x[0] < 50, x[1], x[pt.as_tensor([5]).sum()]),
        lambda x: x[1],
    ),
    "complex numbers": (lambda x: pt.real(pt.exp(1j * x[0]) ** 2), lambda x: np.cos(2 * x[0])),
    "booleans": (lambda x: 1.0 * ((x[0] > -9) + (x[1] > -9)), lambda x: 1),
    "large integers": (lambda x: 1.0 * (large(x) % 2).sum(), lambda x: (x > 0).sum()),
    "crossed bounds": (lambda x: pt.clip(x[0], 0.2, -0.2), lambda x: 0.2 if x[0] < 0.2 else -0.2),
    "overflow": (lambda x: 1.0 * pt.isinf(pt.exp(800 + x[0])), lambda x: 1),
    "masked softmax": (lambda x: 1.0 * (pt.special.softmax(x + np.array([0, -np.inf]), 0) > 0).sum(), lambda x: 1),
    "maximum that is compared": (lambda x: 1.0 * pt.eq(x / 3, (x / 3).max()).sum(), lambda x: 1),
    "Bessel function": (
        lambda x: pt.log(pt.iv(1, 900 + x[0])),
        lambda x: np.log(special.ive(1, 900 + x[0])) + 900 + x[0],
    ),
    "long product": (lambda x: pt.log(pt.exp(x[0] - LONG).prod()), lambda x: (x[0] - LONG).sum()),
    "difference of exponentials": (
        lambda x: pt.log(pt.exp(x[0] + 900) - pt.exp(x[1] + 890)),
        lambda x: x[0] + 900 + np.log1p(-np.exp(x[1] - x[0] - 10)),
    ),
    "far tail of erf": (lambda x: pt.log(1 - pt.erf(x[0] + 7)), lambda x: np.log(special.erfc(x[0] + 7))),
    "tiny determinant": (
        lambda x: pt.linalg.slogdet(pt.exp(x[0] - 9) * pt.eye(200))[1],
        lambda x: 200 * (x[0] - 9),
    ),
    "solve from one triangle": (
        lambda x: pt.linalg.solve(TRIANGLE, x, assume_a="pos", lower=True)[1],
        lambda x: np.linalg.solve([[2, 1], [1, 3]], x)[1],
    ),
    "next element in a scan": (
        lambda x: scan(lambda t, v: v[t + 1], pt.arange(3), None, pt.tile(x, 2)).sum(),
        lambda x: x[0] + 2 * x[1],
    ),
    "integer power in a scan": (lambda x: x[0] * scan(lambda t: 2**t, pt.arange(8)).sum(), lambda x: 255 * x[0]),
    "Op with a built-in's name": (lambda x: Dot()(x, x), lambda x: x @ x + 7),
    "subclass of a built-in": (lambda x: Shifted(axis=0)(x)[1], lambda x: x.sum() + 7),
}


@pytest.mark.parametrize("name", TERMS)
def test_log_density(name):
    term, truth = TERMS[name]
    with pm.Model():
        pm.Potential("term", term(pm.Flat("x", shape=2)))
        laplace = Laplace()
    for point in np.array([[0.3, -0.7], [-0.4, 0.1]]):
        assert laplace.logp(point) == pytest.approx(truth(point), rel=1e-7)


def test_term_that_overflows_on_the_tape_is_fitted_through_pytensor():
    with pm.Model():
        x = pm.Normal("x")
        pm.Potential("term", pt.log(pt.iv(1, 900 + x)) - 900)
        result = fit(draws=250)
    grid = Grid(lambda x: N(x) + np.log(special.ive(1, 900 + x)) + x, midpoints(-7, 9))
    assert result["laplace"]["mode"].item() == pytest.approx(grid.moments(grid.mesh[0])[0], abs=1e-3)
    assert_evidence(result, grid.log_evidence)


def test_faulty_rule_outside_the_core_changes_neither_posterior_nor_deterministic(monkeypatch):
    monkeypatch.setitem(graph._MATRIX_RULES, graph.MatrixInverse, lambda apply, x: x)
    with pm.Model():
        x = pm.Normal("x", 0, 0.5)
        mean = pm.Deterministic("mean", pt.log(pt.linalg.inv(pt.exp(x) * pt.eye(2))[0, 0]))
        pm.Normal("y", mean, 0.5, observed=2.0)
        result = fit()
    assert_moments(draws_of(result, "x"), -1, 0.125**0.5)
    np.testing.assert_allclose(draws_of(result, "mean"), -draws_of(result, "x"), atol=1e-12)


def test_outcome_censored_at_its_own_maximum():
    values = np.minimum(np.random.default_rng(0).normal(1, 1, 200), 0.7)
    with pm.Model():
        y = pm.Data("values", values)
        pm.Censored("y", pm.Normal.dist(pm.Normal("mu", 0, 5)), lower=None, upper=y.max(), observed=y)
        result = fit()
    seen, count = values[values < 0.7, None], (values == 0.7).sum()
    grid = Grid(lambda mu: N(mu, 0, 5) + N(seen, mu).sum(axis=0) + count * stats.norm.logsf(0.7, mu), midpoints(0, 2))
    assert_moments(draws_of(result, "mu"), *grid.moments(grid.mesh[0]))
    assert_evidence(result, grid.log_evidence)


@pytest.mark.parametrize("build", [lambda: logistic_model()[0], lambda: eight_schools(centred=False)])
def test_ordinary_model_never_waits_for_pytensor(monkeypatch, build):
    sealed, create = [], Sealed.__init__
    monkeypatch.setattr(Sealed, "__init__", lambda self, *sides: sealed.append(sides) or create(self, *sides))
    fit(build())
    assert not sealed
