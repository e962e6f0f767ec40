"""The latent block's distribution at any value of the hyperparameters.

The mean, sd and skewness are interpolated between nodes. The correlations are those of the nearest node.
"""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from pymc_laplace.contracts.approximation import Image, log_normal
from pymc_laplace.linalg.base import Factor
from pymc_laplace.linalg.dense import DenseFactor
from pymc_laplace.methods.nested.marginal import HyperNode
from pymc_laplace.methods.nested.skew import Skew, bend_for
from pymc_laplace.methods.nested.surrogate import Surrogate
from pymc_laplace.support import elementary, progress, threads
from pymc_laplace.support.arrays import Array, blocks

_CACHE_ELEMENTS, _FEWEST_ROWS = 2**16, 32
"""Blocks stay in cache, but have enough rows to repay reading a factor."""
_ALIKE = 0.1
"""Nodes whose sds differ by under about 10% share one factorisation, which gives only the correlations."""
_SYMMETRIC = 0.05
"""A skewness below this moves a tail quantile by under 0.015 sd."""
_BULK, _INTERPOLATED = 3, 12
"""How far below the top, beside an allowance for the dimension, a node counts as typical and as worth interpolating."""
_FEW_WANTED = 200
"""So few coordinates are drawn from their own dense covariance."""
_WORTH_THREADS = 4e6
"""So many numbers take some tens of milliseconds to draw, which repays starting threads."""
_CACHED_NUMBERS, _ENTRIES_PER_ROW = 2e7, 200
"""A budget of 160 MB for factors, and a guess at the fill of a sparse one."""
_SD_RATIO = (0.05, 4)
"""Far from the nodes, an interpolated sd may not stray further than this from the nearest one's."""
_ENTRIES_PER_CALL = 1e4
"""Roughly the matrix entries that cost as much as one call from Python. It affects only speed."""


class _Marginals(NamedTuple):
    """For each draw and coordinate."""

    mean: Array
    sd: Array
    skew: Skew | None

    def at(self, scores: Array) -> tuple[Array, Array]:
        """The values, and their slopes in the scores."""
        if self.skew is None:
            return self.mean + self.sd * scores, self.sd
        bent = self.skew(scores)
        return self.mean + self.sd * bent.values, self.sd * bent.slopes

    def scores(self, values: Array) -> Array:
        standard = (values - self.mean) / self.sd
        return self.skew.invert(standard) if self.skew else standard


class _Correlations:
    """Each row's factor, as a map from noise to standard scores. `rows` lists those that share each factor."""

    def __init__(self, factors: list[Factor], rows: list[Array], sd: Array) -> None:
        self._parts, self._sd = list(zip(factors, rows, strict=True)), sd
        self.log_volume = -np.log(sd).sum(axis=1)
        for factor, own in self._parts:
            self.log_volume[own] -= factor.log_det / 2
        self._stack: Array | None = None
        # One product with a stack of small matrices is quicker than a call for each.
        are_small = sd.size * sd.shape[1] < _ENTRIES_PER_CALL * len(factors)
        if len(factors) > 1 and are_small and isinstance(factors[0], DenseFactor):
            self._stack = np.empty((*sd.shape, sd.shape[1]))
            for factor, own in self._parts:
                self._stack[own] = factor.inverse  # type: ignore[attr-defined]

    def _each(self, operation: str, array: Array) -> Array:
        result = np.empty_like(array)
        for factor, own in self._parts:
            result[own] = getattr(factor, operation)(array[own])
        return result

    def scores(self, noise: Array) -> Array:
        return (self._each("root", noise) if self._stack is None else (noise[:, None] @ self._stack)[:, 0]) / self._sd

    def pull(self, slopes: Array) -> Array:
        slopes = slopes / self._sd
        return self._each("whiten", slopes) if self._stack is None else (self._stack @ slopes[:, :, None])[:, :, 0]

    def noise(self, scores: Array) -> Array:
        return self._each("unroot", scores * self._sd)


