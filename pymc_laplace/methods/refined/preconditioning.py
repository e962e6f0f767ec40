"""An approximation's coordinates, shifted and rescaled to fit draws of the target and the gradients there.

The affine map that brings the target closest to a standard normal in Fisher divergence has the covariance Σ with
Σ Cov(gradients) Σ = Cov(draws) (as in nutpie). For a Gaussian it is exact in any subspace that the draws span, however
they are spread. It is kept as a scale for each coordinate, and the few directions that differ from those.
"""

from collections.abc import Callable
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from pymc_laplace.contracts.approximation import Composed, Image, Map, Transport
from pymc_laplace.support.arrays import TINY, Array

_MOST_DIRECTIONS = 150
"""A budget, for each of the widest and the narrowest, since every direction adds to each gradient's cost."""
_DRAWS_PER_DIRECTION = 2
"""A fit needs more draws than dimensions, with some to spare."""
_RIDGE = 1e-7
"""As a share of the variance that the two covariances have in common. It settles directions without any."""
_WORTH_MAPPING = 1.4
"""A direction whose sd is within this factor of 1 is left as it is."""
_WIDEST_SETTLED, _WIDEST_UNSETTLED = 1.1, 30.0
"""The sds that a coordinate may keep: just above their noise; and as far out as the rotation stays accurate."""
_MOST_WIDENING = 1.7
"""Widening a coordinate by more shortens every chain's step, for what may be one stray chain."""
_MOST_CHANGE = 1e4
"""One fit changes a scale by at most this factor, since chains that have hardly moved say little."""
_DISPERSION, _LARGEST_CURVATURE = 10.0, 1e200
"""Starts spread over at most so many conditional sds, which understate marginal ones. The cap keeps those above 0."""
_PROBES, _DIFFERENCE = 16, 1e-6
"""Starts need their scales only to within a factor of a few."""
_CLIPPED_SLOPE = 10
"""In typical lengths of a gradient."""
_LEAST_EIGENVALUE = 1e-15
"""As a share of the largest. Rounding can make a smaller one negative."""
_POWER_ITERATIONS, _WIDEST_QUANTILE = 5, 0.99
"""An axis with twice the others' sd gains a factor of 1,000. Among many sds, the very largest is mostly noise."""


class Detail(Enum):
    """How much of the target a fit follows. Chains that are still on their way say little of it."""

    SCALES = auto()
    CORRELATIONS = auto()
    SHAPES = auto()


class Stretch(NamedTuple):
    """By the factors `sds`, along the orthonormal rows of `directions`."""

    directions: Array
    sds: Array

    def apply(self, rows: Any, power: int = 1) -> Any:
        """To arrays, or to PyTensor's variables."""
        if not len(self.sds):
            return rows
        return rows + (rows @ self.directions.T * (self.sds**power - 1)) @ self.directions


class _Linear:
    """shift + noise (diag(diagonal) + left right), as one matrix where that takes fewer products."""

    def __init__(self, shift: Array, diagonal: Array, left: Array, right: Array) -> None:
        self._shift, self._diagonal = shift, diagonal
        self._factors = [np.diag(diagonal) + left @ right] if 2 * len(right) > len(shift) else [left, right]

    def __call__(self, noise: Array) -> Array:
        moved = self._times(noise, self._factors)
        moved += self._shift
        return moved

    def pull(self, slopes: Array) -> Array:
        return self._times(slopes, [factor.T for factor in reversed(self._factors)])

    def _times(self, rows: Array, factors: list[Array]) -> Array:
        if len(factors) == 1:
            return rows @ factors[0]
        product = rows * self._diagonal
        if factors[0].size:
            product += rows @ factors[0] @ factors[1]
        return product


class Rescaled(Composed):
    """u = shift + scale · stretch(widths · v)."""

    def __init__(
        self, base: Transport, shift: Array, scale: Array, stretch: Stretch | None = None, widths: Array | float = 1.0
    ) -> None:
        super().__init__(base)
        self.shift, self.scale, self.widths = shift, scale, widths
        self.stretch = stretch or Stretch(np.zeros((0, len(shift))), np.zeros(0))
        self._log_volume = float(np.log(scale * widths).sum() + np.log(self.stretch.sds).sum())
        self._linear_maps: dict[Any, _Linear] = {}

    def graph(self, noise: Any) -> tuple[Any, float]:
        """Where `move` takes a PyTensor vector, and the log volume."""
        return self.shift + self.stretch.apply(noise * self.widths) * self.scale, self._log_volume

    def _linear(self, dtype: Any) -> _Linear:
        if dtype not in self._linear_maps:
            directions, sds = self.stretch
            parts = (
                self.shift,
                self.scale * self.widths,
                (directions * self.widths).T * (sds - 1),
                directions * self.scale,
            )
            self._linear_maps[dtype] = _Linear(*(np.ascontiguousarray(part, dtype) for part in parts))
        return self._linear_maps[dtype]

    def move(self, noise: Array) -> Image:
        """In the precision of the noise."""
        linear = self._linear(noise.dtype)
        return Image.affine(linear(noise), np.full(len(noise), self._log_volume), linear.pull)

    def unmove(self, moved: Array) -> Array:
        return self.stretch.apply((moved - self.shift) / self.scale, -1) / self.widths


