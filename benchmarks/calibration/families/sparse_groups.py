"""Varying effects whose groups have no events, or nothing but events. Truth from a grid, or NUTS for crossed ones."""

from functools import partial

import numpy as np
import pymc as pm
from numpy.random import Generator
from scipy import stats

from benchmarks.calibration.case import Problem, design
from benchmarks.calibration.families.links import LOGIT, POISSON, PROBIT, Link
from benchmarks.calibration.families.priors import declare_all
from benchmarks.calibration.families.simulate import some_elements
from benchmarks.calibration.references.groups import Groups, group_samples
from benchmarks.calibration.references.nuts import sampled
from benchmarks.calibration.references.sample import Draws, converged

PRIORS = {"mu": stats.norm(0, 4), "tau": stats.gamma(2, 0, 1.5)}


def empty_groups(seed: int) -> Problem:
    """Most groups have no event, and the exposures differ."""
    rng = np.random.default_rng(seed)
    designs = (POISSON, 60, -2, 1.8, "offset"), (POISSON, 500, -4, 2.2, "noncentred"), (LOGIT, 150, -5, 2.5, "centred")
    link, groups, mu, tau, form = design(seed, *designs, (POISSON, 2500, -3, 1.6, "centred"))
    size = rng.choice([1, 3, 12], groups)
    return _varying(link, link.simulate(rng, rng.normal(mu, tau, groups), size), size, form)


def extreme_clusters(seed: int) -> Problem:
    """A variance so large that most clusters are unanimous."""
    rng = np.random.default_rng(seed)
    designs = (LOGIT, 50, 6, 4, "centred"), (PROBIT, 250, 4, 3, "noncentred"), (LOGIT, 1200, 3, 6, "noncentred")
    link, groups, trials, tau, form = design(seed, *designs, (PROBIT, 40, 15, 2.5, "offset"))
    size = np.full(groups, trials)
    return _varying(link, link.simulate(rng, rng.normal(0.7, tau, groups), size), size, form)


def outlying_group(seed: int) -> Problem:
    """Student's t effects. Data pin down all but one, whose tail stays heavy."""
    rng = np.random.default_rng(seed)
    designs = (LOGIT, 150, 4, "offset"), (LOGIT, 1500, 3, "centred"), (PROBIT, 500, 5, "noncentred")
    link, groups, nu, form = design(seed, *designs)
    y, size = link.simulate(rng, 0.5 * rng.standard_t(nu, groups), 60).clip(2, 58), np.full(groups, 60)
    outlier = rng.integers(groups)
    y[outlier], size[outlier] = 0, rng.integers(4, 12)
    return _varying(link, y, size, form, nu)


def crossed_counts(seed: int) -> Problem:
    """Species by sites, with species never seen and sites where nothing was."""
    rng = np.random.default_rng(seed)
    species, sites, mu, species_sd, site_sd = 14, 10, -1.5, 2.5, 1.0
    y = rng.poisson(np.exp(mu + rng.normal(0, species_sd, (species, 1)) + rng.normal(0, site_sd, sites)))
    row, column = np.indices(y.shape).reshape(2, -1)
    with pm.Model() as model:
        scale = pm.Gamma("scale", 4, 2, shape=2)
        abundance = pm.Normal("abundance", pm.Normal("mu", 0, 3), scale[0], shape=species)
        site = pm.Normal("site", 0, scale[1], shape=sites)
        pm.Poisson("y", pm.math.exp(abundance[row] + site[column]), observed=y.ravel())
        pm.Deterministic("presence", pm.math.invlogit(abundance))
    return sampled(model)


def _varying(link: Link, y: np.ndarray, size: np.ndarray, form: str, nu: float | None = None) -> Problem:
    """One count a group. `form` says whether "effect" is the predictor, its offset from mu, or that in units of tau."""
    effect_prior = partial(pm.StudentT, nu=nu) if nu else pm.Normal
    with pm.Model() as model:
        mu, tau = declare_all(PRIORS).values()
        own_mean, own_scale = mu if form == "centred" else 0, 1 if form == "noncentred" else tau
        effect = effect_prior("effect", mu=own_mean, sigma=own_scale, shape=len(y))
        predictor = effect if form == "centred" else mu + (tau * effect if form == "noncentred" else effect)
        link.observe(predictor, y, size)
        pm.Deterministic("response", link.inverse(predictor))

    def log_prior(predictor: np.ndarray, mu: np.ndarray, tau: np.ndarray) -> np.ndarray:
        squares = ((predictor - mu) / tau) ** 2
        return -(nu + 1) / 2 * np.log1p(squares / nu) if nu else -squares / 2

    def complete(rng: Generator, mu: np.ndarray, tau: np.ndarray, predictor: np.ndarray) -> Draws:
        offset = predictor - mu[:, None]
        effects = {"centred": predictor, "offset": offset, "noncentred": offset / tau[:, None]}
        return {"mu": mu, "tau": tau, "effect": effects[form]}

    constant = link.constant(y, size)
    groups = Groups(log_prior, link.statistics(y, size), lambda x, **_: np.stack(link.terms(x)), lambda **_: constant)
    by_count, by_size = np.lexsort([size, y]), np.lexsort([y, -size])
    kept = some_elements(len(y), *by_count[[0, -1]], by_size[0], np.argmax(y == 1))
    samples = partial(group_samples, groups, PRIORS, kept)
    return converged(model, samples, complete, dict.fromkeys(["effect", "response"], kept))


DESIGNS = {empty_groups: 4, extreme_clusters: 4, outlying_group: 3, crossed_counts: 1}
