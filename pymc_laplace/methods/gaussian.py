"""Gaussian approximations."""

from dataclasses import dataclass

import numpy as np

from pymc_laplace import differences
from pymc_laplace.arrays import Array, blocks
from pymc_laplace.linalg.base import Factor
from pymc_laplace.linalg.dense import cholesky
from pymc_laplace.methods.mode import Climb
from pymc_laplace.methods.target import Smooth

LOG_2PI = float(np.log(2 * np.pi))
MOST_DENSE = 2_000
_BLOCK_ELEMENTS = 2**21


@dataclass(frozen=True)
class Gaussian:
    mean: Array
    factor: Factor

    @property
    def log_peak(self) -> float:
        return 0.5 * (self.factor.log_det - len(self.mean) * LOG_2PI)

    @property
    def sd(self) -> Array:
        return np.sqrt(self.factor.variances)

    def at(self, noise: Array) -> Array:
        return self.mean + self.factor.root(noise)

    def logq(self, noise: Array) -> Array:
        return self.log_peak - 0.5 * np.einsum("ij,ij->i", noise, noise)

    def sample(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Draws and their log density."""
        points, logq = np.empty((count, len(self.mean))), np.empty(count)
        for block in blocks(count, max(1, _BLOCK_ELEMENTS // len(self.mean))):
            noise = rng.standard_normal(points[block].shape)
            points[block], logq[block] = self.at(noise), self.logq(noise)
        return points, logq


def at_mode(mode: Climb) -> Gaussian:
    assert mode.factor is not None
    return Gaussian(mode.point, mode.factor)


def textbook_log_normalizer(mode: Climb) -> float:
    """Bishop's equation 4.135."""
    return mode.logp - at_mode(mode).log_peak


def rough_gaussian(target: Smooth, end: Climb) -> Gaussian | None:
    """A Gaussian from the density's own widths, for a peak whose Hessian misleads: a kink, a wall or a flat top."""
    size = len(end.point)
    if size > MOST_DENSE:
        return None
    scale = differences.widths(target.logp, end.point, np.eye(size))
    if not (np.isfinite(scale) & (scale > 1e-140)).all():
        return None
    scaled = np.nan_to_num(end.precision.dense(), posinf=0, neginf=0) * scale * scale[:, None]
    directions = np.linalg.eigh(scaled)[1].T
    width = differences.widths(target.logp, end.point, directions * scale)
    factor = cholesky((directions.T / width**2) @ directions / scale / scale[:, None]) if (width > 1e-7).all() else None
    return Gaussian(end.point, factor) if factor else None