class Conditioned:
    """The latent block for each of some hyperparameters, as a map of its noise."""

    def __init__(self, marginals: _Marginals, correlations: _Correlations) -> None:
        self._marginals, self._correlations = marginals, correlations

    def __call__(self, noise: Array) -> Image:
        correlations, skew = self._correlations, self._marginals.skew
        scores = correlations.scores(noise)
        values, slopes = self._marginals.at(scores)
        return Image(
            values,
            correlations.log_volume + np.log(slopes).sum(axis=1),
            lambda gradients: correlations.pull(gradients * slopes),
            lambda gradients: correlations.pull(gradients * slopes + (skew.log_slope_gradient(scores) if skew else 0)),
        )

    def invert(self, values: Array) -> Array:
        return self._correlations.noise(self._marginals.scores(values))


class _Sampler(NamedTuple):
    """`root` maps standard normal rows of that `width` to some coordinates' deviations, which have the given `sd`."""

    root: Callable[[Array], Array]
    width: int
    sd: Array
    log_volume: float = np.nan


class Latent(ABC):
    """The moments are tabulated at `nodes`, best first, and the correlations are those of the `anchors`."""

    def __init__(self, nodes: list[HyperNode], anchors: list[HyperNode], is_skewed: bool) -> None:
        self.nodes, self.centre, self._anchors, self.is_skewed = nodes, nodes[0], anchors, is_skewed
        width = len(self.centre.mean)
        self._tables = [np.array([node.mean for node in nodes]), np.array([node.sd * node.stretch for node in nodes])]
        if is_skewed:
            self._tables.append(bend_for(np.array([np.broadcast_to(node.skew, width) for node in nodes])))
        cached = max(2, int(_CACHED_NUMBERS / min(width**2, _ENTRIES_PER_ROW * width)))
        self._factor = lru_cache(cached)(partial(_factor, anchors))

    @abstractmethod
    def _place(self, hyper: Array) -> tuple[Array, Array]:
        """Each row's weights on the rows of the tables, and its anchor."""

    def given(self, hyper: Array) -> Conditioned:
        weights, nearest = self._place(hyper)
        used, position = np.unique(nearest, return_inverse=True)
        anchor_sd = np.array([self._anchors[index].sd for index in used])[position]
        rows = [np.flatnonzero(nearest == index) for index in used]
        correlations = _Correlations([self._factor(index) for index in used], rows, anchor_sd)
        return Conditioned(_marginals(self._tables, weights, anchor_sd), correlations)

    def fill(
        self, points: Array, columns: Array, own: Array, hyper: Array, rng: np.random.Generator, logq: Array | None
    ) -> None:
        """Write draws of the latent coordinates `own` into `columns`, and add their log density to any `logq`."""
        if not len(own):
            return
        weights, nearest = self._place(hyper)
        runs = _runs(columns)
        tables = [table[:, own] for table in self._tables]

        def write(sampler: _Sampler, rows: Array, seed: int) -> None:
            noise = np.random.default_rng(seed).standard_normal((len(rows), sampler.width))
            values, slopes = _marginals(tables, weights[rows], sampler.sd).at(sampler.root(noise) / sampler.sd)
            for source, destination in runs:
                points[rows, destination] = values[:, source]
            if logq is not None:
                logq[rows] += log_normal(noise) - sampler.log_volume - elementary.log(slopes).sum(axis=1)

        with threads.mapper(len(points) * len(own) > _WORTH_THREADS) as each:
            for index in np.unique(nearest):
                sampler = _sampler(self._factor(index), self._anchors[index].sd, own)
                members = np.flatnonzero(nearest == index)
                length = max(_FEWEST_ROWS, _CACHE_ELEMENTS // sampler.width)
                parts = [members[block] for block in blocks(len(members), length)]
                for _ in each(partial(write, sampler), parts, rng.integers(2**63, size=len(parts))):
                    progress.advance(index + 1, len(self._anchors))


class Listed(Latent):
    """At the nodes' own hyperparameters only."""

    def __init__(self, nodes: list[HyperNode], is_skewed: bool) -> None:
        super().__init__(nodes, nodes, is_skewed)

    def _place(self, hyper: Array) -> tuple[Array, Array]:
        nearest = np.abs(hyper[:, None] - [node.hyper for node in self.nodes]).sum(axis=2).argmin(axis=1)
        return np.eye(len(self.nodes))[nearest], nearest


class Interpolated(Latent):
    def __init__(self, nodes: list[HyperNode], surrogate: Surrogate) -> None:
        nodes = sorted(nodes, key=lambda node: -node.logp)
        near = sum(node.logp > nodes[0].logp - _INTERPOLATED - surrogate.size for node in nodes)
        nodes = nodes[: max(near, 2 * surrogate.size + 2)]
        super().__init__(nodes, _distinct(nodes), is_skewed(nodes))
        self._weights, coefficients = surrogate.interpolator(nodes, np.hstack(self._tables))
        self._surrogate = surrogate
        self._tables = [*map(np.ascontiguousarray, np.hsplit(coefficients, len(self._tables)))]

    def _place(self, hyper: Array) -> tuple[Array, Array]:
        return self._weights(hyper), self._surrogate.nearest(self._anchors, hyper)


def typical(nodes: list[HyperNode]) -> list[HyperNode]:
    return [node for node in nodes if node.logp > nodes[0].logp - _BULK - len(node.hyper) / 2]


def is_skewed(nodes: list[HyperNode]) -> bool:
    return any(np.abs(node.skew).max() > _SYMMETRIC for node in typical(nodes))


def _distinct(nodes: list[HyperNode]) -> list[HyperNode]:
    """Those that differ from all before them in a marginal or a conditional sd."""
    anchors: list[HyperNode] = []
    known = np.full((1, 2 * len(nodes[0].sd)), np.inf)
    for node in nodes:
        log_sds = np.log(np.append(node.sd, node.precision.diagonal() ** -0.5))
        if np.abs(known - log_sds).max(axis=1).min() > _ALIKE:
            anchors, known = [*anchors, node], np.vstack([known, log_sds])
    return anchors


def _factor(anchors: list[HyperNode], index: int) -> Factor:
    """Nodes keep only their precision, which takes far less memory."""
    factor = anchors[index].precision.factor()
    assert factor is not None
    return factor


def _marginals(tables: list[Array], weights: Array, anchor_sd: Array) -> _Marginals:
    mean, sd, *bend = (weights @ table for table in tables)
    sd = np.clip(sd, _SD_RATIO[0] * anchor_sd, _SD_RATIO[1] * anchor_sd, out=sd)
    return _Marginals(mean, sd, Skew(*bend) if bend else None)


def _runs(columns: Array) -> list[tuple[slice, slice]]:
    """Each run of consecutive columns, as a slice of `columns` and as the slice that it names."""
    ends = [0, *np.flatnonzero(np.diff(columns) != 1) + 1, len(columns)]
    return [(slice(a, b), slice(columns[a], columns[b - 1] + 1)) for a, b in itertools.pairwise(ends)]


def _sampler(factor: Factor, sd: Array, own: Array) -> _Sampler:
    if len(own) == factor.size:
        return _Sampler(factor.root, factor.size, sd, -factor.log_det / 2 - np.log(sd).sum())
    if len(own) > _FEW_WANTED:
        return _Sampler(lambda noise: factor.root(noise)[:, own], factor.size, sd[own])
    root = np.linalg.qr(factor.whiten((own[:, None] == np.arange(factor.size)).astype(float)).T, mode="r")
    return _Sampler(lambda noise: noise @ root, len(own), sd[own])
