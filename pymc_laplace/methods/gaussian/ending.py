"""How a search for a maximum ended, and which coordinates are at fault if it found none."""

from dataclasses import dataclass, field, replace
from enum import Enum

import numpy as np

from pymc_laplace.contracts.target import Smooth
from pymc_laplace.linalg.base import Factor, Precision
from pymc_laplace.methods.gaussian.indefinite import flat_directions, scales, secant_curvatures
from pymc_laplace.support.arrays import Array

FAR = 12.0
"""A search that fails after moving this far may have run off: on the log scale, by a factor of 10⁵."""
BLAME_SHARE = 0.02
"""A coordinate with a smaller share of a faulty direction is not at fault. Any small share would do."""
SAME_HEIGHT = 1e-6
"""Log densities this close count as equal: far above a search's tolerance, and too close for chance."""
_FADED = 1e-12
"""A curvature that fell to this share of its first value has vanished on the way, as on an asymptote."""
_ONWARD_SDS, _LEAST_FALL = np.array([[0.01], [1]]), 1e-9
"""Beyond a true maximum the density falls by about 5e-5 and 0.5 at these distances, and so by more than this."""


class Ending(Enum):
    MAXIMUM = "a maximum with negative definite Hessian"
    FLAT = "the density does not fall along `direction`"
    RISING = "the density keeps rising along `direction`"
    STUCK = "no step gains, yet the gradient is not zero: a kink or a wall"


@dataclass(frozen=True)
class Climb:
    """Where a search ended. Unless at a maximum, `involved` lists the coordinates at fault, worst first."""

    ending: Ending
    point: Array
    logp: float
    precision: Precision
    factor: Factor | None
    direction: Array
    involved: Array = field(default_factory=lambda: np.zeros(0, int))

    @property
    def is_maximum(self) -> bool:
        return self.ending is Ending.MAXIMUM

    def ended(self, ending: Ending, direction: Array, blame: Array) -> Climb:
        blame = np.nan_to_num(np.abs(blame))
        involved = np.argsort(-blame)[: np.count_nonzero(blame >= BLAME_SHARE * blame.max())]
        return replace(self, ending=ending, direction=direction, involved=involved)


def classify(target: Smooth, end: Climb, is_stationary: bool, path: list[Array]) -> Climb:
    """Classify the point at which a search stopped."""
    scale, stride = scales(end.precision), end.point - path[0]
    if not is_stationary:
        late = (end.point - path[len(path) // 2]) * (secant_curvatures(target, end.point, end.precision) == 0)
        if np.abs(stride).max() > FAR and np.abs(late).max() > 1:
            return end.ended(Ending.RISING, late, late)
        return end.ended(Ending.STUCK, end.direction, end.direction * scale)
    if end.factor is None:
        flat = flat_directions(end.precision)
        blame = np.linalg.norm(flat, axis=1)
        has_faded = np.abs(end.precision.diagonal()) < _FADED * np.abs(target.precision(path[0]).diagonal())
        if (has_faded & (blame > BLAME_SHARE)).any():
            return end.ended(Ending.RISING, stride * (blame > BLAME_SHARE), blame)
        return end.ended(Ending.FLAT, flat[:, 0] / scale, blame)
    # On a plateau the decrement vanishes too. Beyond a true maximum the density falls within an sd or so.
    length = np.sqrt(abs(end.direction @ end.precision.times(end.direction)))
    if len(path) > 1 and length > 0:
        onward = end.direction / length
        if target.logp(end.point + _ONWARD_SDS * onward).max() > end.logp - _LEAST_FALL:
            return end.ended(Ending.RISING, onward, onward / np.sqrt(end.factor.variances))
    return end
