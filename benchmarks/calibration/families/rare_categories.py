"""Regressions on a dose and a factor, some of whose levels have a few rows with one outcome. Truth from a grid."""

from functools import partial

import numpy as np
import pymc as pm
from numpy.random import Generator
from scipy import stats

from benchmarks.calibration.case import Problem, design
from benchmarks.calibration.families.links import LOGIT, POISSON, PROBIT, Link
from benchmarks.calibration.families.simulate import some_elements
from benchmarks.calibration.references.groups import Groups, group_samples
from benchmarks.calibration.references.sample import Draws, converged

DOSES = np.array([-1.0, 0.0, 1.5])
RARE_KEPT = 4


def rare_level(seed: int) -> Problem:
    rng = np.random.default_rng(seed)
    designs = (LOGIT, 150, 4, 3), (PROBIT, 12_000, 12, 2), (POISSON, 30_000, 6, 4), (LOGIT, 40_000, 40, 5)
    link, rows, levels, prior_sd = design(seed, *designs)
    return _regression(rng, link, rows, levels, np.array([levels // 2]), prior_sd, dummies=levels < 40)


def rare_levels(seed: int) -> Problem:
    rng = np.random.default_rng(seed)
    designs = (POISSON, 200, 15, 3), (LOGIT, 500, 60, 2.5), (PROBIT, 300, 25, 1.5), (LOGIT, 15_000, 600, 2)
    link, rows, levels, prior_sd = design(seed, *designs)
    return _regression(rng, link, rows, levels, np.arange(5, levels), prior_sd, dummies=levels == 60)


def rare_reference(seed: int) -> Problem:
    """The intercept is skewed, and every coefficient is its mirror image."""
    rng = np.random.default_rng(seed)
    designs = (LOGIT, 200, 3, 5), (POISSON, 400, 8, 10), (PROBIT, 6000, 5, 4), (LOGIT, 20_000, 20, 10)
    link, rows, levels, prior_sd = design(seed, *designs)
    return _regression(rng, link, rows, levels, np.array([0]), prior_sd, dummies=levels < 20)


def _regression(
    rng: Generator, link: Link, rows: int, levels: int, rare: np.ndarray, prior_sd: float, dummies: bool
) -> Problem:
    """Level 0 is the reference. The model has one vector of coefficients: intercept, other levels, dose."""
    common = np.setdiff1d(np.arange(levels), rare)
    level = rng.permutation(np.r_[rng.choice(common, rows), np.repeat(rare, rng.integers(2, 7, len(rare)))])
    dose = rng.integers(len(DOSES), size=len(level))
    y = link.simulate(rng, rng.normal(-0.4, 0.4, levels)[level] + 0.3 * DOSES[dose], 1)
    constant_outcome = rng.integers(1 if link is POISSON else 2, size=levels)
    y = np.where(np.isin(level, rare), constant_outcome[level], y)
    with pm.Model() as model:
        beta = pm.Normal("beta", 0, prior_sd, shape=levels + 1)
        if dummies:
            predictor = np.c_[np.ones(len(y)), np.eye(levels)[level, 1:], DOSES[dose]] @ beta
        else:
            predictor = beta[0] + (level > 0) * beta[level] + beta[-1] * DOSES[dose]
        link.observe(predictor, y, 1)
        pm.Deterministic("ratio", pm.math.exp(beta))
        pm.Deterministic("baseline", link.inverse(beta[0]))
    statistics = np.zeros((levels, len(DOSES), 2))
    np.add.at(statistics, (level, dose), link.statistics(y, 1))
    groups = _groups(link, statistics.reshape(levels, -1), prior_sd, link.constant(y, 1))
    kept = some_elements(levels + 1, *rare[:RARE_KEPT], 1, others=2)

    def complete(rng: Generator, intercept: np.ndarray, slope: np.ndarray, predictor: np.ndarray) -> Draws:
        return {"beta": np.c_[intercept, predictor - intercept[:, None], slope]}

    priors = dict.fromkeys(["intercept", "slope"], stats.norm(0, prior_sd))
    samples = partial(group_samples, groups, priors, kept[1:-1] - 1)
    return converged(model, samples, complete, dict.fromkeys(["beta", "ratio"], kept))


def _groups(link: Link, statistics: np.ndarray, prior_sd: float, constant: float) -> Groups:
    def terms(predictor: np.ndarray, slope: np.ndarray, **_: np.ndarray) -> np.ndarray:
        return np.stack([term for dose in DOSES for term in link.terms(predictor + dose * slope)], axis=-2)

    return Groups(
        log_prior=lambda predictor, intercept, slope: -(((predictor - intercept) / prior_sd) ** 2) / 2,
        statistics=statistics[1:],
        terms=terms,
        shared=lambda intercept, slope: constant + statistics[0] @ terms(intercept, slope),
    )


DESIGNS = {rare_level: 4, rare_levels: 4, rare_reference: 4}
