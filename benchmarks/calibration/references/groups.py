"""Truth for counts in groups that each have one linear predictor, however skewed its posterior.

Given the few shared parameters, which lie on a grid, the groups are independent. Each is integrated along a lattice
that reaches far beyond any link's range. Groups with the same data are integrated once.
"""

from collections.abc import Callable, Iterator
from itertools import count
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.special import logsumexp, softmax

from benchmarks.calibration.references.grid import Axis, Grid, as_columns
from benchmarks.calibration.references.quadrature import Priors
from benchmarks.calibration.references.sample import Sample

LATTICE = Axis(points=2000, reach=80.0)  # steps of 0.012 near zero
POINTS = 40  # along each axis of the first grid
DRAWS = 2**17


class Groups(NamedTuple):
    """Both functions take the predictor along a last axis, and the shared parameters as a grid gives them."""

    log_prior: Callable[..., np.ndarray]  # of a group's predictor, up to a constant
    statistics: np.ndarray  # groups × k
    terms: Callable[..., np.ndarray]  # ... × k × predictors: a group's log likelihood is `statistics[group] @ terms`
    shared: Callable[..., np.ndarray]  # the rest of the log likelihood, of the shared parameters alone


class _Tables(NamedTuple):
    """The prior and each distinct group's likelihood, along the lattice."""

    prior: np.ndarray  # ... × lattice
    likelihood: np.ndarray  # ... × distinct groups × lattice, scaled to a peak of 1
    log_marginals: np.ndarray  # the terms of the shared parameters' log likelihood


def group_samples(groups: Groups, priors: Priors, kept: np.ndarray) -> Iterator[Sample]:
    """Of the shared parameters, and of the kept groups' "predictor", from ever finer and wider grids and lattices."""
    distinct, pattern, counts = np.unique(groups.statistics, axis=0, return_inverse=True, return_counts=True)

    def tabulate(lattice: Axis, **shared: np.ndarray) -> _Tables:
        predictor, widths = lattice.at(lattice.midpoints)
        prior = softmax(groups.log_prior(predictor, **shared) + np.log(widths), axis=-1)
        log_likelihood = distinct @ groups.terms(predictor, **shared)
        peak = log_likelihood.max(axis=-1)
        likelihood = np.exp(log_likelihood - peak[..., None])
        with np.errstate(divide="ignore"):  # far cells have no mass
            log_marginals = np.log(likelihood @ prior[..., None])[..., 0] + peak
        return _Tables(prior, likelihood, (log_marginals @ counts)[..., None] + groups.shared(**shared))

    points = dict.fromkeys(priors, POINTS)
    first = Grid.around_posterior(priors, lambda **shared: tabulate(LATTICE, **shared).log_marginals, points)
    rng = np.random.default_rng(0)
    for level in count():
        grid, lattice = first.refined(level), LATTICE.refined(level)
        centres, log_prior, log_volume = grid.at(grid.mesh)
        tables = tabulate(lattice, **as_columns(centres))
        log_mass = log_prior + log_volume + tables.log_marginals[..., 0]
        cells, positions = grid.scatter(softmax(log_mass), DRAWS, rng)
        predictor = lattice.at(_draw_positions(tables, pattern[kept], np.ravel_multi_index(cells, log_mass.shape), rng))
        yield Sample(grid.at(positions)[0] | {"predictor": predictor[0]}, DRAWS, logsumexp(log_mass))


def _draw_positions(tables: _Tables, patterns: np.ndarray, cells: np.ndarray, rng: Generator) -> np.ndarray:
    """For each draw's cell of the grid, a position on the lattice for each of the patterns."""
    shape, edges = tables.log_marginals.shape[:-1], np.arange(1, tables.prior.shape[-1] + 1)
    prior = np.broadcast_to(tables.prior, (*shape, len(edges)))
    likelihood = np.broadcast_to(tables.likelihood, (*shape, *tables.likelihood.shape[-2:]))
    positions, order = np.empty((len(cells), len(patterns))), np.argsort(cells)
    distinct, starts = np.unique(cells[order], return_index=True)
    for cell, rows in zip(distinct, np.split(order, starts[1:]), strict=True):
        index = np.unravel_index(cell, shape)
        for column, cumulative in enumerate(np.cumsum(prior[index] * likelihood[index][patterns], axis=-1)):
            positions[rows, column] = np.interp(cumulative[-1] * rng.random(len(rows)), cumulative, edges)
    return positions
