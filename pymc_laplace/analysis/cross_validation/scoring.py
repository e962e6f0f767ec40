"""Every fold's score, by the cheapest way that is accurate enough."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pymc_laplace.analysis.cross_validation import integration
from pymc_laplace.analysis.cross_validation.folds import Folds
from pymc_laplace.analysis.cross_validation.locality import Locality, Team
from pymc_laplace.analysis.cross_validation.refits import Refits
from pymc_laplace.analysis.cross_validation.weighing import Draws, Scores, Weigher, log_means, weighed
from pymc_laplace.analysis.fitted import Fitted
from pymc_laplace.density.density import impossible_if_nan
from pymc_laplace.density.discrete.windows import first_windows
from pymc_laplace.errors import LaplaceError
from pymc_laplace.support import progress
from pymc_laplace.support.arrays import Array, blocks
from pymc_laplace.tape import Node, add

_PROBES, _STRETCH = 32, 2.5
"""So many draws, this much further from their mean, show a wall that a fold puts up."""
_EVALUATIONS = 10
"""About what integration takes for each draw."""
_MOST_VALUES = 200
"""Of a discrete value that is summed over."""


class Scored(NamedTuple):
    """For each fold. `in_sample` is its log predictive density under the full posterior."""

    scores: Scores
    methods: Array
    in_sample: Array


class Scoring:
    def __init__(self, folds: Folds, draws: Draws, rng: np.random.Generator) -> None:
        self._folds, self._draws, self._rng, self._locality = folds, draws, rng, Locality(folds)
        self._scores = Scores(*np.full((2, folds.count), np.nan))
        self._methods = np.full(folds.count, "refit", "U10")

    def run(self, fitted: Fitted, label: Callable[[int], str]) -> Scored:
        folds, space = self._folds, self._folds.bound.space
        everything = folds.function([folds.totals(np.arange(folds.count))])
        cost, is_open = everything.program.cost, ~self._has_wall(everything.flat)
        progress.stage("Weighing the draws")
        plain = np.flatnonzero(is_open & ~self._locality.has_discrete if space.is_discrete.any() else is_open)
        self._keep(plain, "weights", weighed(lambda x: self._plain(plain[x]), len(plain), cost, self._draws))
        progress.stage("Integrating out each fold's own parameters")
        for team in self._locality.teams(np.flatnonzero(is_open & np.isnan(self._scores.values))):
            self._integrate(team)
        self._refit(fitted, label)
        return Scored(self._scores, self._methods, log_means(everything.flat, folds.count, cost, self._draws))

    def _keep(self, folds: Array, method: str, found: Scores) -> None:
        self._scores.values[folds], self._scores.errors[folds] = found
        self._methods[folds[~np.isnan(found.values)]] = method

    def _has_wall(self, likelihood: Weigher) -> Array:
        """Weights cannot see mass beyond a bound that only the fold sets, as a largest value does for a Uniform."""
        points, space = self._draws.points, self._folds.bound.space
        centre, probes = points.mean(axis=0), points[:: -(-len(points) // _PROBES)]
        probes = np.where(space.is_discrete, probes, centre + _STRETCH * np.array([[[1]], [[-1]]]) * (probes - centre))
        probes = probes.reshape(-1, space.size)
        return np.any([~(likelihood(probes[x]) > -np.inf).all(axis=0) for x in blocks(len(probes), 4)], axis=0)

    def _plain(self, chosen: Array) -> Weigher:
        likelihood = self._folds.function([self._folds.totals(chosen)])
        return lambda points: -likelihood.flat(points)

    def _integrands(self, team: Team, chosen: Array) -> tuple[integration.Integrand, integration.Integrand]:
        """Outside the chosen members' folds, and with them."""
        others, own, coordinates = *team.nodes(chosen), team.coordinates[chosen]

        def integrand(node: Node) -> integration.Integrand:
            function = self._folds.function([node])

            def evaluate(points: Array, values: Array) -> Array:
                points = points.copy()
                points[:, coordinates] = values
                return impossible_if_nan(function(points)[0])

            return evaluate

        return integrand(others), integrand(add(others, own))

    def _integrate(self, team: Team) -> None:
        count, bound = len(team.members), self._folds.bound
        cost = _EVALUATIONS * self._folds.function(team.nodes(np.arange(count))).program.cost
        if bound.space.is_discrete[team.coordinates[0, 0]]:
            low, high = self._supports()[:, team.coordinates[:, 0]]
            if not (high - low < _MOST_VALUES).all():
                return

            def weigher(chosen: Array) -> Weigher:
                return integration.enumerated(*self._integrands(team, chosen), low[chosen], high[chosen])
        else:
            integrands = self._integrands(team, np.arange(count))
            made = integration.integrated(*integrands, self._draws.points, team.coordinates)

            def weigher(chosen: Array) -> Weigher:
                return made(chosen, *self._integrands(team, chosen), self._rng)

        self._keep(team.members, "integrated", weighed(weigher, count, cost, self._draws))

    def _supports(self) -> Array:
        """The least and the greatest value of each discrete coordinate."""
        bound = self._folds.bound
        ends = np.zeros((2, bound.space.size))
        for variable, window in first_windows(bound, self._draws.points[0], self._rng).items():
            ends[:, bound.space.places(variable)] = window.least, window.most
        return ends

    def _refit(self, fitted: Fitted, label: Callable[[int], str]) -> None:
        if not len(pending := np.flatnonzero(np.isnan(self._scores.values))):
            return
        refits = Refits(self._folds, fitted, self._draws.points, self._rng)
        for done, fold in enumerate(pending.tolist(), start=1):
            progress.stage(f"Refitting fold {done} of {len(pending)}")
            try:
                self._scores.values[fold], self._scores.errors[fold] = refits.score(fold)
            except LaplaceError as error:
                raise LaplaceError(f"The model cannot be fitted without {label(fold)}. {error}") from error
