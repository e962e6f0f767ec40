"""Every factor, on every pattern, against dense NumPy."""

import numpy as np
import pytest
from scipy import sparse

from pymc_laplace.linalg.crossed import CrossedAnalysis, CrossedFactor
from pymc_laplace.linalg.dense import DensePrecision
from pymc_laplace.linalg.filling import hubs
from pymc_laplace.linalg.layout import DenseLayout, SparseLayout
from pymc_laplace.linalg.ldl import LdlAnalysis
from pymc_laplace.linalg.schur import SchurAnalysis, independent_set
from pymc_laplace.linalg.sparse import Pattern, SparsePrecision

SIZE = 36
INDEX = np.arange(SIZE)
MASKS = {
    "diagonal": np.eye(SIZE, dtype=bool),
    "band": abs(INDEX[:, None] - INDEX) <= 2,
    "arrow": (INDEX[:, None] < 2) | (INDEX < 2),
    "lattice": np.isin(abs(INDEX[:, None] - INDEX), [1, 6]),
    "random": np.random.default_rng(0).random((SIZE, SIZE)) < 0.08,
    "full": np.ones((SIZE, SIZE), bool),
}


def positive_definite(mask):
    rng = np.random.default_rng(1)
    half = np.triu(rng.normal(size=mask.shape) * mask, 1)
    return half + half.T + np.diag(abs(half + half.T).sum(axis=0) + rng.uniform(0.5, 2, len(mask)))


def as_precision(matrix, solver, rank):
    """The precision, and the dense matrix that it stands for. The low-rank term is indefinite."""
    basis, core = np.random.default_rng(2).normal(size=(rank, SIZE)), np.diag([3, -0.005][:rank])
    whole = matrix + basis.T @ core @ basis
    if solver == "dense":
        return DensePrecision(whole), whole
    cols, rows = np.nonzero(np.tril(matrix))
    pattern = Pattern(SIZE, rows, cols)
    if solver == "qdldl":
        pattern.analysis = LdlAnalysis(SIZE, rows, cols)
    else:
        assert isinstance(pattern.analysis, SchurAnalysis)
    return SparsePrecision(pattern, matrix[rows, cols], basis, core), whole


@pytest.mark.parametrize("rank", [0, 2])
@pytest.mark.parametrize("solver", ["dense", "schur", "qdldl"])
@pytest.mark.parametrize("pattern", MASKS)
def test_factor(pattern, solver, rank):
    sparse_part = positive_definite(MASKS[pattern])
    precision, matrix = as_precision(sparse_part, solver, rank)
    factor, inverse, identity = precision.factor(), np.linalg.inv(matrix), np.eye(SIZE)
    damped = precision.factor(INDEX + 1.0)  # must leave the first factor intact
    root, places, vector = factor.root(identity).T, np.nonzero(sparse_part), np.cos(INDEX)
    entries, basis, core = precision.parts()
    pairs = [
        (root @ root.T, inverse),
        (factor.whiten(identity), root),
        (factor.unroot(root.T), identity),
        (factor.solve(vector), inverse @ vector),
        (factor.entries(*places), inverse[places]),
        (factor.variances, inverse.diagonal()),
        (factor.log_det, np.linalg.slogdet(matrix)[1]),
        (damped.solve(identity), np.linalg.inv(matrix + np.diag(INDEX + 1))),
        (precision.dense(), matrix),
        (precision.diagonal(), matrix.diagonal()),
        (precision.times(vector), matrix @ vector),
        (entries.toarray() + basis.T @ core @ basis, matrix),
        (identity, np.eye(SIZE)),
    ]
    for found, expected in pairs:
        np.testing.assert_allclose(found, expected, atol=1e-10)


@pytest.mark.parametrize("solver", ["dense", "schur", "qdldl"])
@pytest.mark.parametrize("pattern", MASKS)
def test_indefinite_matrix_has_no_factor(pattern, solver):
    matrix = positive_definite(MASKS[pattern])
    matrix -= (np.linalg.eigvalsh(matrix)[0] + 0.01) * np.eye(SIZE)
    precision = as_precision(matrix, solver, 0)[0]
    assert precision.factor() is None
    assert precision.factor(np.full(SIZE, 0.02)) is not None


@pytest.mark.parametrize("solver", ["dense", "schur", "qdldl"])
def test_singular_matrix_has_no_factor(solver):
    steps = np.diff(np.eye(SIZE), axis=0)
    assert as_precision(steps.T @ steps, solver, 0)[0].factor() is None


@pytest.mark.parametrize("pattern", MASKS)
def test_independent_set_is_uncoupled(pattern):
    matrix = positive_definite(MASKS[pattern])
    chosen = independent_set(SIZE, *np.nonzero(np.triu(matrix)))
    assert np.count_nonzero(matrix[np.ix_(chosen, chosen)]) == chosen.sum() > 0


