"""Skewed coordinates bent towards symmetry.

The logarithm of a scale that may be near zero has a long tail on one side and a wall on the other. No one step suits
both, unless the coordinate is stretched in the tail and squeezed at the wall.
"""

import numpy as np

from pymc_laplace.contracts.approximation import Composed, Image, Transport
from pymc_laplace.methods.nested.skew import Skew
from pymc_laplace.support.arrays import TINY, Array

_SKEWED = 0.4
"""A smaller skewness costs the chains little, and is hard to tell from the noise of a warm-up."""
_BENDS = np.array([0.0, 0.3, 0.5, 0.65, 0.77, 0.85])
"""Each makes the ratio of the tails' widths about 1.7 times as large as the one before."""
_WORTHWHILE = 0.9
"""The share of its misfit that a coordinate must fall below."""


class Bent(Composed):
    """The `columns` of the noise are skewed by `bends`, and then get this `mean` and `sd`."""

    def __init__(self, base: Transport, columns: Array, bends: Array, mean: Array, sd: Array) -> None:
        super().__init__(base)
        self._columns, self._skew, self._mean, self._sd = columns, Skew(bends), mean, sd

    def move(self, noise: Array) -> Image:
        scores, moved = noise[:, self._columns], noise.copy()
        values, slopes = self._skew(scores)
        moved[:, self._columns], slopes = self._mean + self._sd * values, slopes * self._sd
        volume_slope = np.zeros(noise.shape, noise.dtype)
        volume_slope[:, self._columns] = self._skew.log_slope_gradient(scores)

        def pull(gradients: Array) -> Array:
            pulled = gradients.copy()
            pulled[:, self._columns] *= slopes
            return pulled

        return Image(moved, np.log(slopes).sum(axis=1), pull, volume_slope)

    def unmove(self, moved: Array) -> Array:
        noise = moved.copy()
        noise[:, self._columns] = self._skew.invert((moved[:, self._columns] - self._mean) / self._sd)
        return noise


def bent(base: Transport, noise: Array, slopes: Array) -> tuple[Transport, Array, Array]:
    """From draws of the target in `base`'s coordinates and its gradients, which are returned in the new ones.

    The product of a coordinate's sd and its gradient's is 1 for a Gaussian, and more for any other shape. A bend that
    would curve a tight constraint does not lower it.
    """
    mean, sd = noise.mean(axis=0), noise.std(axis=0) + TINY
    standard = (noise - mean) / sd
    skewness = (standard**2 * standard).mean(axis=0)
    columns = np.flatnonzero(np.abs(skewness) > _SKEWED)
    bends, misfits = np.outer(_BENDS, np.sign(skewness[columns])), []
    for skew in map(Skew, bends):
        scores = skew.invert(standard[:, columns])
        pulled = slopes[:, columns] * sd[columns] * skew(scores).slopes + skew.log_slope_gradient(scores)
        misfits.append(scores.std(axis=0) * pulled.std(axis=0))
    is_better = np.min(misfits, axis=0) < _WORTHWHILE * misfits[0]
    if not is_better.any():
        return base, noise, slopes
    best, columns = bends[np.argmin(misfits, axis=0), np.arange(len(columns))][is_better], columns[is_better]
    transport = Bent(base, columns, best, mean[columns], sd[columns])
    image = transport.move(noise := transport.unmove(noise))
    return transport, noise, image.pull(slopes) + image.volume_slope
