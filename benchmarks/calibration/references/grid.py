"""Truth for up to four scalars, from a grid over the whole range of their priors.

An axis is the normal score of a parameter's prior, so that a heavy tail costs no more points than a light one. Its
points crowd around the posterior and thin out geometrically, so no arm, plateau or mode lies outside the grid.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import count
from types import MappingProxyType
from typing import NamedTuple, Self

import numpy as np
from numpy.random import Generator
from scipy import stats
from scipy.special import logsumexp, ndtr, softmax

from benchmarks.calibration.references.quadrature import Priors
from benchmarks.calibration.references.sample import Draws, Sample, map_chunks, resample
from benchmarks.calibration.truth import Distribution

# Takes the parameters by name, as arrays that broadcast and end in an axis of length 1. Returns terms along that axis.
type LogLikelihood = Callable[..., np.ndarray]

POINTS = {1: 20_000, 2: 160, 3: 48, 4: 22}  # along each axis of the first grid, by the number of axes
DRAWS = 2**17  # from the first grid
REACH = 6.0  # of the first grid, which leaves out 2e-9 of a prior's mass
FINER, WIDER = 1.4, 1.1  # from one grid to the next
ZOOMS = 5  # each narrows the crowded part of an axis up to tenfold
TEMPERING = 0.7  # a proposal flatter than the grid covers ridges that pass between the cells' centres


class Axis(NamedTuple):
    """Cells from -reach to reach: even within `scale` of `centre`, and growing geometrically beyond."""

    points: int
    reach: float
    centre: float = 0.0
    scale: float = 3.0

    @property
    def midpoints(self) -> np.ndarray:
        return np.arange(self.points) + 0.5

    def at(self, position: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The value and the width of a cell, at a position between 0 and `points`."""
        start, end = np.arcsinh((np.array([-self.reach, self.reach]) - self.centre) / self.scale)
        step = (end - start) / self.points
        angle = start + step * position
        return self.centre + self.scale * np.sinh(angle), step * self.scale * np.cosh(angle)

    def around(self, mass: np.ndarray) -> Self:
        """Crowded within two sds of the mean, given each cell's mass."""
        values, widths = self.at(self.midpoints)
        mean = mass @ values
        return self._replace(centre=mean, scale=2 * np.sqrt(mass @ ((values - mean) ** 2 + widths**2 / 12)))

    def refined(self, level: int) -> Self:
        return self._replace(points=round(self.points * FINER**level), reach=self.reach * WIDER**level)


class Grid(NamedTuple):
    priors: Priors
    axes: Sequence[Axis]

    @classmethod
    def around_posterior(cls, priors: Priors, log_likelihood: LogLikelihood, points: Mapping[str, int]) -> Self:
        grid = cls(priors, [Axis(points.get(name, POINTS[len(priors)]), REACH) for name in priors])
        for _ in range(ZOOMS):
            marginals = stats.contingency.margins(softmax(grid.log_mass(log_likelihood)))
            grid = cls(priors, [axis.around(mass.ravel()) for axis, mass in zip(grid.axes, marginals, strict=True)])
        return grid

    @property
    def mesh(self) -> Sequence[np.ndarray]:
        return np.ix_(*(axis.midpoints for axis in self.axes))

    def refined(self, level: int) -> Self:
        return self._replace(axes=[axis.refined(level) for axis in self.axes])

    def at(self, positions: Sequence[np.ndarray]) -> tuple[Draws, np.ndarray, np.ndarray]:
        """The parameters, the log prior density of their normal scores, and the log volume of a cell."""
        scores, widths = zip(*map(Axis.at, self.axes, positions), strict=True)
        parameters = dict(zip(self.priors, map(_quantile, self.priors.values(), scores), strict=True))
        return parameters, sum(map(stats.norm.logpdf, scores)), sum(map(np.log, widths))

    def log_mass(self, log_likelihood: LogLikelihood) -> np.ndarray:
        parameters, log_prior, log_volume = self.at(self.mesh)
        return log_prior + log_volume + total(log_likelihood, **parameters)

    def scatter(self, mass: np.ndarray, size: int, rng: Generator) -> tuple[tuple[np.ndarray, ...], list[np.ndarray]]:
        """Cells in proportion to their mass, and a position within each."""
        cells = np.unravel_index(resample(mass.ravel(), size, rng)[0], mass.shape)
        return cells, [index + rng.random(size) for index in cells]


def grid_samples(
    priors: Priors, log_likelihood: LogLikelihood, points: Mapping[str, int] = MappingProxyType({})
) -> Iterator[Sample]:
    """From ever finer and wider grids. A grid only proposes the draws, which are weighted by their exact density."""
    rng, first = np.random.default_rng(0), Grid.around_posterior(priors, log_likelihood, points)
    for level in count():
        grid, size = first.refined(level), DRAWS * 2**level
        log_volume = grid.at(grid.mesh)[2]
        proposal = softmax(TEMPERING * (grid.log_mass(log_likelihood) - log_volume) + log_volume)
        cells, positions = grid.scatter(proposal, size, rng)
        nodes, log_prior, log_volume = grid.at(positions)
        log_density = log_prior + map_chunks(lambda **chunk: total(log_likelihood, **chunk), nodes)
        log_weights = log_density + log_volume - np.log(size * proposal[cells])
        weights = softmax(log_weights)
        kept, ess = resample(weights, size, rng)
        draws = {name: values[kept] for name, values in nodes.items()}
        yield Sample(draws, ess, logsumexp(log_weights), np.sqrt(size) * weights.std())


def total(log_likelihood: LogLikelihood, **parameters: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore", divide="ignore"):  # far cells have no mass
        return log_likelihood(**as_columns(parameters)).sum(axis=-1)


def as_columns(parameters: Draws) -> Draws:
    return {name: values[..., None] for name, values in parameters.items()}


def _quantile(prior: Distribution, score: np.ndarray) -> np.ndarray:
    """Each half from its own tail, where small probabilities keep their digits."""
    values, upper = np.empty_like(score), score > 0
    values[upper], values[~upper] = prior.isf(ndtr(-score[upper])), prior.ppf(ndtr(score[~upper]))
    return values
