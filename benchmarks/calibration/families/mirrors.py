"""Factor and item-response models, whose mirror images a prior makes unequal.

The likelihood is the same in every image. The truth integrates over one, under the prior summed over all of them,
and then draws the image.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

import numpy as np
import pymc as pm
from numpy.random import Generator
from scipy import stats
from scipy.special import expit, log_expit, logsumexp, softmax

from benchmarks.calibration.case import Problem, design
from benchmarks.calibration.families.priors import declare
from benchmarks.calibration.families.simulate import some_elements
from benchmarks.calibration.references.quadrature import sobol_samples
from benchmarks.calibration.references.sample import Draws, Sample, converged
from benchmarks.calibration.truth import Distribution

NOISE_PRIOR = stats.gamma(3, 0, 0.25)
ABILITIES = np.linspace(-6, 6, 41)  # the trapezoid rule's error is 1e-7 at a discrimination of 4


def one_factor_mirror(seed: int) -> Problem:
    people, items, odds = design(seed, (60, 3, 3), (500, 5, 12), (1500, 3, 60))
    return _factor_model(np.random.default_rng(seed), people, [(item, 0) for item in range(items)], odds)


def two_factor_mirror(seed: int) -> Problem:
    """Four images. The larger design has a cross-loading."""
    people, crossed, odds = design(seed, (80, [], 3), (400, [(3, 0)], 8))
    return _factor_model(np.random.default_rng(seed), people, [(0, 0), (1, 1), (2, 0), (3, 1), *crossed], odds)


def item_mirror(seed: int) -> Problem:
    """Items that discriminate either way, about a common easiness."""
    rng = np.random.default_rng(seed)
    people, items, odds = design(seed, (120, 4, 4), (500, 4, 25), (1200, 3, 2))
    known = np.linspace(2, 1.2, items)
    y = rng.binomial(1, expit(0.4 + rng.normal(size=(people, 1)) * known))
    lean, prior = np.log(odds) / (2 * known.sum()), stats.norm(0, 1.5)
    with pm.Model() as model:
        loading, ability = pm.Normal("loading", lean, 1, shape=items), pm.Normal("ability", shape=people)
        pm.Bernoulli("y", logit_p=declare("easiness", prior) + ability[:, None] * loading, observed=y)
        pm.Deterministic("strength", abs(loading[0]))
    patterns, counts = np.unique(y, axis=0, return_counts=True)
    kept = some_elements(people, y.sum(axis=1).argmax(), others=2)

    def log_likelihood(loading: np.ndarray, easiness: np.ndarray) -> np.ndarray:
        predictor = easiness[..., None] + loading[..., None] * ABILITIES
        likelihood = np.exp(patterns @ predictor + log_expit(-predictor).sum(axis=1, keepdims=True))
        return counts * np.log(likelihood @ softmax(-(ABILITIES**2) / 2))

    def complete(rng: Generator, loading: np.ndarray, easiness: np.ndarray) -> Draws:
        ability = np.column_stack([_draw_ability(rng, y[person], loading, easiness) for person in kept])
        return {"loading": loading, "easiness": easiness, "ability": ability}

    samples = partial(_mirrored_samples, np.zeros(items, int), lean, log_likelihood, easiness=prior)
    return converged(model, samples, complete, {"ability": kept})


def _factor_model(rng: Generator, people: int, entries: list[tuple[int, int]], odds: float) -> Problem:
    """`entries` are the item and the factor of each loading. A factor's images have about these odds."""
    item, factor = np.transpose(entries)
    items, factors = item.max() + 1, factor.max() + 1
    placement = np.eye(items)[item, :, None] * np.eye(factors)[factor, None, :]  # loading × item × factor
    known = np.linspace(1.3, 0.6, len(entries))
    y = rng.normal(rng.normal(size=(people, factors)) @ np.tensordot(known, placement, 1).T, 0.6)
    lean, kept = factors * np.log(odds) / (2 * known.sum()), some_elements(people, others=2)
    with pm.Model() as model:
        loading = pm.Normal("loading", lean, 1, shape=len(entries))
        matrix = pm.math.zeros((items, factors))[item, factor].set(loading)
        score = pm.Normal("score", shape=(people, factors))
        pm.Normal("y", score @ matrix.T, declare("sigma", NOISE_PRIOR), observed=y)
        pm.Deterministic("covariance", loading[0] * loading[2])

    def condition(loading: np.ndarray, sigma: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The loadings over the noise's variance, and the covariance of a person's scores with its log determinant."""
        matrix, variance = np.tensordot(loading, placement, 1), sigma.reshape(-1, 1, 1) ** 2
        precision = np.eye(factors) + matrix.mT @ matrix / variance
        return matrix / variance, np.linalg.inv(precision), -np.linalg.slogdet(precision)[1]

    def log_likelihood(loading: np.ndarray, sigma: np.ndarray) -> np.ndarray:
        scaled, covariance, log_determinant = condition(loading, sigma)
        explained = np.sum(scaled.mT @ (y.T @ y) @ scaled * covariance, axis=(1, 2))
        as_noise = -(np.sum(y**2) / sigma**2 + y.size * np.log(2 * np.pi * sigma**2)) / 2
        return as_noise + (explained + people * log_determinant)[:, None] / 2

    def complete(rng: Generator, loading: np.ndarray, sigma: np.ndarray) -> Draws:
        scaled, covariance, _ = condition(loading, sigma)
        noise = rng.normal(size=(len(sigma), len(kept), factors)) @ np.linalg.cholesky(covariance).mT
        score = y[kept] @ scaled @ covariance + noise
        return {"loading": loading, "sigma": sigma, "score": score.reshape(len(sigma), -1)}

    samples = partial(_mirrored_samples, factor, lean, log_likelihood, sigma=NOISE_PRIOR)
    return converged(model, samples, complete, {"score": np.add.outer(factors * kept, np.arange(factors)).ravel()})


def _mirrored_samples(
    factor: np.ndarray, lean: float, log_likelihood: Callable[..., np.ndarray], **priors: Distribution
) -> Iterator[Sample]:
    """Loadings are N(lean, 1), and `factor` says whose each is. They start with one of every factor, kept positive."""
    factors, rng = factor.max() + 1, np.random.default_rng(1)
    signs = np.array(list(product([1, -1], repeat=factors)))[:, factor]
    folded = {"first": stats.halfnorm(np.zeros(factors), 1), "rest": stats.norm(np.zeros(len(factor) - factors), 1)}

    def log_prior_ratios(loading: np.ndarray) -> np.ndarray:
        """Of each image's prior to the folded one."""
        return lean * loading @ signs.T - len(factor) * lean**2 / 2 - factors * np.log(2)

    def folded_log_likelihood(first: np.ndarray, rest: np.ndarray, **others: np.ndarray) -> np.ndarray:
        loading = np.hstack([first, rest])
        return np.c_[log_likelihood(loading, **others), logsumexp(log_prior_ratios(loading), axis=1)]

    for sample in sobol_samples(folded | priors, folded_log_likelihood):
        loading = np.hstack([sample.draws.pop("first"), sample.draws.pop("rest")])
        image = np.argmax(log_prior_ratios(loading) + rng.gumbel(size=(len(loading), len(signs))), axis=1)
        yield sample._replace(draws=sample.draws | {"loading": loading * signs[image]})


def _draw_ability(rng: Generator, answers: np.ndarray, loading: np.ndarray, easiness: np.ndarray) -> np.ndarray:
    """By rejection from the prior."""
    ability, pending = np.empty(len(easiness)), np.arange(len(easiness))
    while len(pending):
        ability[pending] = rng.normal(size=len(pending))
        predictor = easiness[pending, None] + ability[pending, None] * loading[pending]
        pending = pending[rng.random(len(pending)) > expit((2 * answers - 1) * predictor).prod(axis=1)]
    return ability


DESIGNS = {one_factor_mirror: 3, two_factor_mirror: 2, item_mirror: 3}
