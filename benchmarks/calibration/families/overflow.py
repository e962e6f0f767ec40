"""Vague priors that reach where differences of log gamma functions cancel or overflow.

The truths use sums of logarithms instead, which keep their digits there.
"""

from functools import partial

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import stats
from scipy.special import gammaln

from benchmarks.calibration.case import Problem, Views, design
from benchmarks.calibration.families.priors import declare_all
from benchmarks.calibration.references.grid import grid_samples
from benchmarks.calibration.references.quadrature import Priors, sobol_samples
from benchmarks.calibration.references.sample import converged

WEEKS = 30


def repeat_buyers(seed: int) -> Problem:
    """BG/NBD, of customers watched for the same time. Dropout is beta(a, b), or that by its mean and concentration."""
    rng = np.random.default_rng(seed)
    heavy, wide = stats.halfcauchy(0, 5), stats.lognorm(3, 0, 1)
    by_mean = {"r": heavy, "alpha": heavy, "share": stats.uniform(0, 1), "concentration": stats.pareto(1, 0, 1)}
    all_heavy, all_wide = (dict.fromkeys(["r", "alpha", "a", "b"], prior) for prior in (heavy, wide))
    customers, priors = design(seed, (40, all_heavy), (600, by_mean), (300, all_wide))
    times = rng.exponential(1 / rng.gamma(0.8, 1 / 5, (customers, 1)), (customers, 40)).cumsum(axis=1)
    bought = (times < WEEKS) & (np.arange(40) < rng.geometric(rng.beta(1.2, 3, (customers, 1))))
    purchases, latest = bought.sum(axis=1), np.ceil((times * bought).max(axis=1))
    with pm.Model() as model:
        r, alpha, a, b = _shapes(**declare_all(priors))
        x, last = pm.Data("purchases", purchases), pm.Data("latest", latest)
        rates = pt.gammaln(r + x) - pt.gammaln(r) + r * pt.log(alpha)
        stays = pt.gammaln(a + b) + pt.gammaln(b + x) - pt.gammaln(b) - pt.gammaln(a + b + x)
        left = (x > 0) * a / (b + pt.maximum(x, 1) - 1) * ((alpha + WEEKS) / (alpha + last)) ** (r + x)
        pm.Potential("customers", rates + stays - (r + x) * pt.log(alpha + WEEKS) + pt.log(1 + left))
        pm.Deterministic("dropout", a / (a + b))
    (x, last), counts = np.unique([purchases, latest.astype(int)], axis=1, return_counts=True)

    def log_likelihood(**parameters: np.ndarray) -> np.ndarray:
        r, alpha, a, b = _shapes(**parameters)
        shared = _log_rising(r, x) - x * np.log(alpha) + _log_rising(b, x) - _log_rising(a + b, x)
        left = np.log((x > 0) * a / (b + (np.maximum(x, 1) - 1))) - (r + x) * np.log1p(last / alpha)
        return counts * (shared + np.logaddexp(-(r + x) * np.log1p(WEEKS / alpha), left))

    return converged(model, partial(sobol_samples, priors, log_likelihood), views=_unconstrained(priors))


def vague_concentration(seed: int) -> Problem:
    """Beta-binomial counts that are nearly binomial."""
    rng = np.random.default_rng(seed)
    designs = (25, 12, 40, stats.halfcauchy(0, 10)), (150, 30, 400, stats.lognorm(4, 0, 20))
    rows, trials, known, prior = design(seed, *designs, (70, 20, 60, stats.pareto(0.5, 0, 1)))
    y = rng.binomial(trials, rng.beta(0.2 * known, 0.8 * known, rows))
    priors = {"share": stats.beta(1, 1), "concentration": prior}
    with pm.Model() as model:
        share, concentration = declare_all(priors).values()
        pm.BetaBinomial("y", n=trials, alpha=share * concentration, beta=(1 - share) * concentration, observed=y)
        pm.Deterministic("correlation", 1 / (1 + concentration))
    values, counts = np.unique(y, return_counts=True)

    def log_likelihood(share: np.ndarray, concentration: np.ndarray) -> np.ndarray:
        orders = gammaln(trials + 1) - gammaln(values + 1) - gammaln(trials - values + 1)
        draws = _log_rising(share * concentration, values) + _log_rising((1 - share) * concentration, trials - values)
        return counts * (orders + draws - _log_rising(concentration, np.array([trials])))

    return converged(model, partial(grid_samples, priors, log_likelihood), views=_unconstrained(priors))


def vague_dispersion(seed: int) -> Problem:
    """Negative binomial counts that are nearly Poisson."""
    rng = np.random.default_rng(seed)
    designs = (40, 15, stats.invgamma(0.4, 0, 0.3)), (500, 60, stats.halfcauchy(0, 5))
    rows, known, prior = design(seed, *designs, (120, 8, stats.lognorm(5, 0, 1)))
    y = rng.poisson(rng.gamma(known, 4 / known, rows))
    priors = {"log_mean": stats.norm(0, 5), "alpha": prior}
    with pm.Model() as model:
        log_mean, alpha = declare_all(priors).values()
        pm.NegativeBinomial("y", mu=pm.Deterministic("mean", pt.exp(log_mean)), alpha=alpha, observed=y)
    values, counts = np.unique(y, return_counts=True)

    def log_likelihood(log_mean: np.ndarray, alpha: np.ndarray) -> np.ndarray:
        orders = _log_rising(alpha, values) - values * np.log(alpha) - gammaln(values + 1)
        return counts * (orders + values * log_mean - (alpha + values) * np.log1p(np.exp(log_mean) / alpha))

    return converged(model, partial(grid_samples, priors, log_likelihood), views=_unconstrained(priors))


def _shapes[T](r: T, alpha: T, **dropout: T) -> tuple[T, T, T, T]:
    if "a" in dropout:
        return r, alpha, dropout["a"], dropout["b"]
    return r, alpha, dropout["share"] * dropout["concentration"], (1 - dropout["share"]) * dropout["concentration"]


def _log_rising(start: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """log Γ(start + steps) − log Γ(start), with the whole numbers `steps` along the last axis."""
    return np.cumulative_sum(np.log(start + np.arange(steps.max())), axis=-1, include_initial=True)[..., steps]


def _unconstrained(priors: Priors) -> Views:
    """The likelihood levels off, so a prior's infinite variance is the posterior's too."""
    infinite = {name: prior.support()[0] for name, prior in priors.items() if not np.isfinite(prior.var())}
    return {name: partial(lambda lower, values: np.log(values - lower), lower) for name, lower in infinite.items()}


DESIGNS = {repeat_buyers: 3, vague_concentration: 3, vague_dispersion: 3}
