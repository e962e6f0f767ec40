"""Variances of which the data know little but the sum. Truth from a grid, with the effects integrated out."""

from functools import partial

import numpy as np
import pymc as pm
from numpy.random import Generator
from scipy import stats

from benchmarks.calibration.case import Problem, design
from benchmarks.calibration.families.priors import declare_all
from benchmarks.calibration.families.simulate import some_elements
from benchmarks.calibration.references.grid import grid_samples
from benchmarks.calibration.references.linear import draw_effects, normal_log_likelihood
from benchmarks.calibration.references.sample import Draws, converged


def few_replicates(seed: int) -> Problem:
    """Groups of one row, but for a few pairs."""
    rng = np.random.default_rng(seed)
    designs = (50, 2, stats.expon(0, 1), False), (400, 0, stats.halfnorm(0, 1), False)
    designs += (150, 3, stats.halfcauchy(0, 2), True), (1000, 1, stats.lognorm(1, 0, 0.7), True)
    groups, pairs, prior, centred = design(seed, *designs)
    group = np.r_[np.arange(groups), np.arange(pairs)]
    y = rng.normal(rng.normal(1, 0.8, groups)[group], 0.7)
    priors = {"mu": stats.norm(0, 3), "between": prior, "within": prior}
    with pm.Model() as model:
        mu, between, within = declare_all(priors).values()
        own = {"mu": mu, "sigma": between} if centred else {}
        effect = pm.Normal("effect", **own, shape=groups)
        pm.Normal("y", (effect if centred else mu + between * effect)[group], within, observed=y)
        pm.Deterministic("reliability", between**2 / (between**2 + within**2))
    rows, kept = np.bincount(group), some_elements(groups)
    means, differences = np.bincount(group, y) / rows, y[:pairs] - y[groups:]

    def log_likelihood(mu: np.ndarray, between: np.ndarray, within: np.ndarray) -> np.ndarray:
        of_pairs = stats.norm.logpdf(means[:pairs], mu, np.sqrt(between**2 + within**2 / 2))
        of_pairs += stats.norm.logpdf(differences, 0, np.sqrt(2) * within)
        return of_pairs.sum(axis=-1, keepdims=True) + normal_log_likelihood(means[pairs:], mu, between**2 + within**2)

    def complete(rng: Generator, mu: np.ndarray, between: np.ndarray, within: np.ndarray) -> Draws:
        effect = draw_effects(rng, means[kept], within[:, None] / np.sqrt(rows[kept]), mu, between, centred)
        return {"mu": mu, "between": between, "within": within, "effect": effect}

    points = {"mu": 24, "between": 120, "within": 120}
    return converged(model, partial(grid_samples, priors, log_likelihood, points), complete, {"effect": kept})


def two_noises(seed: int) -> Problem:
    """Additive and proportional error, at signals too alike to tell them apart."""
    rng = np.random.default_rng(seed)
    repeats, spread, prior = design(seed, (40, 0.15, stats.halfnorm(0, 2)), (1200, 0.03, stats.lognorm(1.5, 0, 0.5)))
    signal = 1 + spread * np.array([[-1], [0], [1]])
    y = rng.normal(signal, np.hypot(0.6, 0.5 * signal), (len(signal), repeats))
    priors = {"additive": prior, "proportional": prior}
    with pm.Model() as model:
        additive, proportional = declare_all(priors).values()
        pm.Normal("y", signal, pm.math.sqrt(additive**2 + (proportional * signal) ** 2), observed=y)
        pm.Deterministic("noise_at_five", pm.math.sqrt(additive**2 + (5 * proportional) ** 2))

    def log_likelihood(additive: np.ndarray, proportional: np.ndarray) -> np.ndarray:
        levels = zip(y, signal, strict=True)
        return sum(
            normal_log_likelihood(row, level, additive**2 + (proportional * level) ** 2) for row, level in levels
        )

    return converged(model, partial(grid_samples, priors, log_likelihood, dict.fromkeys(priors, 600)))


DESIGNS = {few_replicates: 4, two_noises: 2}
