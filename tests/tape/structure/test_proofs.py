"""What is proved of seeded random graphs must be true of their values."""

import numpy as np
import pytensor.tensor as pt
import pytest
from pymc.distributions.dist_math import check_parameters

from pymc_laplace.tape import (
    NotRowwiseError,
    Program,
    Rows,
    RowSlicer,
    ancestors,
    degrees,
    gather,
    is_concave,
    summands,
)
from pymc_laplace.tape.ranges import interval
from pymc_laplace.tape.structure.convexity import Curvature, curvatures
from tests.tape.graphs import ELEMENTWISE, SHAPE, example, lowered, random_steps

NAMES = [*ELEMENTWISE, "reduction", "cumulative", "softmax", "index", "update", "join", "rearrange", "product"]
SEEDS = range(120)


def on_lines(seed, count=2, steps=4):
    """A random tape's inputs, its nodes that hold floats, and their values at even steps along random lines."""
    leaves, _, graphs = example(seed, random_steps(seed, count, NAMES))
    origin, direction = np.random.default_rng(seed).normal(0, 0.7, (2, 2, 40, *SHAPE))
    inputs, outputs = lowered(leaves, origin, graphs)
    nodes = [node for node in ancestors(outputs) if node.dtype == float and node.args]
    values = [Program(inputs, nodes)(*(origin + step * direction)) for step in np.linspace(-1, 1, steps)]
    return inputs, outputs, {node: np.array(own) for node, *own in zip(nodes, *values, strict=True)}


@pytest.mark.parametrize("seed", SEEDS)
def test_intervals_degrees_and_curvatures(seed):
    inputs, outputs, values = on_lines(seed)
    degree, curvature = degrees(ancestors(outputs), inputs), curvatures(outputs, inputs)
    for node, line in values.items():
        low, high, may_be_nan = interval(node)
        assert not ((line < low - 1e-12) | (line > high + 1e-12)).any()
        assert may_be_nan or not np.isnan(line).any()
        with np.errstate(invalid="ignore"):
            tolerance = 1e-9 * (1 + np.abs(line).max(axis=0))
            assert degree[node] > 2 or not (np.abs(np.diff(line, degree[node] + 1, axis=0)) > tolerance).any()
            bend = np.diff(line, 2, axis=0)
        assert Curvature.CONCAVE not in curvature[node] or not (bend > tolerance).any()
        assert Curvature.CONVEX not in curvature[node] or not (bend < -tolerance).any()
        has_gap = np.isfinite(line[0]) & np.isfinite(line[-1]) & ~np.isfinite(line).all(axis=0)
        assert not (curvature[node] and has_gap.any())


def test_the_random_graphs_give_the_proofs_work():
    found = [curvatures(outputs, inputs).get(outputs[-1]) for inputs, outputs, _ in map(on_lines, SEEDS)]
    assert set(found) >= {Curvature.AFFINE, Curvature.CONVEX, Curvature.CONCAVE, Curvature.UNKNOWN}


def by_rows(part, known, inputs, points):
    try:
        rows = Rows.of(part, known) if known.get(part, 0) > 2 else None
    except NotRowwiseError:
        rows = None
    if rows is None:
        return Program(inputs, [part])(*points)[0]
    predictors = Program(inputs, [gather([p.source], np.maximum(p.index, 0)) for p in rows.predictors])(*points)
    return Program([p.stand_in for p in rows.predictors], [rows.output])(*predictors)[0]


@pytest.mark.parametrize("seed", SEEDS)
def test_rows_add_up_to_the_term_and_subsets_are_its_rows(seed):
    leaves, _, graphs = example(seed, random_steps(seed, 3, NAMES))
    points = np.random.default_rng(seed).uniform(0.1, 0.9, (2, 1, *SHAPE))
    inputs, [term] = lowered(leaves, points, [pt.atleast_1d(graphs[-1].astype(float))])
    known, [whole] = degrees(ancestors([term]), inputs), Program(inputs, [term])(*points)
    with np.errstate(invalid="ignore"):
        found, expected = sum(by_rows(part, known, inputs, points).sum() for part in summands(term, known)), whole.sum()
    assert found == pytest.approx(expected) if np.isfinite(expected) else not np.isfinite(found)
    subset = RowSlicer(np.arange(term.shape[-1])[::-2])
    np.testing.assert_allclose(Program(inputs, [subset(term)])(*points)[0], subset.pick(whole), atol=1e-12)


SUPPORTS = {
    "interval": (lambda x: [abs(x) < 4], True),
    "half line": (lambda x: [x > 4], True),
    "gap": (lambda x: [abs(x) > 4], False),
    "two half lines": (lambda x: [(x < -4) | (x > 4)], False),
    "stripes": (lambda x: [pt.sin(x) > 0], False),
    "gap where the condition is undefined": (lambda x: [pt.sqrt(x**2 - 16) >= 0], False),
    "far gap beside an identity": (lambda x: [pt.isclose(pt.sin(x) ** 2 + pt.cos(x) ** 2, 1), abs(x - 50) > 1], False),
    "far gap in a loose equation": (lambda x: [pt.isclose(1e-7 * x**2 * (x - 50), 0, atol=1e-3 / 2)], False),
}


@pytest.mark.parametrize("name", SUPPORTS)
def test_only_a_convex_support_is_proved_log_concave(name):
    (conditions, expected), x = SUPPORTS[name], pt.dscalar()
    inputs, [term] = lowered([x], [np.zeros(1)], [check_parameters(-(x**2), *conditions(x))])
    assert is_concave(term, inputs) is expected


@pytest.mark.parametrize("name", [name for name in SUPPORTS if name != "far gap beside an identity"])
def test_a_quadratic_with_walls_is_no_polynomial(name):
    x = pt.dscalar()
    inputs, [term] = lowered([x], [np.zeros(1)], [check_parameters(-(x**2), *SUPPORTS[name][0](x))])
    assert degrees(ancestors([term]), inputs)[term] > 2
