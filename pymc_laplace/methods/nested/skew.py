"""Standard normal scores bent to a given skewness, with the mean 0 and the sd 1 kept.

The map is z + c √(z² + a²), standardised: a hyperbola with the slopes 1 ± c in its tails. So a skewed marginal has
Gaussian tails of two widths, as a Gaussian prior cut off by a likelihood on one side has, and no bound.
"""

from typing import NamedTuple

import numpy as np

from pymc_laplace.methods.nested.sites import hermite_rule
from pymc_laplace.support.arrays import Array

_KNEE = 1.5
"""a: the hyperbola is a parabola over the bulk, and straight in the tails."""
_MOST_BEND = 0.85
"""The map is increasing only for |c| < 1. Here its tails' widths differ by a factor of 12."""
_NODES, _WEIGHTS = hermite_rule(40)
"""Ample for the moments of √(z² + a²) below, which are computed once."""
_ARCH = np.hypot(_NODES[0], _KNEE)
_MEAN = _WEIGHTS @ _ARCH
_VARIANCE, _THIRD = _WEIGHTS @ (_ARCH - _MEAN) ** 2, _WEIGHTS @ (_ARCH - _MEAN) ** 3
_SLOPE = 3 * _WEIGHTS @ (_NODES[0] ** 2 * (_ARCH - _MEAN))


def bend_for(skew: Array) -> Array:
    """c, from the series of skew = (`_SLOPE` c + `_THIRD` c³) / (1 + `_VARIANCE` c²)^(3/2)."""
    first = skew / _SLOPE
    return np.clip(first * (1 + (1.5 * _VARIANCE - _THIRD / _SLOPE) * first**2), -_MOST_BEND, _MOST_BEND)


class Bent(NamedTuple):
    values: Array
    slopes: Array


class Skew:
    def __init__(self, bend: Array) -> None:
        self._bend = np.clip(bend, -_MOST_BEND, _MOST_BEND)
        self._scale = 1 / np.sqrt(1 + _VARIANCE * self._bend**2)

    def __call__(self, scores: Array) -> Bent:
        arch = np.sqrt(scores**2 + _KNEE**2)
        return Bent(
            (scores + self._bend * (arch - _MEAN)) * self._scale, (1 + self._bend * scores / arch) * self._scale
        )

    def log_slope_gradient(self, scores: Array) -> Array:
        squares = scores**2 + _KNEE**2
        return self._bend * _KNEE**2 / (squares * (np.sqrt(squares) + self._bend * scores))

    def invert(self, values: Array) -> Array:
        level, room = values / self._scale + self._bend * _MEAN, 1 - self._bend**2
        return (level - self._bend * np.sqrt(level**2 + room * _KNEE**2)) / room
