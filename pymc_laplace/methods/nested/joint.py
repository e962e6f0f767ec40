"""The nested approximation as a distribution over all parameters. Its conditions are the charted hyperparameters."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import special

from pymc_laplace.checks.monte_carlo import FEWEST_EFFECTIVE, resampled_check
from pymc_laplace.checks.psis import resample
from pymc_laplace.contracts.approximation import Image, Map, Sample, Transport
from pymc_laplace.contracts.fit import Check, Estimate
from pymc_laplace.methods.importance.adaptation import adaptive_sample
from pymc_laplace.methods.importance.mixture import Component, Mixture
from pymc_laplace.methods.importance.weighting import weigh
from pymc_laplace.methods.nested.conditional import Split, whole
from pymc_laplace.methods.nested.exploration import Explored
from pymc_laplace.methods.nested.latent import Latent, Listed
from pymc_laplace.methods.nested.marginal import HyperNode, NodeSource
from pymc_laplace.support.arrays import Array

_SURPLUS, _MOST_EFFECTIVE = 1.5, 30_000
"""Effective draws of the hyperparameters for each one wanted, so that few are repeated, and the most that matter."""
_POOL_EFFECTIVE, _SMALL_SHARE = 3 * FEWEST_EFFECTIVE, 1 / 4
"""The pool has enough for 4,000 draws with the surplus. A sample below this share of it has few repeats."""
_LEAST_EFFICIENCY = 0.05
"""A budget: at most twenty proposals for each effective draw."""
_WIDE_SHARE, _WIDE_DEGREES = 0.15, 3.0
"""A share that costs little efficiency, and the heaviest tails with a whole number of degrees and a variance."""


class Hyperparameters:
    """The surrogate as a distribution, by importance resampling. Small samples share one pool of weighted draws."""

    def __init__(self, explored: Explored, marginal: NodeSource, rng: np.random.Generator) -> None:
        surrogate = self.surrogate = explored.surrogate
        self._marginal, self._fresh = marginal, list[HyperNode]()
        self._proposal, self._pool, _ = adaptive_sample(
            surrogate, explored.proposal, _POOL_EFFECTIVE, rng, surrogate.on_both_scales
        )
        self.log_normalizer = self._pool.weights.log_mean
        check = resampled_check(surrogate.on_both_scales(self._pool.points), self._pool.weights, np.inf)
        self.failure = f"for the hyperparameters, {check.failure}" if check.failure else ""
        if explored.has_gaps:
            self.failure = "the latent block could not be integrated out at some likely hyperparameters"

    @cached_property
    def wide(self) -> Mixture:
        """A heavy-tailed distribution around the surrogate's, with no region left out."""
        points, weights = self._pool.points, self._pool.weights.values
        root = np.linalg.cholesky(np.atleast_2d(np.cov(points.T, aweights=weights, bias=True)))
        return Mixture((Component(1.0, weights @ points, root, _WIDE_DEGREES),))

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        pool = self._pool
        if count < _SMALL_SHARE * pool.weights.ess:
            return pool.points[rng.permutation(resample(pool.weights.values, count, rng))]
        wanted = min(_SURPLUS * count, _MOST_EFFECTIVE)
        missing = wanted / max(pool.weights.efficiency, _LEAST_EFFICIENCY) - len(pool.points)
        if missing > 0:
            pool = weigh(self.surrogate, self._proposal, int(missing) + 1, rng, pool)
        return pool.points[resample(pool.weights.values, count, rng)]

    def logq(self, hyper: Array) -> Array:
        return self.surrogate.logp(hyper) - self.log_normalizer.value

    def draw_defensively(self, count: int, rng: np.random.Generator) -> Array:
        """Some come from the wide distribution."""
        is_wide, drawn = rng.random(count) < _WIDE_SHARE, self.draw(count, rng)
        drawn[is_wide] = self.wide.sample(int(is_wide.sum()), rng).points
        return drawn

    def defensive_logq(self, hyper: Array) -> Array:
        return np.logaddexp(np.log1p(-_WIDE_SHARE) + self.logq(hyper), np.log(_WIDE_SHARE) + self.wide.logq(hyper))

    def fresh_nodes(self, count: int, rng: np.random.Generator) -> list[HyperNode]:
        """At draws that the interpolation has not seen. They are kept, since each costs a factorisation."""
        if (missing := count - len(self._fresh)) > 0:
            self._fresh += filter(None, map(self._marginal, self.draw(missing, rng)))
        return self._fresh[:count]


