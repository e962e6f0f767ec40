"""Models with one varying intercept, centred and not. Truth from quadrature within each group."""

from functools import partial

import numpy as np
import pymc as pm
from pytensor.tensor import TensorVariable
from scipy import stats
from scipy.special import expit, gammaln

from benchmarks.calibration.case import Problem, design
from benchmarks.calibration.references.linear import draw_effects
from benchmarks.calibration.references.one_factor import Cells, one_factor_truth
from benchmarks.calibration.references.quadrature import integrate
from benchmarks.calibration.truth import Truth

PRIORS = {"mu": stats.norm(0, 2), "tau": stats.halfnorm(0, 1), "beta": stats.norm(0, 1)}
TREATED = np.array([0, 1])
softplus = partial(np.logaddexp, 0)


def meta_analysis(seed: int) -> Problem:
    """Eight schools and its larger relatives."""
    rng = np.random.default_rng(seed)
    groups, tau, centred = design(seed, (8, 0.3, True), (6, 0.3, False), (60, 0.0, True), (1500, 0.7, False))
    se = rng.uniform(0.7, 1.8, groups)
    y = rng.normal(0.5, np.hypot(tau, se))
    with pm.Model() as model:
        pm.Normal("y", _varying_intercept(groups, centred), se, observed=y)
    return Problem(model, partial(_meta_analysis_truth, y, se, centred))


def binary_clusters(seed: int) -> Problem:
    """Two to six binary outcomes a cluster, where plain Laplace shrinks the scale."""
    rng = np.random.default_rng(seed)
    designs = (20, 2, 1.0, False), (200, 1, 1.5, True), (80, 3, 0.0, False), (3000, 1, 1.5, False), (800, 2, 2.0, True)
    groups, repeats, tau, centred = design(seed, *designs)
    y = rng.binomial(1, expit(_simulate_predictor(rng, groups, -0.7, tau)), (repeats, groups, 2))
    _, group, treated = np.indices(y.shape).reshape(3, -1)
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=_predictor(group, treated, centred), observed=y.ravel())
    cells = Cells(y.sum(axis=0), np.full((groups, 2), repeats), softplus, 0.0)
    return Problem(model, partial(one_factor_truth, cells, PRIORS, centred))


def binomial_groups(seed: int) -> Problem:
    rng = np.random.default_rng(seed)
    groups, tau, centred = design(seed, (10, 0.7, True), (30, 0.1, False), (400, 0.8, True))
    trials = rng.integers(5, 25, (groups, 2)) if groups < 100 else np.full((groups, 2), 8)
    y = rng.binomial(trials, expit(_simulate_predictor(rng, groups, -1.5, tau)))
    group, treated = np.indices(y.shape).reshape(2, -1)
    with pm.Model() as model:
        pm.Binomial("y", n=trials.ravel(), logit_p=_predictor(group, treated, centred), observed=y.ravel())
    cells = Cells(y, trials, softplus, np.sum(gammaln(trials + 1) - gammaln(y + 1) - gammaln(trials - y + 1)))
    return Problem(model, partial(one_factor_truth, cells, PRIORS, centred))


def poisson_groups(seed: int) -> Problem:
    rng = np.random.default_rng(seed)
    groups, mu, tau, centred = design(seed, (12, 1.0, 0.6, False), (50, 0.5, 0.0, True), (2000, -1.0, 0.7, True))
    y = rng.poisson(np.exp(_simulate_predictor(rng, groups, mu, tau)))
    group, treated = np.indices(y.shape).reshape(2, -1)
    with pm.Model() as model:
        pm.Poisson("y", pm.math.exp(_predictor(group, treated, centred)), observed=y.ravel())
    cells = Cells(y, np.ones_like(y), np.exp, -gammaln(y + 1).sum())
    return Problem(model, partial(one_factor_truth, cells, PRIORS, centred))


def _simulate_predictor(rng: np.random.Generator, groups: int, mu: float, tau: float) -> np.ndarray:
    return rng.normal(mu, tau, (groups, 1)) + 0.5 * TREATED


def _varying_intercept(groups: int, centred: bool) -> TensorVariable:
    mu, tau = pm.Normal("mu", 0, 2), pm.HalfNormal("tau", 1)
    return pm.Normal("effect", mu, tau, shape=groups) if centred else mu + tau * pm.Normal("z", shape=groups)


def _predictor(group: np.ndarray, treated: np.ndarray, centred: bool) -> TensorVariable:
    return _varying_intercept(int(group.max()) + 1, centred)[group] + pm.Normal("beta", 0, 1) * treated


def _meta_analysis_truth(y: np.ndarray, se: np.ndarray, centred: bool) -> Truth:
    priors = {name: PRIORS[name] for name in ("mu", "tau")}
    integral = integrate(priors, lambda mu, tau: stats.norm.logpdf(y, mu, np.hypot(tau, se)))
    effects = draw_effects(np.random.default_rng(0), y, se, **integral.nodes, centred=centred)
    return integral.truth(effect=effects) if centred else integral.truth(z=effects)


DESIGNS = {meta_analysis: 4, binary_clusters: 5, binomial_groups: 3, poisson_groups: 3}