@pytest.mark.parametrize("layout", [DenseLayout, SparseLayout])
def test_layout_of_a_singular_field_with_a_penalty_on_its_sum(layout):
    steps = np.diff(np.eye(SIZE), axis=0)
    half = np.zeros((SIZE + 1, SIZE + 1))
    half[:SIZE, :SIZE], half[SIZE, SIZE], half[3, SIZE] = steps.T @ steps / 2, 5, 0.1
    places, sums = np.nonzero(half), np.ones((1, SIZE))
    extend = np.vstack([np.eye(SIZE), sums])
    matrix, arranged = extend.T @ (half + half.T) @ extend, layout(SIZE, 1, *places)
    precision = arranged.assemble(half[places], sums)
    np.testing.assert_allclose(precision.dense(), matrix, atol=1e-10)
    covariance = extend @ np.linalg.inv(matrix) @ extend.T
    np.testing.assert_allclose(arranged.covariances(precision.factor(), sums), covariance[places], atol=1e-8)


@pytest.mark.parametrize("linked", [0, 1, 9])
def test_layout_of_a_wide_design_under_priors_that_may_curve_upwards(linked):
    """Some coordinates also share rows with the sums, as an intercept does."""
    rng, own = np.random.default_rng(0), np.where(INDEX < 2, [0, -0.01] * (SIZE // 2), 1.0)
    sums, half = rng.normal(size=(5, SIZE)), np.diag([*own, *rng.uniform(1, 2, 5)]) / 2
    half[2 : 2 + linked, SIZE:] = rng.normal(0, 0.01, (linked, 5))
    places, extend = np.nonzero(half), np.vstack([np.eye(SIZE), sums])
    matrix, arranged = extend.T @ (half + half.T) @ extend, SparseLayout(SIZE, 5, *places)
    factor = arranged.assemble(half[places], sums).factor()
    assert factor.log_det == pytest.approx(np.linalg.slogdet(matrix)[1])
    covariance = extend @ np.linalg.inv(matrix) @ extend.T
    np.testing.assert_allclose(arranged.covariances(factor, sums), covariance[places], atol=1e-8)


def crossed_precision(levels, factors, variance, copies=1):
    """An intercept, a slope and effects that meet at random, in `copies` identical and unconnected designs."""
    rng, rows = np.random.default_rng(0), 10 * levels
    own = sparse.hstack([sparse.eye_array(levels).tocsr()[rng.integers(levels, size=rows)] for _ in range(factors)])
    fixed = np.tile(np.column_stack([np.ones(rows), rng.normal(size=rows)]), (copies, 1))
    design = sparse.hstack([fixed, sparse.block_diag([own] * copies)])
    matrix = (design.T @ design).toarray() + np.eye(design.shape[1]) / variance
    cols, rows = np.nonzero(np.tril(matrix))
    pattern = Pattern(len(matrix), rows, cols)
    pattern.analysis = CrossedAnalysis(pattern.analysis, hubs(len(matrix), rows, cols))
    return SparsePrecision(pattern, matrix[rows, cols], np.zeros((0, len(matrix))), np.zeros((0, 0))), matrix


@pytest.mark.parametrize(("factors", "variance", "copies"), [(2, 0.5, 1), (2, 100, 1), (3, 1, 1), (2, 100, 2)])
def test_a_crossed_factor_is_within_its_stated_errors(factors, variance, copies):
    precision, matrix = crossed_precision(400 // copies, factors, variance, copies)
    factor, inverse, noise = precision.factor(), np.linalg.inv(matrix), np.cos(np.arange(len(matrix)))[None]
    assert isinstance(factor, CrossedFactor) or copies > 1
    assert abs(factor.log_det - np.linalg.slogdet(matrix)[1]) < 3 * factor.log_det_se + 1e-3 < 0.5
    root, (rows, cols), sd = factor.root(np.eye(len(matrix))), np.nonzero(matrix), np.sqrt(inverse.diagonal())
    np.testing.assert_allclose(root @ matrix @ root.T, np.eye(len(matrix)), atol=1e-3)
    np.testing.assert_allclose(factor.whiten(noise), noise @ root.T, atol=1e-9)
    np.testing.assert_allclose(factor.unroot(factor.root(noise)), noise, atol=1e-3)
    errors = (factor.entries(rows, cols) - inverse[rows, cols]) / sd[rows] / sd[cols]
    assert np.sqrt(np.mean(errors**2)) < 0.03


def test_a_crossed_matrix_that_is_not_definite_has_no_factor():
    assert crossed_precision(400, 2, -2.0)[0].factor() is None


@pytest.mark.parametrize(
    ("kind", "expected"), [("crossed", CrossedAnalysis), ("grid", LdlAnalysis), ("nested", LdlAnalysis)]
)
def test_the_solver_suits_the_pattern(kind, expected):
    rng, index = np.random.default_rng(0), np.arange(6_000)
    links = {
        "crossed": rng.integers(3_000, size=(2, 30_000)) + np.array([[0], [3_000]]),
        "grid": np.hstack([[index[:-1], index[1:]], [index[:-80], index[80:]]]),
        "nested": np.hstack([[index // 3 * 3, index], [index // 2 * 2, index], [index // 60 * 60, index]]),
    }[kind]
    rows, cols = np.unique(np.hstack([links, [index, index]])[::-1], axis=1)[::-1]
    assert isinstance(Pattern(len(index), rows, cols, may_estimate=True).analysis, expected)