class Standard(Transport):
    def __init__(self, size: int) -> None:
        self.size = self.width = size

    def given(self, conditions: Array) -> Map:
        log_volume = np.zeros(len(conditions))
        return lambda noise: Image.affine(noise, log_volume, np.asarray)

    def invert(self, points: Array) -> tuple[Array, Array]:
        return points[:, :0], points


def curvatures(logp_grad: Callable[[Array], tuple[Array, Array]], point: Array, rng: np.random.Generator) -> Array:
    """Roughly the Hessian's diagonal, from differences along random signs (Hutchinson 1989)."""
    signs = rng.choice([-1.0, 1.0], (_PROBES, len(point)))
    slopes = logp_grad(np.vstack([point, point + _DIFFERENCE * signs]))[1]
    return np.nan_to_num((slopes[0] - slopes[1:]) * signs).mean(axis=0) / _DIFFERENCE


def around_point(point: Array, curvatures: Array) -> Rescaled:
    """For want of any approximation: as dispersed as PyMC's own starts, unless the density is far narrower."""
    scale = np.fmin(1, _DISPERSION / np.sqrt(np.minimum(np.abs(curvatures), _LARGEST_CURVATURE)))
    return Rescaled(Standard(len(point)), point, scale)


def fitted(base: Transport, noise: Array, slopes: Array, detail: Detail) -> Rescaled:
    """From draws of the target in `base`'s coordinates, and its gradients in those.

    A coordinate that is far from Gaussian keeps a large sd under that map, and would mix last. So it is widened.
    """
    shift = noise.mean(axis=0)
    noise, slopes = noise - shift, _without_outliers(slopes)
    scale = np.sqrt(noise.std(axis=0) / slopes.std(axis=0))
    scale = np.where((scale > 0) & (scale < np.inf), scale, 1)
    stretch = None if detail is Detail.SCALES else _stretch(noise / scale, slopes * scale)
    sds = (stretch.apply(noise / scale, -1) if stretch else noise / scale).std(axis=0)
    widths = np.clip(sds / _WIDEST_SETTLED, 1, _MOST_WIDENING) if detail is Detail.SHAPES else 1
    return Rescaled(base, shift, scale, stretch, np.fmax(sds / _WIDEST_UNSETTLED, widths))


def _stretch(noise: Array, slopes: Array) -> Stretch:
    basis = _subspace(noise, slopes)
    of_draws, of_slopes = (_covariance(rows @ basis.T) for rows in (noise, slopes))
    half, inverse_half = _matrix_function(of_slopes, np.sqrt, lambda values: values**-0.5)
    (middle,) = _matrix_function(half @ of_draws @ half, np.sqrt)
    variances, vectors = np.linalg.eigh(inverse_half @ middle @ inverse_half)
    sds = np.clip(np.sqrt(np.abs(variances)), 1 / _MOST_CHANGE, _MOST_CHANGE)
    kept = np.abs(np.log(sds)) > np.log(_WORTH_MAPPING) * (len(basis) < noise.shape[1])
    return Stretch(vectors[:, kept].T @ basis, sds[kept])


def _without_outliers(slopes: Array) -> Array:
    """Gradients have heavy tails near a wall or in a neck, where a few would decide every scale.

    They are shortened as a whole, which keeps their direction.
    """
    slopes = slopes - np.median(slopes, axis=0)
    worst = (np.abs(slopes) / (np.abs(slopes).mean(axis=0) + TINY)).max(axis=1, keepdims=True)
    slopes = slopes * np.minimum(1, _CLIPPED_SLOPE / (worst + TINY))
    return slopes - slopes.mean(axis=0)


def _subspace(noise: Array, slopes: Array) -> Array:
    """Orthonormal rows that span the principal axes of both."""
    count, width = noise.shape
    each = min(_MOST_DIRECTIONS, count // (2 * _DRAWS_PER_DIRECTION))
    if width <= 2 * each:
        return np.eye(width)
    axes = [rows[:each] @ rows.T @ rows for rows in (noise, slopes)]
    axes = [np.linalg.qr(own.T)[0].T @ rows.T @ rows for own, rows in zip(axes, (noise, slopes), strict=True)]
    return np.linalg.qr(np.vstack(axes).T)[0].T


def _covariance(rows: Array) -> Array:
    return rows.T @ rows / len(rows) + _RIDGE * np.eye(rows.shape[1])


def _matrix_function(matrix: Array, *functions: Callable[[Array], Array]) -> list[Array]:
    values, vectors = np.linalg.eigh(matrix)
    return [
        (vectors * function(np.maximum(values, _LEAST_EIGENVALUE * values[-1]))) @ vectors.T for function in functions
    ]


def widest_sd(noise: Array, slopes: Array | None = None) -> float:
    """Along any one coordinate, or along the principal axis found from half of the draws and measured on the rest.

    The draws are by transition and then by chain, so the halves are different chains. Those that were still on their
    way spread along an axis too. Their `slopes` show that, since at the target they have the covariance -1 with it.
    """
    centred = noise - noise.mean(axis=0)
    fitted, held = centred[::2], centred[1::2]
    axis = fitted[np.einsum("ij,ij->i", fitted, fitted).argmax()]
    for _ in range(_POWER_ITERATIONS):
        axis = fitted @ axis @ fitted
        axis /= np.linalg.norm(axis) + TINY
    along = held @ axis
    excess = 1 if slopes is None else max(1, -np.mean(along * (slopes[1::2] @ axis)))
    return float(max(along.std() / np.sqrt(excess), np.quantile(centred.std(axis=0), _WIDEST_QUANTILE)))
