"""A block of p coefficients that are independent but for n ≪ p rows, integrated out in the space of those rows.

In units in which the rest is standard normal, the rows are -½ |A u + r|². With G = I + A Aᵀ, the integral is
det(G)^(-1/2) exp(-½ rᵀ G⁻¹ r), which takes n² p / 2 products (Bhattacharya et al. 2016, Biometrika 103). If G = L Lᵀ,
then I - Aᵀ L⁻ᵀ (L + I)⁻¹ A is a root of the block's covariance (Andrews 1968, AIAA Journal 6).
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from scipy.linalg import blas, lapack

from pymc_laplace.linalg.dense import dense_work
from pymc_laplace.support.arrays import Array
from pymc_laplace.tape.derivatives.tangents import UnstructuredError
from pymc_laplace.tape.elementwise import add, apply, log, multiply, subtract
from pymc_laplace.tape.integration.quadratic import Lower, QuadraticForm, Square
from pymc_laplace.tape.integration.table import Budget, Table, TooDearError, Values
from pymc_laplace.tape.lower.linalg import lower_root, triangular_inverse
from pymc_laplace.tape.lower.opaque import Call, opaque
from pymc_laplace.tape.moves import gather, places_of, reshape, swap_last
from pymc_laplace.tape.node import Node, constant
from pymc_laplace.tape.reductions import matmul, total

_WIDE = 2
"""With fewer coefficients than this for each row, eliminating them costs about as much."""
_MOST_PRODUCTS = 3e7
"""A budget of 240 MB for the products of pairs of rows, which make the G of a whole batch one product of matrices."""


class _Deviance(Op):
    """ln det G + rᵀ G⁻¹ r, and its gradient, which through a Cholesky factor would cost ten times as much."""

    __props__ = ()

    def make_node(self, matrix: Any, vector: Any) -> Apply:
        return Apply(self, [matrix, vector], [pt.dscalar(), matrix.type(), vector.type()])

    def perform(self, node: Apply, inputs: list[Array], storage: list[list[Any]]) -> None:
        for cell, result in zip(storage, _deviances(*(array[None] for array in inputs)), strict=True):
            cell[0] = result[0, ...]

    def pullback(self, inputs: list[Any], outputs: list[Any], cotangents: list[Any]) -> list[Any]:
        return [cotangents[0] * slope for slope in outputs[1:]]


def _deviances(matrices: Array, vectors: Array) -> list[Array]:
    vectors = np.broadcast_to(vectors, (max(len(matrices), len(vectors)), vectors.shape[1]))
    values, slopes, solved = (
        np.empty(len(vectors)),
        np.empty((*vectors.shape, vectors.shape[1])),
        np.empty(vectors.shape),
    )
    for k, vector in enumerate(vectors):
        root, fault = lapack.dpotrf(matrices[k % len(matrices)].T, lower=True)
        solved[k] = lapack.dpotrs(root, vector, lower=True)[0]
        values[k] = np.nan if fault else 2 * np.log(root.diagonal()).sum() + solved[k] @ vector
        half = blas.dsyr(
            -1, solved[k], a=lapack.dpotri(root, lower=True, overwrite_c=True)[0], lower=True, overwrite_a=True
        )
        np.add(half, half.T, out=slopes[k]).flat[:: len(vector) + 1] /= 2
    return [values, slopes, 2 * solved]


def _deviance(matrix: Node, vector: Node) -> Node:
    call = Call(_Deviance().make_node(pt.dmatrix(), pt.dvector()), [matrix, vector], 2 * dense_work(vector.size))
    return opaque(call, _deviances, [(shape, float) for shape in ((), matrix.shape, vector.shape)])[0]


class _Rows(NamedTuple):
    """The sum of -½ weights (design @ (gains x) + offsets)². Vectors are nodes of one row."""

    design: Array
    gains: Node
    offsets: Node
    weights: Node


class WideIntegral:
    """As a `GaussianIntegral`. It raises `UnstructuredError` unless the terms have that form."""

    def __init__(self, terms: Sequence[Node], inputs: Sequence[Node]) -> None:
        self._inputs, size = inputs, sum(node.size for node in inputs)
        form = QuadraticForm(table := Table(Budget(_MOST_PRODUCTS, _MOST_PRODUCTS)), terms, inputs)
        square = _wide_square(form, size)
        rows = _rows_of(table, square, size)
        precisions, pulls, corner = _independent(table, form.matrix(without=square.node), size)
        self.rests, self._sds = form.rests, apply(ps.reciprocal, apply(ps.sqrt, precisions))
        self._means = multiply(pulls, apply(ps.reciprocal, precisions))
        self._design, self._columns = constant(rows.design.T), multiply(rows.gains, self._sds)
        self._scales = apply(ps.sqrt, rows.weights)
        self._residuals = multiply(
            self._scales, add(matmul(multiply(rows.gains, self._means), self._design), rows.offsets)
        )
        inner = _weighted_gram(rows.design, apply(ps.sqr, self._columns))
        self._gram = add(self._identity, multiply(multiply(inner, self._scales), swap_last(self._scales)))
        deviance = _deviance(self._gram, reshape(self._residuals, self._gram.shape[:1]))
        self._own_logs = total(log(precisions))
        own = subtract(add(self._own_logs, corner, -size * np.log(2 * np.pi)), total(multiply(pulls, self._means)))
        self.log_value = multiply(-0.5, add(own, deviance))

    @cached_property
    def _identity(self) -> Node:
        return constant(np.eye(self._scales.size))

    @cached_property
    def log_determinant(self) -> Node:
        diagonal = np.arange(self._scales.size) * (self._scales.size + 1)
        return add(self._own_logs, multiply(2, total(log(gather([lower_root(self._gram)], diagonal)))))

    @cached_property
    def draws(self) -> list[Node]:
        places = places_of(self._inputs)
        noise = gather(list(self._inputs), np.concatenate([own.ravel() for own in places]).argsort()[None])
        root = lower_root(self._gram)  # the tape holds it transposed, as suits rows
        inverse, shifted = (triangular_inverse(x, lower=True) for x in (root, add(root, self._identity)))
        seen = multiply(self._scales, matmul(multiply(self._columns, noise), self._design))
        dual = matmul(add(matmul(seen, shifted), matmul(self._residuals, inverse)), swap_last(inverse))
        taken = multiply(self._columns, matmul(multiply(self._scales, dual), swap_last(self._design)))
        drawn = add(self._means, multiply(self._sds, subtract(noise, taken)))
        return [gather([drawn], own.reshape(node.shape)) for node, own in zip(self._inputs, places, strict=True)]


def _wide_square(form: QuadraticForm, size: int) -> Square:
    """The square whose rows read the most coordinates. The others have an element for each coordinate, and no more."""
    if sum(node.size for node in form.products) > size * (1 + 1 / _WIDE):
        raise UnstructuredError("the block has many rows")
    found = max(form.squares(), key=lambda square: square.affine.matrix.nnz / square.node.size, default=None)
    if found is None or found.affine.matrix.nnz < _WIDE * found.node.size**2:
        raise UnstructuredError("the block has no long rows")
    if size * found.node.size**2 / 2 > _MOST_PRODUCTS:
        raise TooDearError
    return found


def _rows_of(table: Table, square: Square, size: int) -> _Rows:
    matrix, entries, places = square.affine
    is_used = np.bincount(matrix.indices, minlength=len(places)) > 0
    own, fixed = np.flatnonzero(is_used & (places < size)), np.flatnonzero(is_used & (places == size))
    if len(np.unique(places[own])) < len(own):
        raise UnstructuredError("a coefficient's factor differs between rows")
    design, gains = np.zeros((matrix.shape[0], size)), Values.of_numbers(np.ones(size))
    design[:, places[own]], gains.entry[places[own]] = matrix[:, own].toarray(), entries[own]
    terms = matrix[:, fixed].tocoo()
    parts = Values(terms.data, entries[fixed][terms.col])
    offsets = table.sums(parts, Values.of_numbers(np.ones(terms.nnz)), terms.row, len(design))
    return _Rows(design, *(_row(table, values) for values in (gains, offsets, square.weights.scaled(-2))))


def _independent(table: Table, matrix: Lower, size: int) -> tuple[Node, Node, Node]:
    """Of -½ (precisions x² - 2 pulls x + corner)."""
    matrix = matrix.taken(matrix.values.weight != 0)
    is_last = matrix.rows == size
    if (matrix.rows != matrix.cols)[~is_last].any() or np.count_nonzero(~is_last) < size:
        raise UnstructuredError("the coefficients' priors are not independent")
    diagonal, last = Values.of_numbers(np.zeros(size)), Values.of_numbers(np.zeros(size + 1))
    for values, (_, cols, found) in ((diagonal, matrix.taken(~is_last)), (last, matrix.taken(is_last))):
        values.weight[cols], values.entry[cols] = found
    return (
        _row(table, diagonal),
        _row(table, last.taken(np.arange(size)).scaled(-1)),
        total(table.node(last.taken([size]))),
    )


def _row(table: Table, values: Values) -> Node:
    return reshape(table.node(values), (1, len(values.entry)))


def _weighted_gram(design: Array, weights: Node) -> Node:
    """design diag(weights) designᵀ, as one product with a constant."""
    rows, cols = np.tril_indices(len(design))
    pairs, places = np.empty((len(rows), design.shape[1])), np.empty((len(design),) * 2, int)
    for k, row in enumerate(design):
        pairs[rows == k] = row * design[: k + 1]
    places[rows, cols] = places[cols, rows] = np.arange(len(rows))
    return gather([matmul(weights, constant(pairs.T))], places)
