"""The elements that an index can pick when it is known only at run time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pymc_laplace.support.arrays import Array
from pymc_laplace.tape.moves import broadcast, gather
from pymc_laplace.tape.node import Node, constant


class Index(NamedTuple):
    """The call's argument `slot`. Each output uses one of its `elements`, along an axis of this stride and length."""

    slot: int
    elements: Array
    stride: int
    length: int


class Reach(NamedTuple):
    """For a call that indexes its first argument. `base` holds the places that it picks where all indices are 0."""

    base: Array
    indices: list[Index]

    def places(self, arrays: Sequence[Array]) -> Array:
        """From a batch of each index. They are -1 where one is out of range."""
        places, is_valid = self.base[None], np.ones((), bool)
        for index, array in zip(self.indices, arrays, strict=True):
            values = array.reshape(len(array), -1).take(index.elements, axis=1).astype(int, copy=False)
            places = places + index.stride * (values % index.length)
            is_valid = is_valid & (values >= -index.length) & (values < index.length)
        return np.where(is_valid, places, -1)


def picked(source: Node, places: Array) -> Node:
    """As `gather`, with NaN for the place -1. It is done once along any axis on which the places do not vary."""
    few = places
    for axis in range(places.ndim):
        first = few[(slice(None),) * axis + (slice(1),)]
        few = first if (few == first).all() else few
    if source.dtype == float and (few < 0).any():
        return broadcast(gather([constant(np.nan), source], few + 1), places.shape)
    return broadcast(gather([source], np.maximum(few, 0)), places.shape)
