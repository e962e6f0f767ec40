"""Funnels, bananas and separate modes that can be sampled exactly."""

from collections.abc import Callable

import numpy as np
import pymc as pm
from scipy import stats
from scipy.special import logsumexp, softmax

from benchmarks.calibration.case import Problem, design
from benchmarks.calibration.truth import Truth

DRAWS = 200_000


def funnel(seed: int) -> Problem:
    """Neal's funnel, narrow enough for a sample's sd to mean something."""
    rng = np.random.default_rng(seed)
    size, spread = design(seed, (1, 1.0), (8, 0.8), (40, 0.4))
    spread *= rng.uniform(0.8, 1.2)
    with pm.Model() as model:
        pm.Normal("x", 0, pm.Deterministic("scale", pm.math.exp(pm.Normal("v", 0, spread) / 2)), shape=size)

    def draw() -> dict[str, np.ndarray]:
        v = rng.normal(0, spread, DRAWS)
        return {"v": v, "scale": np.exp(v / 2), "x": np.exp(v / 2)[:, None] * rng.normal(size=(DRAWS, size))}

    return _drawn(model, draw, log_evidence=0.0)


def banana(seed: int) -> Problem:
    rng = np.random.default_rng(seed)
    pairs, bend = design(seed, (1, 0.3), (1, 2.0), (12, 0.3))
    bend *= rng.uniform(0.7, 1.3)
    with pm.Model() as model:
        pm.Normal("y", bend * pm.Normal("x", shape=pairs) ** 2, 1)

    def draw() -> dict[str, np.ndarray]:
        x = rng.normal(size=(DRAWS, pairs))
        return {"x": x, "y": rng.normal(bend * x**2)}

    return _drawn(model, draw, log_evidence=0.0)


def ordered_prior(seed: int) -> Problem:
    """Order statistics, whose evidence is 0 once the prior is normalised."""
    rng = np.random.default_rng(seed)
    size, sd = design(seed, 3, 8), rng.uniform(0.5, 3)
    with pm.Model() as model:
        ordered = pm.distributions.transforms.ordered
        pm.Normal("x", 0, sd, shape=size, transform=ordered, initval=np.linspace(-1, 1, size))
    return _drawn(model, lambda: {"x": np.sort(rng.normal(0, sd, (DRAWS, size)))}, log_evidence=0.0)


def mixture_prior(seed: int) -> Problem:
    """A weakly observed mean under a Gaussian mixture prior: modes of unequal weight and width."""
    rng = np.random.default_rng(seed)
    size, modes, distance = design(seed, (1, 2, 1.2), (1, 2, 4.0), (2, 3, 3.0), (5, 2, 2.0))
    centres = distance * np.linspace(-1, 1, modes)[:, None] + rng.normal(0, 0.3, (modes, size))
    weights, sds, noise = rng.dirichlet(np.full(modes, 6)), rng.uniform(0.4, 0.9, (modes, 1)), 6.0
    y = rng.normal(0, 2, size)
    with pm.Model() as model:
        parts = [pm.MvNormal.dist(centre, sd**2 * np.eye(size)) for centre, sd in zip(centres, sds, strict=True)]
        pm.Normal("y", pm.Mixture("mu", weights, parts), noise, observed=y)
    log_masses = np.log(weights) + stats.norm.logpdf(y, centres, np.hypot(sds, noise)).sum(axis=1)
    gain = sds**2 / (sds**2 + noise**2)

    def draw() -> dict[str, np.ndarray]:
        mode = rng.choice(modes, DRAWS, p=softmax(log_masses))
        return {"mu": rng.normal((centres + gain * (y - centres))[mode], noise * np.sqrt(gain[mode]))}

    return _drawn(model, draw, float(logsumexp(log_masses)))


def _drawn(model: pm.Model, draw: Callable[[], dict[str, np.ndarray]], log_evidence: float) -> Problem:
    return Problem(model, lambda: Truth.from_independent_draws(draw(), log_evidence))


DESIGNS = {funnel: 3, banana: 3, ordered_prior: 2, mixture_prior: 4}
