"""Laplace's approximation: the Gaussian at a mode, whose precision H is the negative Hessian there.

With M parameters and the mode x₀, the density's integral is about p(x₀) (2π)^(M/2) det(H)^(-1/2) (Bishop 2006,
equation 4.135).
"""

import numpy as np

from pymc_laplace.contracts.approximation import LOG_2PI, Image, Map, Transport
from pymc_laplace.contracts.target import Smooth
from pymc_laplace.linalg.base import Factor
from pymc_laplace.linalg.dense import cholesky, spectrum
from pymc_laplace.methods.gaussian.newton import Climb
from pymc_laplace.methods.gaussian.walls import PINNING
from pymc_laplace.support import differences
from pymc_laplace.support.arrays import Array

MOST_DENSE = 2_000
"""A dense matrix of this order takes 32 MB, and about a second to diagonalise."""
_LEAST_WIDTH, _LEAST_RELATIVE_WIDTH = 1e-140, 1e-7
"""Below the first, a precision nears overflow. Below the second, its condition number passes 1e14."""


class Gaussian(Transport):
    def __init__(self, mean: Array, factor: Factor) -> None:
        self.mean, self.factor, self.size, self.width = mean, factor, len(mean), len(mean)
        self.log_peak = 0.5 * (factor.log_det - len(mean) * LOG_2PI)

    @property
    def sd(self) -> Array:
        return np.sqrt(self.factor.variances)

    def at(self, noise: Array) -> Array:
        return self.mean + self.factor.root(noise)

    def given(self, conditions: Array) -> Map:
        log_volume = np.full(len(conditions), -self.factor.log_det / 2)
        return lambda noise: Image.affine(self.at(noise), log_volume, self.factor.whiten)

    def invert(self, points: Array) -> tuple[Array, Array]:
        return points[:, :0], self.factor.unroot(points - self.mean)


def at_mode(mode: Climb) -> Gaussian:
    assert mode.factor is not None
    return Gaussian(mode.point, mode.factor)


def textbook_log_normalizer(mode: Climb) -> float:
    return mode.logp - at_mode(mode).log_peak


def rough_gaussian(target: Smooth, end: Climb) -> Gaussian | None:
    """A Gaussian from the density's own widths, for a peak whose Hessian misleads: a kink, a wall or a flat top."""
    size = len(end.point)
    if size > MOST_DENSE:
        return None
    scale = differences.widths(target.logp, end.point, np.eye(size))
    if not (np.isfinite(scale) & (scale > _LEAST_WIDTH)).all():
        return None
    scaled = np.nan_to_num(end.precision.dense(), posinf=0, neginf=0) * scale * scale[:, None]
    if np.isneginf(target.logp((end.point + end.direction)[None])[0]):  # the slope is normal to the wall
        normal = np.nan_to_num(target.logp_grad(end.point[None])[1][0] * scale)
        scaled += PINNING * np.outer(normal, normal)
    directions = spectrum(scaled)[1].T
    width = differences.widths(target.logp, end.point, directions * scale)
    if not (width > _LEAST_RELATIVE_WIDTH).all():
        return None
    factor = cholesky((directions.T / width**2) @ directions / scale / scale[:, None])
    return Gaussian(end.point, factor) if factor else None
