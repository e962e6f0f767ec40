"""Ascent steps where the Hessian is not negative definite, in coordinates scaled by its diagonal."""

import numpy as np

from pymc_laplace.contracts.target import Smooth
from pymc_laplace.linalg.base import Factor, Precision
from pymc_laplace.methods.gaussian.line_search import NEGLIGIBLE_DECREMENT
from pymc_laplace.support import differences
from pymc_laplace.support.arrays import Array

DENSE_SPECTRUM = 600
"""A budget: the largest order at which each step may pay the cubic cost of diagonalising."""
_LEAST_SCALE = 1e-150
"""Its square is still a normal float."""
_LEAST_CURVATURE, _FLAT = 1e-8, 1e-11
"""Of eigenvalues beside a unit diagonal: a floor that keeps half the digits, and what rounding may make of zero."""
_SADDLE_STEP = 0.5
"""In units of the rising curvature's own scale. The line search corrects it, so any value near 1 would do."""
_DAMPINGS = 10.0 ** np.array([-8, -4, -2, -1, -0.5, 0, 0.5, 1, 2, 4, 8, 16, 32, 64])
"""Levenberg and Marquardt's multiples of the diagonal, closest together where they match its size."""
_INVERSE_ITERATIONS = 20
"""They shrink a direction with twice the least damped curvature by 1e-6."""


def secant_curvatures(target: Smooth, point: Array, precision: Precision) -> Array:
    """A curvature from the density's own width, for each coordinate in which it is piecewise linear."""
    curvature, linear = np.zeros(len(point)), np.flatnonzero(precision.diagonal() == 0)
    if 0 < len(linear) <= DENSE_SPECTRUM:
        axes = (linear[:, None] == np.arange(len(point))).astype(float)
        curvature[linear] = np.nan_to_num(differences.widths(target.logp, point, axes) ** -2.0, posinf=0)
    return curvature


def scales(precision: Precision, ridge: Array | float = 0.0) -> Array:
    scale = np.sqrt(np.abs(precision.diagonal()) + ridge)
    return np.where((scale > _LEAST_SCALE) & (scale < np.inf), scale, 1.0)


def _spectrum(matrix: Array, scale: Array) -> tuple[Array, Array]:
    return np.linalg.eigh(np.nan_to_num(matrix / scale / scale[:, None]))


def safe_step(precision: Precision, slope: Array, ridge: Array) -> Array:
    """An ascent step where the Hessian is not negative definite. At a saddle it follows the rising curvature."""
    scale = scales(precision, ridge)
    if not np.isfinite(precision.diagonal()).all():
        return slope / scale**2
    if len(slope) > DENSE_SPECTRUM:
        step = _damped(precision, scale).solve(slope)
        return step if slope @ step > NEGLIGIBLE_DECREMENT else step + _least_curved(precision) / scale
    values, vectors = _spectrum(precision.dense() + np.diag(ridge), scale)
    along = vectors.T @ (slope / scale)
    step = along / np.maximum(np.abs(values), _LEAST_CURVATURE)
    if values[0] < -_LEAST_CURVATURE and abs(step[0]) * np.sqrt(-values[0]) < _SADDLE_STEP:
        step[0] = np.copysign(_SADDLE_STEP / np.sqrt(-values[0]), along[0])
    return vectors @ step / scale


def _damped(precision: Precision, scale: Array) -> Factor:
    for damping in _DAMPINGS:
        if factor := precision.factor(damping * scale**2):
            return factor
    raise np.linalg.LinAlgError("the Hessian is not finite")


def _least_curved(precision: Precision) -> Array:
    """The scaled direction of least curvature, by inverse iteration."""
    scale = scales(precision)
    factor, vector = _damped(precision, scale), np.random.default_rng(0).standard_normal(len(scale))
    for _ in range(_INVERSE_ITERATIONS):
        vector = scale * factor.solve(scale * vector)
        vector /= np.linalg.norm(vector)
    return vector


def flat_directions(precision: Precision) -> Array:
    if len(precision.diagonal()) > DENSE_SPECTRUM:
        return _least_curved(precision)[:, None]
    values, vectors = _spectrum(precision.dense(), scales(precision))
    return vectors[:, values <= max(values[0], _FLAT)]
