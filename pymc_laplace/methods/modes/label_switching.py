"""Label switching: modes of a mixture that differ only in the order of its components."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pymc_laplace.methods.gaussian.ending import SAME_HEIGHT
from pymc_laplace.methods.modes.search import Mode
from pymc_laplace.support.arrays import Array

_SPREAD_DRAWS = 200
"""They give each sd to 5%."""
_SAME_VALUE, _DISTINCT = 1e-3, 1e-2
"""In sds: a match, far above the search's tolerance; and a gap ten times that, by which a key can sort."""
_SQUARINGS = 4
"""They link columns that are up to 16 swaps apart."""


@dataclass(frozen=True)
class Ordering:
    """One labelling: the columns in each of `keys` increase. The posterior has `copies` such parts."""

    values: Callable[[Array], Array]
    keys: list[Array]

    @property
    def copies(self) -> int:
        return math.prod(math.factorial(len(key)) for key in self.keys)

    def holds(self, points: Array) -> Array:
        values = self.values(points)
        return np.all(
            [(np.diff(values[:, key]) > 0).all(axis=1) for key in self.keys] or [np.ones(len(points), bool)], axis=0
        )


def find_ordering(values: Callable[[Array], Array], modes: list[Mode], rng: np.random.Generator) -> Ordering:
    """`values` maps points to the user's scale. A twin of the first mode is as high, and permutes its values."""
    main, gaussian = modes[0]
    twins = [mode.point for mode, _ in modes[1:] if abs(mode.logp - main.logp) < SAME_HEIGHT]
    centre = values(main.point[None])[0]
    spread = values(gaussian.sample(_SPREAD_DRAWS, rng)[0]).std(axis=0)
    ordering = Ordering(values, [])
    while twins := [twin for twin in twins if ordering.holds(twin[None])[0]]:
        orbits = _orbits(centre, spread, values(np.array(twins)))
        if not orbits:
            break
        key = max(
            orbits, key=lambda key: (len(key), (np.diff(centre[key]) / (spread[key][1:] + spread[key][:-1])).min())
        )
        ordering = Ordering(values, [*ordering.keys, key])
    return ordering


def _orbits(centre: Array, spread: Array, twins: Array) -> list[Array]:
    """The sets of columns that the twins permute among themselves, each sorted by its value at the centre."""
    moves = (np.abs(twins[:, :, None] - centre) < _SAME_VALUE * spread).any(axis=0)
    linked = moves | moves.T | np.eye(len(centre), dtype=bool)
    for _ in range(_SQUARINGS):
        linked = linked @ linked
    orbits = [np.flatnonzero(row) for row in np.unique(linked, axis=0) if row.sum() > 1]
    ordered = [orbit[np.argsort(centre[orbit])] for orbit in orbits]
    return [key for key in ordered if (np.diff(centre[key]) > _DISTINCT * spread[key][1:]).all()]
