"""One parameter with a heavy tail or a plateau, among many Gaussian ones. Truth from a grid, with those integrated."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pymc as pm
from numpy.random import Generator
from pytensor.tensor import TensorVariable
from scipy import stats
from scipy.special import expit, log_expit

from benchmarks.calibration.case import Problem, design
from benchmarks.calibration.families.priors import declare, declare_all
from benchmarks.calibration.families.simulate import some_elements
from benchmarks.calibration.references.grid import grid_samples
from benchmarks.calibration.references.linear import Linear, draw_effects, normal_log_likelihood
from benchmarks.calibration.references.sample import Draws, converged
from benchmarks.calibration.truth import Distribution

WIDE = stats.norm(0, 6)


class Hard(NamedTuple):
    """A prior, and data that leave a heavy tail or a plateau."""

    prior: Distribution
    observe: Callable[[TensorVariable], object]
    log_likelihood: Callable[[np.ndarray], np.ndarray]


def _unanimous(rng: Generator) -> Hard:
    y = np.zeros(rng.integers(3, 10), int)
    prior = stats.t(rng.uniform(4, 7), 0, 2)
    return Hard(prior, lambda x: pm.Bernoulli("hard", logit_p=x, observed=y), lambda x: len(y) * log_expit(-x))


def _no_events(rng: Generator) -> Hard:
    exposure, prior = rng.uniform(2, 8), stats.t(rng.uniform(4, 7), 0, 1.5)
    return Hard(
        prior, lambda x: pm.Poisson("hard", exposure * pm.math.exp(x), observed=0), lambda x: -exposure * np.exp(x)
    )


def _robust_reading(rng: Generator) -> Hard:
    y = rng.normal()
    return Hard(
        WIDE, lambda x: pm.StudentT("hard", nu=3, mu=x, sigma=0.3, observed=y), lambda x: stats.t.logpdf(y, 3, x, 0.3)
    )


def _guessing(rng: Generator) -> Hard:
    """Questions with four choices, which a quarter of blind guesses get right."""
    y = rng.integers(21, 25)
    return Hard(
        WIDE,
        lambda x: pm.Binomial("hard", 48, 0.25 + 0.75 * pm.math.invlogit(x), observed=y),
        lambda x: stats.binom.logpmf(y, 48, 0.25 + 0.75 * expit(x)),
    )


def _background(rng: Generator) -> Hard:
    """A count that the background alone nearly explains."""
    y = rng.integers(14, 17)
    return Hard(
        WIDE,
        lambda x: pm.Poisson("hard", 5 + pm.math.exp(x), observed=y),
        lambda x: stats.poisson.logpmf(y, 5 + np.exp(x)),
    )


def _ceiling(rng: Generator) -> Hard:
    """A reading a few errors below its instrument's ceiling."""
    y = rng.uniform(0.62, 0.7)
    return Hard(
        WIDE,
        lambda x: pm.Normal("hard", pm.math.tanh(x), 0.1, observed=y),
        lambda x: stats.norm.logpdf(y, np.tanh(x), 0.1),
    )


def tail_among_many(seed: int) -> Problem:
    designs = (_no_events, 400, 0, 0), (_unanimous, 5000, 0, 0), (_robust_reading, 1500, 0, 0.2)
    return _among_means(seed, *design(seed, *designs, (_unanimous, 800, 0.4, 0)))


def plateau_among_many(seed: int) -> Problem:
    designs = (_background, 400, 0, 0), (_ceiling, 4000, 0, 0), (_guessing, 2000, 0, 0.15)
    return _among_means(seed, *design(seed, *designs, (_background, 700, 0.3, 0)))


def tail_in_multilevel(seed: int) -> Problem:
    designs = (_unanimous, 200, True, "offset"), (_no_events, 2500, False, "scaled")
    return _among_groups(seed, *design(seed, *designs, (_robust_reading, 900, True, "alone")))


def plateau_in_multilevel(seed: int) -> Problem:
    designs = (_guessing, 200, False, "alone"), (_background, 2500, True, "offset")
    return _among_groups(seed, *design(seed, *designs, (_ceiling, 600, False, "scaled")))


