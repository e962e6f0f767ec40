"""Modes that a search can miss. Truth from a grid over the prior's whole range, or from a closed form."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import count

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.random import Generator
from scipy import stats
from scipy.special import logsumexp, softmax

from benchmarks.calibration.case import Problem, design
from benchmarks.calibration.families.links import LOGIT, POISSON, PROBIT
from benchmarks.calibration.families.priors import declare_all
from benchmarks.calibration.families.simulate import some_elements
from benchmarks.calibration.references.grid import DRAWS, grid_samples
from benchmarks.calibration.references.linear import Linear, Products, linear_samples
from benchmarks.calibration.references.sample import Draws, Sample, converged

FOURIER_POINTS = 2**22  # linear interpolation between so many frequencies leaves under 0.001 in a log likelihood


def two_signs(seed: int) -> Problem:
    """A handful of rows in tall data see a coefficient, and only through an even function."""
    rng = np.random.default_rng(seed)
    designs = (POISSON, 4000, 3, lambda xp, b: b**2), (POISSON, 60_000, 5, lambda xp, b: xp.abs(b))
    designs += (LOGIT, 25_000, 30, lambda xp, b: xp.sqrt(0.1 + b**2)), (PROBIT, 40_000, 25, lambda xp, b: b**2 / 2)
    link, rows, few, even = design(seed, *designs)
    rare = rng.permutation(np.arange(rows) < few)
    y = link.simulate(rng, np.where(rare, 2.5 if link is POISSON else 0.8, -1.5), 1)
    priors = {"intercept": stats.norm(0, 3), "root": stats.norm(rng.uniform(0.3, 1.2), 2)}
    with pm.Model() as model:
        intercept, root = declare_all(priors).values()
        link.observe(intercept + rare * even(pt, root), y, 1)
        pm.Deterministic("contrast", even(pt, root))
    totals = np.array([~rare, rare], float) @ link.statistics(y, 1)
    constant = link.constant(y, 1)

    def log_likelihood(intercept: np.ndarray, root: np.ndarray) -> np.ndarray:
        terms = [*link.terms(intercept), *link.terms(intercept + even(np, root))]
        return constant + sum(total * term for total, term in zip(totals.ravel(), terms, strict=True))

    return converged(model, partial(grid_samples, priors, log_likelihood, {"intercept": 60, "root": 2000}))


def hidden_period(seed: int) -> Problem:
    """A sinusoid on some of the days, by amplitude and phase or by two weights. A weak one has rival periods."""
    rng = np.random.default_rng(seed)
    designs = (120, 1.2, False), (4000, 0.4, True), (400, 0.33, False), (300, 0.9, True)
    days, amplitude, polar = design(seed, *designs)
    t = np.flatnonzero(rng.random(days) < 0.85)
    y = rng.normal(amplitude * np.cos(2 * np.pi * t / rng.uniform(5, 25) - rng.uniform(-2.5, 2.5)))
    priors = {"period": stats.lognorm(0.6, 0, 12) if polar else stats.uniform(3, 37)}
    priors |= {"sigma": stats.halfnorm(0, 2)} if days < 1000 else {}
    with pm.Model() as model:
        parameters = declare_all(priors)
        angle = 2 * np.pi * t / parameters["period"]
        if polar:  # Rayleigh's amplitude and a uniform phase are two standard normal weights
            mean = pm.Weibull("amplitude", 2, np.sqrt(2)) * pt.cos(angle - pm.Uniform("phase", -np.pi, np.pi))
        else:
            weights = pm.Normal("weights", shape=2)
            mean = weights[0] * pt.cos(angle) + weights[1] * pt.sin(angle)
            pm.Deterministic("amplitude", pt.sqrt(weights @ weights))
        pm.Normal("y", mean, parameters.get("sigma", 1), observed=y)

    def complete(rng: Generator, weights: np.ndarray, **others: np.ndarray) -> Draws:
        wave = weights @ [1, 1j]
        return others | ({"amplitude": np.abs(wave), "phase": np.angle(wave)} if polar else {"weights": weights})

    points = {"period": 20 * days, "sigma": 20}
    return converged(model, partial(linear_samples, Linear(y, _wave_products(t, y), 1.0), priors, (), points), complete)


def bump_in_prior(seed: int) -> Problem:
    """A mixture prior with a small component far away, which weak data leave standing."""
    rng = np.random.default_rng(seed)
    size, moved, distance, width = design(seed, (1, 1, 12, 0.3), (8, 8, 15, 0.7), (60, 1, 20, 1.0))
    centres = np.outer([0, distance / np.sqrt(moved)], np.arange(size) < moved)
    mass, sds, noise = rng.uniform(0.01, 0.04), np.array([[1], [width]]), 30.0
    y = rng.normal(centres[1] / 2, 3)
    with pm.Model() as model:
        parts = [pm.MvNormal.dist(centre, sd**2 * np.eye(size)) for centre, sd in zip(centres, sds, strict=True)]
        pm.Normal("y", pm.Mixture("x", [1 - mass, mass], parts), noise, observed=y)
    return _two_gaussians(model, mass, centres, sds, y, noise)


def bump_in_likelihood(seed: int) -> Problem:
    """A small chance that all the readings are off by a known amount."""
    rng = np.random.default_rng(seed)
    size, distance, prior_sd = design(seed, (1, 25, 30), (25, 12, 10), (300, 16, 15))
    fault, mass = rng.normal(size=size), rng.uniform(0.01, 0.04)
    fault *= distance / np.linalg.norm(fault)
    y = rng.normal(fault / 2, 3)
    with pm.Model() as model:
        x, readings = pm.Normal("x", 0, prior_sd, shape=size), pm.Data("y", y)
        sound, faulty = (pm.logp(pm.Normal.dist(mean, 1), readings).sum() for mean in (x, x + fault))
        pm.Potential("readings", pt.logaddexp(np.log1p(-mass) + sound, np.log(mass) + faulty))
    return _two_gaussians(model, mass, np.zeros(size), prior_sd, np.array([y, y - fault]), 1.0)


def support_gap(seed: int) -> Problem:
    """The sum of some means must stay away from zero, by a constraint or because it bounds uniform errors."""
    rng = np.random.default_rng(seed)
    size, summed, spelling = design(seed, (1, 1, "switch"), (3, 1, "uniform"), (40, 2, "logarithm"))
    direction, gap = (np.arange(size) < summed) / np.sqrt(summed), rng.uniform(2.2, 3.2)
    y = np.where(direction > 0, rng.uniform(0.2, 0.7), rng.normal(size=size))
    errors = gap * np.array([0.4, -1, 0.7]) if spelling == "uniform" else []
    with pm.Model() as model:
        x = pm.Normal("x", 0, 2, shape=size, initval=4 * direction)
        pm.Normal("y", x, 2, observed=y)
        distance = abs(x @ direction)
        if spelling == "uniform":
            pm.Uniform("errors", -distance, distance, observed=errors)
        else:
            pm.Potential(
                "gap", pt.switch(distance > gap, 0, -np.inf) if spelling == "switch" else pt.log(distance > gap)
            )
    kept, constant = some_elements(size, summed - 1), stats.norm.logpdf(y, 0, np.sqrt(8)).sum()

    def log_likelihood(along: np.ndarray) -> np.ndarray:
        return constant + np.log(np.abs(along) > gap) - len(errors) * np.log(2 * np.maximum(np.abs(along), gap))

    def complete(rng: Generator, along: np.ndarray) -> Draws:
        free = rng.normal(y[kept] / 2, np.sqrt(2), (len(along), len(kept)))
        return {"x": free + np.outer(along - free @ direction[kept], direction[kept])}

    priors = {"along": stats.norm(y @ direction / 2, np.sqrt(2))}
    return converged(model, partial(grid_samples, priors, log_likelihood), complete, {"x": kept})


def _wave_products(t: np.ndarray, y: np.ndarray) -> Callable[..., Products]:
    """For a cosine and a sine on whole days, from Fourier transforms, which cost nothing more for a long series."""

    @cache
    def transforms() -> np.ndarray:
        return np.fft.fft([np.bincount(t, y), np.bincount(t)], FOURIER_POINTS).conj()

    def at(table: np.ndarray, frequency: np.ndarray) -> np.ndarray:
        index, fraction = np.divmod(frequency * FOURIER_POINTS, 1)
        left, right = (table.take(index.astype(int) + step, mode="wrap") for step in (0, 1))
        return left + fraction * (right - left)

    def products(period: np.ndarray) -> Products:
        single, double = at(transforms()[0], 1 / period), at(transforms()[1], 2 / period)
        gram = np.concatenate([len(t) + double.real, double.imag, double.imag, len(t) - double.real], axis=-1) / 2
        return gram.reshape(*gram.shape[:-1], 2, 2), np.concatenate([single.real, single.imag], axis=-1)

    return products


def _two_gaussians(
    model: pm.Model, mass: float, centres: np.ndarray, sds: np.ndarray | float, y: np.ndarray, noise: float
) -> Problem:
    """x ~ N(centres, sds) is seen as y with noise. These broadcast to 2 × size, and the second row has `mass`."""
    centres, sds, y = np.broadcast_arrays(centres, sds, y)
    log_masses = np.log([1 - mass, mass]) + stats.norm.logpdf(y, centres, np.hypot(sds, noise)).sum(axis=1)
    gain = sds**2 / (sds**2 + noise**2)
    means = centres + gain * (y - centres)
    kept = some_elements(y.shape[1], np.abs(means[1] - means[0]).argmax())

    def samples() -> Iterator[Sample]:
        for rng in map(np.random.default_rng, count()):
            mode = rng.choice(2, (2 * DRAWS, 1), p=softmax(log_masses))
            x = rng.normal(means[mode, kept], noise * np.sqrt(gain[mode, kept]))
            yield Sample({"x": x}, len(x), logsumexp(log_masses))

    return converged(model, samples, elements={"x": kept})


DESIGNS = {two_signs: 4, hidden_period: 4, bump_in_prior: 3, bump_in_likelihood: 3, support_gap: 3}
