"""Plain posteriors written with operations whose fine print matters. Truth from a density restated with NumPy.

Each design is a pair of functions of two parameters: one builds the graph, and one says what it means.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import pymc as pm
import pytensor
import pytensor.sparse as ps
import pytensor.tensor as pt
from numpy.random import Generator
from pytensor import ifelse
from pytensor.graph import Apply, Op
from pytensor.tensor import TensorVariable
from scipy import sparse, stats
from scipy.special import i0e

from benchmarks.calibration.case import Problem, design
from benchmarks.calibration.families.priors import declare_all
from benchmarks.calibration.references.quadrature import sobol_samples
from benchmarks.calibration.references.sample import converged

type Graph = Callable[[TensorVariable, TensorVariable], TensorVariable]
type Meaning = Callable[[np.ndarray, np.ndarray], np.ndarray]  # the parameters end in an axis of length 1

ROWS = 24
PRIORS = {"a": stats.norm(0, 1), "b": stats.lognorm(0.5, 0, 1)}
KNOWN = np.array([[0.6], [1.2]])  # a and b, to make the data


class Exp(Op):
    """A user's Op that only shares its name with PyTensor's: it is the hyperbolic sine."""

    __props__ = ()

    def make_node(self, x: TensorVariable) -> Apply:
        return Apply(self, [x], [x.type()])

    def perform(self, node: Apply, inputs: list, outputs: list) -> None:
        outputs[0][0] = np.asarray(np.sinh(inputs[0]))

    def pullback(self, inputs: list, outputs: list, cotangents: list) -> list[TensorVariable]:
        return [cotangents[0] * pt.cosh(inputs[0])]


class FragileExp(Exp):
    """Fails numerically, but only where the posterior has no mass."""

    def perform(self, node: Apply, inputs: list, outputs: list) -> None:
        if np.any(np.abs(inputs[0]) > 30):
            raise FloatingPointError("out of range")
        super().perform(node, inputs, outputs)


def sparse_operands(seed: int) -> Problem:
    """Two matrices that differ only in their values, or one that is scaled by a parameter."""
    rng = np.random.default_rng(seed)
    left, right = rng.normal(size=(2, ROWS, 2)) * (rng.random((ROWS, 2)) < 0.6)

    def graph(scaled: bool, a: TensorVariable, b: TensorVariable) -> TensorVariable:
        first, second = (ps.as_sparse_variable(sparse.csr_matrix(each)) for each in (left, right))
        column = pt.stack([a, b])[:, None]
        if scaled:
            return (ps.structured_dot(first, column) + b * ps.structured_dot(second * a, pt.ones((2, 1))))[:, 0]
        return (ps.structured_dot(first, column) + 2 * ps.structured_dot(second, column))[:, 0]

    twins = partial(graph, False), lambda a, b: np.concatenate([a, b], axis=-1) @ (left + 2 * right).T
    scaled = partial(graph, True), lambda a, b: a * left[:, 0] + b * left[:, 1] + a * b * right.sum(axis=1)
    return _regression(rng, *design(seed, twins, scaled))


def indexed_updates(seed: int) -> Problem:
    """Increments at repeated indices, which add up or count once, and a Scan that reads one step ahead."""
    rng = np.random.default_rng(seed)
    index, x = rng.integers(ROWS, size=2 * ROWS), rng.normal(size=ROWS + 1)
    hits = np.bincount(index, minlength=ROWS)

    def increment(once: bool, a: TensorVariable, b: TensorVariable) -> TensorVariable:
        return pt.inc_subtensor((a * x[1:])[index], pt.full(index.shape, b), ignore_duplicates=once)

    def look_ahead(a: TensorVariable, b: TensorVariable) -> TensorVariable:
        inputs = {"sequences": pt.arange(ROWS), "outputs_info": a, "non_sequences": b * x}
        return pytensor.scan(lambda t, level, v: level / 2 + v[t + 1], **inputs, return_updates=False)

    decay = np.tril(0.5 ** np.subtract.outer(np.arange(ROWS), np.arange(ROWS)))
    summed = partial(increment, False), lambda a, b: a * x[1:] + b * hits
    once = partial(increment, True), lambda a, b: a * x[1:] + b * (hits > 0)
    ahead = look_ahead, lambda a, b: a * decay[:, 0] / 2 + b * (decay @ x[1:])
    return _regression(rng, *design(seed, once, summed, ahead))


def branches(seed: int) -> Problem:
    """An `ifelse` with unequal shapes or with NaN in the branch not taken, and `clip` with crossed bounds."""
    rng = np.random.default_rng(seed)
    x, lower, upper = rng.normal(size=(3, ROWS))
    unequal = (
        lambda a, b: b * x + ifelse(a > 0.5, a * pt.ones(2), (a - 0.25) * pt.ones(4)).sum(),
        lambda a, b: b * x + np.where(a > 0.5, 2 * a, 4 * a - 1),
    )
    invalid = (
        lambda a, b: a * x + ifelse(b > 1, pt.log(2 * b - 1), 2 * b - 2),
        lambda a, b: a * x + np.where(b > 1, np.log(np.maximum(2 * b - 1, 1)), 2 * b - 2),
    )
    far = np.where(x > 0, x + 50, x - 50)  # beyond both bounds, so that the density has no jump
    crossed = (
        lambda a, b: pt.clip(far, a + lower, b + upper),
        lambda a, b: np.where(far < a + lower, a + lower, np.minimum(far, b + upper)),
    )
    return _regression(rng, *design(seed, unequal, invalid, crossed))


def other_dtypes(seed: int) -> Problem:
    """Booleans that add as `or`, integers that a double cannot hold, and complex data."""
    rng = np.random.default_rng(seed)
    x, (first, second), small = rng.normal(size=ROWS), rng.random((2, ROWS)) < 0.6, rng.integers(4, size=ROWS)
    boolean = (
        lambda a, b: a * x + b * (pm.Data("first", first).astype(bool) + pm.Data("second", second).astype(bool)),
        lambda a, b: a * x + b * (first | second),
    )
    large = (
        lambda a, b: a * x + b * ((pm.Data("small", small).astype("int64") + 2**60) % 4),
        lambda a, b: a * x + b * small,
    )
    rotated = (
        lambda a, b: a + b * pt.imag(pt.exp(1j * pm.Data("angle", x)) * (1 + 1j)),
        lambda a, b: a + b * (np.sin(x) + np.cos(x)),
    )
    return _regression(rng, *design(seed, boolean, large, rotated))


def own_op(seed: int) -> Problem:
    rng = np.random.default_rng(seed)
    x, op = rng.uniform(-1.5, 1.5, ROWS), design(seed, Exp(), FragileExp())
    return _regression(rng, lambda a, b: b + op(a * x), lambda a, b: b + np.sinh(a * x))


def needs_stabilising(seed: int) -> Problem:
    """Logarithms of what overflows or underflows unless PyTensor rewrites it."""
    rng = np.random.default_rng(seed)
    x = rng.normal(0.6, 0.035, ROWS)
    bessel = (
        lambda a, b: (900 + 90 * a) * pt.cos(x - b) - pt.log(pt.iv(0, 900 + 90 * a)),
        lambda a, b: (900 + 90 * a) * np.cos(x - b) - np.log(i0e(900 + 90 * a)) - np.abs(900 + 90 * a),
    )
    y = rng.normal(0.6, 1.2, (1, ROWS))
    total = (
        lambda a, b: pt.log(pt.exp(-800 - ((y.T - a - np.arange(2)) / b) ** 2 / 2).sum(axis=1)) + 800 - pt.log(b),
        lambda a, b: np.logaddexp(-(((y - a) / b) ** 2) / 2, -(((y - a - 1) / b) ** 2) / 2) - np.log(b),
    )
    t = rng.exponential(size=ROWS)
    difference = (
        lambda a, b: pt.log(pt.exp(-800 - b * t) - pt.exp(-800 - b * t - pt.exp(a) / 2)) + 800,
        lambda a, b: -b * t + np.log(-np.expm1(-np.exp(a) / 2)),
    )
    graph, meaning = design(seed, bessel, total, difference)
    return _problem(lambda a, b: pm.Potential("y", graph(a, b)), meaning)


def _regression(rng: Generator, graph: Graph, meaning: Meaning) -> Problem:
    """Both functions give the mean of outcomes with unit noise."""
    y = rng.normal(meaning(*KNOWN))
    return _problem(
        lambda a, b: pm.Normal("y", graph(a, b), 1, observed=y), lambda a, b: stats.norm.logpdf(y, meaning(a, b))
    )


def _problem(observe: Graph, log_likelihood: Meaning) -> Problem:
    with pm.Model() as model:
        a, b = declare_all(PRIORS).values()
        observe(a, b)
        pm.Deterministic("product", a * b)
    return converged(model, partial(sobol_samples, PRIORS, log_likelihood))


DESIGNS = {sparse_operands: 2, indexed_updates: 3, branches: 3, other_dtypes: 3, own_op: 2, needs_stabilising: 3}
