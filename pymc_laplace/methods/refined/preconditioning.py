"""An approximation's coordinates, shifted and rescaled to fit draws of the target and the gradients there.

The affine map that brings the target closest to a standard normal in Fisher divergence has the covariance Σ with
Σ Cov(gradients) Σ = Cov(draws) (as in nutpie). For a Gaussian it is exact as soon
as there are more draws than dimensions, however they are spread.
"""

from collections.abc import Callable

import numpy as np

from pymc_laplace.contracts.approximation import Composed, Image, Map, Transport
from pymc_laplace.support.arrays import TINY, Array

_MOST_DENSE = 400
"""Beyond this, a product with a dense map costs more than a typical gradient."""
_DRAWS_PER_DIMENSION = 2
"""A dense fit needs more draws than dimensions, with some to spare."""
_RIDGE = 0.3
"""Each covariance is shrunk towards the identity as if by this many draws for each dimension."""
_MOST_CHANGE = 30.0
"""One refit changes a scale by at most this factor, since chains that have hardly moved say little."""
_DISPERSION, _LARGEST_CURVATURE = 10.0, 1e200
"""Starts spread over at most so many conditional sds, which understate marginal ones. The cap keeps those above 0."""
_CLIPPED_SLOPE = 10
"""In mean absolute gradients, which is 8 sds of a Gaussian's."""
_LEAST_EIGENVALUE = 1e-12
"""As a share of the largest. Rounding can make a smaller one negative."""
_POWER_ITERATIONS, _WIDEST_QUANTILE = 5, 0.99
"""An axis with twice the others' sd gains a factor of 1,000. Among many sds, the very largest is mostly noise."""


class Rescaled(Composed):
    """u = shift + v root, where `root` is a matrix or the diagonal of one."""

    root: Array

    def __init__(self, base: Transport, shift: Array, root: Array) -> None:
        if isinstance(base, Rescaled):
            shift, root, base = base.move(shift[None]).points[0], _times(root, base.root), base.base
        super().__init__(base)
        self.shift, self.root = shift, root
        self._log_volume = float(np.log(root).sum() if root.ndim == 1 else np.linalg.slogdet(root)[1])

    def move(self, noise: Array) -> Image:
        log_volume = np.full(len(noise), self._log_volume)
        return Image(self.shift + _times(noise, self.root), log_volume, lambda slopes: _times(slopes, self.root.T))

    def unmove(self, moved: Array) -> Array:
        centred = moved - self.shift
        return centred / self.root if self.root.ndim == 1 else np.linalg.solve(self.root.T, centred.T).T


class _Standard(Transport):
    def __init__(self, size: int) -> None:
        self.size = self.width = size

    def given(self, conditions: Array) -> Map:
        return lambda noise: Image(noise, np.zeros(len(noise)), np.asarray)

    def invert(self, points: Array) -> tuple[Array, Array]:
        return points[:, :0], points


def around_point(point: Array, curvatures: Array) -> Transport:
    """For want of any approximation: as dispersed as PyMC's own starts, unless the density is far narrower."""
    return Rescaled(
        _Standard(len(point)),
        point,
        np.fmin(1, _DISPERSION / np.sqrt(np.minimum(np.abs(curvatures), _LARGEST_CURVATURE))),
    )


def _times(left: Array, right: Array) -> Array:
    """A matrix product, in which a vector stands for a diagonal matrix."""
    if right.ndim == 1:
        return left * right
    return left[:, None] * right if left.ndim == 1 else left @ right


def refitted(base: Transport, noise: Array, slopes: Array) -> Rescaled:
    """From draws of the target in `base`'s coordinates, and its gradients in those."""
    count, width = noise.shape
    shift = noise.mean(axis=0)
    noise, slopes = noise - shift, slopes - slopes.mean(axis=0)
    # Gradients have heavy tails near a wall or in a neck, where a few would decide every scale.
    limit = _CLIPPED_SLOPE * np.abs(slopes).mean(axis=0)
    slopes = np.clip(slopes, -limit, limit)
    scale = np.sqrt(noise.std(axis=0) / slopes.std(axis=0))
    scale = np.clip(np.nan_to_num(scale, nan=1), 1 / _MOST_CHANGE, _MOST_CHANGE)
    if width > _MOST_DENSE or count < _DRAWS_PER_DIMENSION * width:
        return Rescaled(base, shift, scale)
    of_draws, of_slopes = (
        (rows.T @ rows + _RIDGE * width * np.eye(width)) / count for rows in (noise / scale, slopes * scale)
    )
    half, inverse_half = _matrix_function(of_slopes, np.sqrt, lambda values: values**-0.5)
    (middle,) = _matrix_function(half @ of_draws @ half, np.sqrt)
    (root,) = _matrix_function(inverse_half @ middle @ inverse_half, np.sqrt)
    return Rescaled(base, shift, root * scale)


def _matrix_function(matrix: Array, *functions: Callable[[Array], Array]) -> list[Array]:
    values, vectors = np.linalg.eigh(matrix)
    return [
        (vectors * function(np.maximum(values, _LEAST_EIGENVALUE * values[-1]))) @ vectors.T for function in functions
    ]


def widest_sd(noise: Array) -> float:
    """Along any one coordinate, or along the principal axis found from half of the draws and measured on the rest."""
    centred = noise - noise.mean(axis=0)
    fitted, held = centred[::2], centred[1::2]
    axis = fitted[np.einsum("ij,ij->i", fitted, fitted).argmax()]
    for _ in range(_POWER_ITERATIONS):
        axis = fitted @ axis @ fitted
        axis /= np.linalg.norm(axis) + TINY
    return float(max((held @ axis).std(), np.quantile(centred.std(axis=0), _WIDEST_QUANTILE)))