def hidden_in_regression(seed: int) -> Problem:
    """Two equal columns leave a coefficient to its own few data. Its twin inherits the tail or the plateau."""
    rng = np.random.default_rng(seed)
    make, columns = design(seed, (_ceiling, 60), (_robust_reading, 350), (_guessing, 700))
    hard, (chosen, twin), prior_sd = make(rng), rng.choice(columns, 2, replace=False), 8
    x = rng.normal(size=(2 * columns, columns))
    x[:, twin] = x[:, chosen]
    y = rng.normal(x @ rng.normal(0, 0.5, columns))
    with pm.Model() as model:
        beta = pm.Normal("beta", 0, prior_sd, shape=columns)
        pm.Normal("y", x @ beta, 1, observed=y)
        hard.observe(beta[chosen])
    linear, kept = Linear(y, lambda: (x.T @ x, x.T @ y), prior_sd), some_elements(columns, chosen, twin)
    precision, shift, _ = linear.condition()
    covariance = np.linalg.inv(precision)
    mean, log_marginal = covariance @ shift[:, 0], linear.log_marginal()

    def complete(rng: Generator, value: np.ndarray) -> Draws:
        free = rng.multivariate_normal(mean[kept], covariance[np.ix_(kept, kept)], len(value))
        slope = covariance[chosen, kept] / covariance[chosen, chosen]
        return {"beta": free + slope * (value[:, None] - free[:, kept == chosen])}

    priors = {"value": stats.norm(mean[chosen], np.sqrt(covariance[chosen, chosen]))}
    samples = partial(grid_samples, priors, lambda value: hard.log_likelihood(value) + log_marginal)
    return converged(model, samples, complete, {"beta": kept})


def _among_means(seed: int, make: Callable[[Generator], Hard], size: int, shear: float, overlap: float) -> Problem:
    """Means that move with x by `shear` and tell nothing of it, or whose data load on it by `overlap` in all."""
    rng = np.random.default_rng(seed)
    hard, y = make(rng), rng.normal(0, np.sqrt(2), size)
    loading, kept = rng.normal(0, overlap / np.sqrt(size), size), some_elements(size)
    with pm.Model() as model:
        x = declare("x", hard.prior)
        hard.observe(x)
        means = pm.Normal("means", shear * x if shear else 0, 1, shape=size)
        pm.Normal("y", means + (loading - shear) * x if shear or overlap else means, 1, observed=y)
        pm.Deterministic("chance", pm.math.invlogit(x))

    def log_likelihood(x: np.ndarray) -> np.ndarray:
        at_zero = stats.norm.logpdf(y, 0, np.sqrt(2)).sum()
        return hard.log_likelihood(x) + at_zero + x * (loading @ y) / 2 - x**2 * (loading @ loading) / 4

    def complete(rng: Generator, x: np.ndarray) -> Draws:
        return {"x": x, "means": rng.normal(y[kept] / 2 + np.outer(x, shear - loading[kept] / 2), np.sqrt(0.5))}

    return converged(model, partial(grid_samples, {"x": hard.prior}, log_likelihood), complete, {"means": kept})


def _among_groups(seed: int, make: Callable[[Generator], Hard], size: int, centred: bool, coupling: str) -> Problem:
    """The hard data see x alone, as an offset from the groups' mean, or as that in units of their sd."""
    rng = np.random.default_rng(seed)
    hard, y, kept = make(rng), rng.normal(0.3, np.hypot(1.1, 1), size), some_elements(size)
    priors = {"x": hard.prior, "mu": stats.norm(0, 2), "tau": stats.halfnorm(0, 2)}
    seen = {"alone": lambda x, *_: x, "offset": lambda x, mu, _: mu + x, "scaled": lambda x, mu, tau: mu + tau * x}
    with pm.Model() as model:
        x, mu, tau = declare_all(priors).values()
        hard.observe(seen[coupling](x, mu, tau))
        effect = pm.Normal("effect", mu, tau, shape=size) if centred else mu + tau * pm.Normal("effect", shape=size)
        pm.Normal("y", effect, 1, observed=y)

    def log_likelihood(x: np.ndarray, mu: np.ndarray, tau: np.ndarray) -> np.ndarray:
        return hard.log_likelihood(seen[coupling](x, mu, tau)) + normal_log_likelihood(y, mu, 1 + tau**2)

    def complete(rng: Generator, x: np.ndarray, mu: np.ndarray, tau: np.ndarray) -> Draws:
        return {"x": x, "mu": mu, "tau": tau, "effect": draw_effects(rng, y[kept], 1.0, mu, tau, centred)}

    return converged(model, partial(grid_samples, priors, log_likelihood, {"x": 200}), complete, {"effect": kept})


DESIGNS = {
    tail_among_many: 4,
    plateau_among_many: 4,
    tail_in_multilevel: 3,
    plateau_in_multilevel: 3,
    hidden_in_regression: 3,
}
