"""Draws of the latent block at any value of the hyperparameters.

The mean, sd and skewness are interpolated between nodes. The correlations are those of the nearest node.
"""

import itertools
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from pymc_laplace import progress, threads
from pymc_laplace.arrays import Array, blocks
from pymc_laplace.linalg.base import Factor
from pymc_laplace.methods.gaussian import LOG_2PI
from pymc_laplace.methods.inner import Node
from pymc_laplace.methods.surrogate import Surrogate

_BLOCK_ELEMENTS, _FEWEST_ROWS = 2**16, 32
_ALIKE = 0.1
"""Nodes whose sds differ by less than this share one factorisation."""
_FEW_WANTED = 200
_WORTH_THREADS = 4e6
_MOST_SKEW = 1.5


class _Sampler(NamedTuple):
    """`root` maps standard normal rows of that `width` to some coordinates' deviations, which have the given `sd`."""

    root: Callable[[Array], Array]
    width: int
    sd: Array
    log_peak: float = np.nan


class LatentDraws:
    def __init__(self, nodes: list[Node], surrogate: Surrogate | None) -> None:
        nodes = sorted(nodes, key=lambda node: -node.logp)
        self.centre, self._surrogate = nodes[0], surrogate
        size = len(self.centre.hyper)
        self.bulk = [node for node in nodes if node.logp > self.centre.logp - 3 - size / 2]
        self._nodes = nodes[: max(sum(node.logp > self.centre.logp - 12 - size for node in nodes), 2 * size + 2)]
        self._anchors = self._distinct(self._nodes)
        self._is_skewed = any(np.abs(node.skew).max() > 0.05 for node in self.bulk)

    @staticmethod
    def _distinct(nodes: list[Node]) -> list[Node]:
        """Those that differ from all before them in a marginal or a conditional sd."""
        anchors: list[Node] = []
        known = np.full((1, 2 * len(nodes[0].sd)), np.inf)
        for node in nodes:
            log_sds = np.log(np.append(node.sd, node.precision.diagonal() ** -0.5))
            if np.abs(known - log_sds).max(axis=1).min() > _ALIKE:
                anchors, known = [*anchors, node], np.vstack([known, log_sds])
        return anchors

    def _moments(self, own: Array) -> Callable[[Array], tuple[Array, ...]]:
        """A map from the hyperparameters to weights on the nodes, and so to the moments of the `own` coordinates."""
        size = len(self.centre.mean)
        tables = [
            np.array([np.broadcast_to(moment(node), size)[own] for node in self._nodes])
            for moment in (lambda n: n.mean, lambda n: n.sd * n.stretch, lambda n: n.skew)[: 2 + self._is_skewed]
        ]
        return lambda weights: tuple(weights @ table for table in tables)

    def fill(self, points: Array, columns: Array, own: Array, hyper: Array, rng: np.random.Generator) -> Array:
        """Write draws of the latent coordinates `own` into `columns`. Returns their log density given `hyper`."""
        logq, moments = np.zeros(len(points)), self._moments(own)
        if not len(own):
            return logq
        runs = _runs(columns)
        weights, nearest = np.ones((len(points), 1)), np.zeros(len(points), int)
        if self._surrogate:
            weights = self._surrogate.interpolator(self._nodes, np.eye(len(self._nodes)))(hyper)
            nearest = self._surrogate.nearest(self._anchors, hyper)

        def write(sampler: _Sampler, rows: Array, seed: int) -> None:
            noise = np.random.default_rng(seed).standard_normal((len(rows), sampler.width))
            values, log_slope = _shaped(sampler.root(noise), sampler.sd, *moments(weights[rows]))
            for source, destination in runs:
                points[rows, destination] = values[:, source]
            logq[rows] = sampler.log_peak - 0.5 * np.einsum("ij,ij->i", noise, noise) - log_slope

        with threads.mapper(len(points) * len(own) > _WORTH_THREADS) as each:
            for index in np.unique(nearest):
                sampler, members = _sampler(self._anchors[index], own), np.flatnonzero(nearest == index)
                parts = [
                    members[block]
                    for block in blocks(len(members), max(_FEWEST_ROWS, _BLOCK_ELEMENTS // sampler.width))
                ]
                for _ in each(partial(write, sampler), parts, rng.integers(2**63, size=len(parts))):
                    progress.advance(index + 1, len(self._anchors))
        return logq


def _runs(columns: Array) -> list[tuple[slice, slice]]:
    """Each run of consecutive columns, as a slice of `columns` and as the slice that it names."""
    ends = [0, *np.flatnonzero(np.diff(columns) != 1) + 1, len(columns)]
    return [(slice(a, b), slice(columns[a], columns[b - 1] + 1)) for a, b in itertools.pairwise(ends)]


def _sampler(anchor: Node, own: Array) -> _Sampler:
    factor: Factor | None = anchor.precision.factor()
    assert factor is not None
    if len(own) == factor.size:
        return _Sampler(factor.root, factor.size, anchor.sd, 0.5 * (factor.log_det - factor.size * LOG_2PI))
    if len(own) > _FEW_WANTED:
        return _Sampler(lambda noise: factor.root(noise)[:, own], factor.size, anchor.sd[own])
    units = np.zeros((len(own), factor.size))
    units[np.arange(len(own)), own] = 1
    root = np.linalg.qr(factor.whiten(units).T, mode="r")
    return _Sampler(lambda noise: noise @ root, len(own), anchor.sd[own])


def _shaped(deviations: Array, own_sd: Array, mean: Array, sd: Array, skew: Array | None = None) -> tuple[Array, Array]:
    """Gaussian deviations given other moments, and the log Jacobian. Skewness comes from a shifted log-normal."""
    ratio = np.clip(sd / own_sd, 0.05, 4)
    if skew is None:
        return mean + deviations * ratio, np.log(ratio).sum(axis=1)
    bend = np.clip(skew, -_MOST_SKEW, _MOST_SKEW, out=skew)
    bend /= 3 + 0.17 * np.square(bend)
    bend += 1e-9
    exponent = bend * (deviations / own_sd - bend / 2)
    ratio /= 1 + 0.26 * np.square(bend)  # the sd of the bent scores, to 0.1%
    return mean + np.expm1(exponent) * (ratio * own_sd / bend), np.log(ratio).sum(axis=1) + exponent.sum(axis=1)
