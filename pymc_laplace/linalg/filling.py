"""Whether a sparse Cholesky factor would fill in, judged without computing one."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from pymc_laplace.support.arrays import Array

_HUB = 10
"""A coordinate with more neighbours than this times √size goes last, as in AMD (Amestoy, Davis and Duff 2004)."""
_PEELINGS, _THIN = 8, 3
"""Trees and chains hang on by fewer than so many neighbours, and cause no fill. A few rounds remove most."""


def hubs(size: int, rows: Array, cols: Array) -> Array:
    return np.bincount(np.append(rows, cols), minlength=size) > min(_HUB * np.sqrt(size), size / 4)


def widest_cut(size: int, rows: Array, cols: Array, is_hub: Array) -> int:
    """The most coordinates at one distance from another: about the order of the factor's largest dense block.

    That is a grid's side, but most of a set of effects that are crossed at random.
    """
    is_kept = ~is_hub
    for _ in range(_PEELINGS):
        is_link = is_kept[rows] & is_kept[cols] & (rows != cols)
        rows, cols = rows[is_link], cols[is_link]
        degrees = np.bincount(np.append(rows, cols), minlength=size)
        is_kept = degrees >= _THIN
    links = sparse.csr_array((np.ones(len(rows)), (rows, cols)), (size, size))
    distances = csgraph.dijkstra(links, directed=False, indices=degrees.argmax(), unweighted=True)
    return int(np.bincount(distances[np.isfinite(distances)].astype(int)).max())