class Joint(Transport):
    """With no hyperparameters, `hyper` is None."""

    def __init__(self, model: Split, hyper: Hyperparameters | None, latent: Latent) -> None:
        self.model, self.hyper, self.latent = model, hyper, latent
        self.width, self.size = len(model.latent_index), len(model.latent_index) + len(model.hyper_index)
        value, se = hyper.log_normalizer if hyper else (latent.centre.logp, 0.0)
        self.logq_se = float(np.hypot(se, latent.centre.logp_se))
        self.log_normalizer = Estimate(value, self.logq_se)
        self.check = Check(failure=hyper.failure if hyper else "")

    def conditions(self, count: int, rng: np.random.Generator) -> Array:
        return self.hyper.draw(count, rng) if self.hyper else np.zeros((count, 0))

    def condition_logq(self, conditions: Array) -> Array:
        return self.hyper.logq(conditions) if self.hyper else np.zeros(len(conditions))

    def typical_conditions(self, count: int) -> Array:
        return np.tile(self.latent.centre.hyper, (count, 1))

    def outright(self, count: int, rng: np.random.Generator) -> Joint:
        nodes = self.hyper.fresh_nodes(count, rng) if self.hyper else []
        return _AtNodes(self.model, self.hyper, Listed(nodes, self.latent.is_skewed)) if nodes else self

    def defensive(self) -> Joint:
        return _Defensive(self.model, self.hyper, self.latent) if self.hyper else self

    def given(self, conditions: Array) -> Map:
        model, place = self.model, self.latent.given(conditions)
        template = whole(model, conditions, np.zeros((len(conditions), self.width)))
        log_jacobian = model.chart.log_jacobian(conditions)

        def image(noise: Array) -> Image:
            latent, points = place(noise), template.copy()
            points[:, model.latent_index] = latent.points
            return Image(
                points,
                latent.log_volume + log_jacobian,
                lambda slopes: latent.pull(slopes[:, model.latent_index]),
                lambda slopes: latent.score(slopes[:, model.latent_index]),
            )

        return image

    def invert(self, points: Array) -> tuple[Array, Array]:
        conditions = self.model.chart.from_model(points[:, self.model.hyper_index])
        return conditions, self.latent.given(conditions).invert(points[:, self.model.latent_index])

    def sample(self, count: int, rng: np.random.Generator) -> Sample:
        hyper = self.conditions(count, rng)
        logq = self.condition_logq(hyper) - self.model.chart.log_jacobian(hyper)
        return Sample(self._draw(hyper, np.arange(self.size), rng, logq), logq)

    def sample_coordinates(self, count: int, rng: np.random.Generator, wanted: Array) -> Array:
        return self._draw(self.conditions(count, rng), wanted, rng)

    def _draw(self, hyper: Array, wanted: Array, rng: np.random.Generator, logq: Array | None = None) -> Array:
        model, points = self.model, np.empty((len(hyper), len(wanted)))
        is_latent = np.isin(wanted, model.latent_index)
        own = np.searchsorted(model.latent_index, wanted[is_latent])
        self.latent.fill(points, np.flatnonzero(is_latent), own, hyper, rng, logq)
        points[:, ~is_latent] = model.chart.to_model(hyper)[:, np.searchsorted(model.hyper_index, wanted[~is_latent])]
        return points


class _AtNodes(Joint):
    """Its hyperparameters take the values of its nodes in turn."""

    def conditions(self, count: int, rng: np.random.Generator) -> Array:
        return np.resize([node.hyper for node in self.latent.nodes], (count, len(self.model.hyper_index)))


class _Defensive(Joint):
    hyper: Hyperparameters

    def conditions(self, count: int, rng: np.random.Generator) -> Array:
        return self.hyper.draw_defensively(count, rng)

    def condition_logq(self, conditions: Array) -> Array:
        return self.hyper.defensive_logq(conditions)


class Separated(Transport):
    """One `Joint` for each mode of the hyperparameters, mixed by their mass. The first is the heaviest."""

    def __init__(self, parts: Sequence[Joint]) -> None:
        self.parts = sorted(parts, key=lambda part: -part.log_normalizer.value)
        self.size, self.width = parts[0].size, parts[0].width
        self.shares = special.softmax([part.log_normalizer.value for part in self.parts])
        self.logq_se = float(self.shares @ [part.logq_se for part in self.parts])

    def _log_densities(self, conditions: Array) -> Array:
        return np.array([part.condition_logq(conditions) for part in self.parts]) + np.log(self.shares)[:, None]

    def _rows(self, conditions: Array) -> list[tuple[Joint, Array]]:
        owner = self._log_densities(conditions).argmax(axis=0)
        return [(self.parts[index], np.flatnonzero(owner == index)) for index in np.unique(owner)]

    def conditions(self, count: int, rng: np.random.Generator) -> Array:
        counts = np.bincount(resample(self.shares, count, rng), minlength=len(self.parts))
        return rng.permutation(
            np.vstack([part.conditions(int(n), rng) for part, n in zip(self.parts, counts, strict=True)])
        )

    def condition_logq(self, conditions: Array) -> Array:
        return special.logsumexp(self._log_densities(conditions), axis=0)

    def typical_conditions(self, count: int) -> Array:
        return self.parts[0].typical_conditions(count)

    def outright(self, count: int, rng: np.random.Generator) -> Transport:
        return Separated([part.outright(count, rng) for part in self.parts])

    def defensive(self) -> Transport:
        return Separated([part.defensive() for part in self.parts])

    def given(self, conditions: Array) -> Map:
        places = [(part.given(conditions[rows]), rows) for part, rows in self._rows(conditions)]
        order = np.concatenate([rows for _, rows in places]).argsort()

        def image(noise: Array) -> Image:
            images = [(place(noise[rows]), rows) for place, rows in places]
            return Image(
                np.vstack([own.points for own, _ in images])[order],
                np.concatenate([own.log_volume for own, _ in images])[order],
                lambda slopes: np.vstack([own.pull(slopes[rows]) for own, rows in images])[order],
                lambda slopes: np.vstack([own.score(slopes[rows]) for own, rows in images])[order],
            )

        return image

    def invert(self, points: Array) -> tuple[Array, Array]:
        conditions, noise = self.parts[0].invert(points)
        for part, rows in self._rows(conditions):
            noise[rows] = part.invert(points[rows])[1]
        return conditions, noise
