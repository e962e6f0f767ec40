"""The values over which each discrete element is summed. An endless support is cut to a window, which may grow."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pymc_laplace.density.bound import BoundModel
from pymc_laplace.density.labels import element_label
from pymc_laplace.density.space import Variable
from pymc_laplace.density.start import possible_values
from pymc_laplace.errors import LaplaceError
from pymc_laplace.support.arrays import Array
from pymc_laplace.tape import Node, Program, limits

MOST_CONFIGURATIONS = 100_000
"""Of the values that are enumerated together."""
_REACH, _POISSON_SDS = 16, 4
"""A first window spans so many values and sds around the start."""
_PRIOR_DRAWS, _WIDEST_PRIOR, _FEW = 1_000, 4_000, 2
"""For a variable with so few elements, it also spans these draws of the prior, within this distance of the start."""
_BANDS = 8
"""The masses in a window's two outermost bands, of so many, show how fast the tail falls."""
_REMAINDER = 1e-5
"""The mass that all cuts together may lose."""


@dataclass(frozen=True)
class Window:
    """Flat arrays in the tape's order. `least` and `most` are the support's own ends, which may be infinite."""

    low: Array
    high: Array
    least: Array
    most: Array

    @property
    def counts(self) -> Array:
        return (self.high - self.low + 1).astype(int)

    @property
    def log_count(self) -> float:
        return float(np.log(self.counts).sum())

    @property
    def is_cut(self) -> bool:
        return bool((self.low > self.least).any() or (self.high < self.most).any())

    def widened(self, values: Array, chances: Array) -> Window:
        """Twice as wide on a side where the posterior leaves too much outside. Its rows are possible values.

        A tail that goes on falling at least as fast as at the edge is bounded by a geometric series.
        """
        band, growth = np.maximum(self.counts // _BANDS, 1), []
        for gaps, is_cut in ((values - self.low, self.low > self.least), (self.high - values, self.high < self.most)):
            outer, inner = ((chances * (gaps // band == k)).sum(axis=0)[is_cut] for k in (0, 1))
            remainder = np.where(outer > 0, outer**2 / np.maximum(inner - outer, 0), 0).sum()
            growth.append(self.counts * (remainder > _REMAINDER / 2))
        if not np.any(growth):
            return self
        return replace(
            self, low=np.maximum(self.low - growth[0], self.least), high=np.minimum(self.high + growth[1], self.most)
        )


type Windows = Mapping[Variable, Window]


def digits(counts: Array, total: int, strides: Array | None = None) -> Array:
    """The first `total` configurations, as rows. By default the first element changes fastest."""
    strides = np.cumprod(counts) // counts if strides is None else strides
    return np.arange(total)[:, None] // strides % counts


def configurations(windows: Windows, variables: Sequence[Variable]) -> list[Array]:
    """For each variable, its values in every configuration of them all, as a batch of the tape."""
    counts = np.concatenate([np.zeros(0, int), *(windows[variable].counts for variable in variables)])
    parts = np.hsplit(digits(counts, math.prod(counts.tolist())), np.cumsum([variable.size for variable in variables]))
    pairs = zip(variables, parts, strict=False)
    return [(windows[v].low + part).reshape(-1, *v.node.shape).astype(v.node.dtype) for v, part in pairs]


def can_enumerate(windows: Windows, variables: Sequence[Variable]) -> bool:
    return sum(windows[variable].log_count for variable in variables) <= math.log(MOST_CONFIGURATIONS + 0.5)


def first_windows(bound: BoundModel, guess: Array, rng: np.random.Generator) -> Windows:
    windows, start = dict[Variable, Window](), None
    for variable in (variable for variable in bound.space.variables if variable.is_discrete):
        least, most = _support(bound, variable, windows)
        windows[variable] = Window(least, most, least, most)
        if not (most - least < MOST_CONFIGURATIONS).all():
            start = possible_values(bound, guess) if start is None else start
            windows[variable] = _around(bound, variable, windows[variable], start, rng)
    return windows


def _support(bound: BoundModel, variable: Variable, known: Windows) -> tuple[Array, Array]:
    ends = np.full((2, variable.size), np.inf)
    for elements, value, is_upper in limits(bound.terms[variable.rv], variable.node):
        if (values := _all_values(bound, value, known)) is not None:
            widest = np.floor((values if is_upper else -values).max(axis=0))
            np.fmin.at(ends[int(is_upper)], elements.ravel(), np.broadcast_to(widest, elements.shape).ravel())
    if len(empty := np.flatnonzero((-ends[0] > ends[1]).reshape(variable.node.shape).T)):
        label = element_label(bound.model, variable.name, variable.shape, empty[0])
        raise LaplaceError(f"`{label}` has an empty support: its lower bound lies above its upper one.")
    return -ends[0], ends[1]


def _all_values(bound: BoundModel, node: Node, known: Windows) -> Array | None:
    """If it reads only a few discrete variables, as the second of two change points reads the first."""
    parents = bound.space.behind([node])
    if not all(parent in known and not known[parent].is_cut for parent in parents) or not can_enumerate(known, parents):
        return None
    return Program([parent.node for parent in parents], [node])(*configurations(known, parents))[0]


def _around(bound: BoundModel, variable: Variable, support: Window, start: Array, rng: np.random.Generator) -> Window:
    values = start[bound.space.spans[variable]]
    if variable.size <= _FEW:
        drawn = bound.prior_points(_PRIOR_DRAWS, rng)[:, bound.space.spans[variable]].ravel()
        values = np.append(values, drawn[np.abs(drawn - values.mean()) < _WIDEST_PRIOR])
    reach = np.ceil(_REACH + _POISSON_SDS * np.sqrt(np.abs(values).max()))
    low, high = values.min() - reach, values.max() + reach
    if 0 < low < MOST_CONFIGURATIONS / 2:  # a count may have a mode of its own at zero
        low = -_REACH
    return replace(
        support, low=np.clip(low, support.least, support.most), high=np.clip(high, support.least, support.most)
    )
