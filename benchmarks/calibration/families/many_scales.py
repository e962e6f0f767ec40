"""Dozens of scales, each with a funnel of its own. The rows are Gaussian, so grids over the scales give exact draws."""

import numpy as np
import pymc as pm
from scipy import special, stats

from benchmarks.calibration.case import Problem, design
from benchmarks.calibration.truth import Truth

DRAWS = 100_000
LOG_SCALES = np.linspace(-12, 9, 1400)
STEP = LOG_SCALES[1] - LOG_SCALES[0]


def _log_scales(log_masses: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    return rng.choice(LOG_SCALES, count, p=special.softmax(log_masses)) + STEP * rng.uniform(-0.5, 0.5, count)


def _effects(scales: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Given the scales of their priors, and one observation of each with unit noise."""
    share = scales**2 / (1 + scales**2)
    return share * y + np.sqrt(share) * rng.standard_normal(np.broadcast_shapes(share.shape, y.shape))


def _cell_masses(prior: stats.rv_continuous) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.log(np.diff(prior.cdf(np.exp(np.append(LOG_SCALES - STEP / 2, LOG_SCALES[-1] + STEP / 2)))))


def scale_for_each_group(seed: int) -> Problem:
    """Some of the true scales are near zero, and some far above the noise."""
    groups, size, is_centred, is_bounded = design(
        seed,
        (8, 6, True, False),
        (30, 8, False, False),
        (12, 12, True, True),
        (60, 4, True, False),
        (25, 10, False, True),
    )
    rng = np.random.default_rng(seed)
    y = rng.normal(0, np.hypot(1, rng.choice([0.05, 0.7, 2.5], (groups, 1))), (groups, size))
    with pm.Model() as model:
        sd = pm.Uniform("sd", 0, 30, shape=groups) if is_bounded else pm.HalfNormal("sd", 2, shape=groups)
        if is_centred:
            effect = pm.Normal("effect", 0, sd[:, None], shape=y.shape)
        else:
            effect = pm.Deterministic("effect", sd[:, None] * pm.Normal("z", shape=y.shape))
        pm.Normal("y", effect, 1, observed=y)

    def find_truth() -> Truth:
        rows = stats.norm.logpdf(y[..., None], 0, np.hypot(1, np.exp(LOG_SCALES))).sum(axis=1)
        log_masses = rows + _cell_masses(stats.uniform(0, 30) if is_bounded else stats.halfnorm(0, 2))
        sds = np.exp(np.column_stack([_log_scales(own, DRAWS, rng) for own in log_masses]))
        draws = {"sd": sds, "effect": _effects(sds[..., None], y, rng)}
        draws |= {} if is_centred else {"z": draws["effect"] / sds[..., None]}
        return Truth.from_independent_draws(draws, float(special.logsumexp(log_masses, axis=1).sum()))

    return Problem(model, find_truth)


def horseshoe_means(seed: int) -> Problem:
    """A few signals among many means, under a global scale and a local one for each."""
    size, is_centred, degrees = design(seed, (20, True, 1), (60, False, 1), (150, False, 3), (40, True, 3))
    rng = np.random.default_rng(seed)
    y = rng.normal(size=size) + 6.0 * (np.arange(size) < size // 10)
    with pm.Model() as model:
        scale = pm.HalfNormal("tau", 0.5) * pm.HalfStudentT("local", degrees, 1, shape=size)
        if is_centred:
            effect = pm.Normal("effect", 0, scale)
        else:
            effect = pm.Deterministic("effect", scale * pm.Normal("z", shape=size))
        pm.Normal("y", effect, 1, observed=y)

    def find_truth() -> Truth:
        half_t = _cell_masses(stats.t(degrees)) + np.log(2)

        def local_masses(log_tau: float) -> np.ndarray:
            return stats.norm.logpdf(y[:, None], 0, np.hypot(1, np.exp(log_tau + LOG_SCALES))) + half_t

        log_masses = _cell_masses(stats.halfnorm(0, 0.5))
        is_possible = np.isfinite(log_masses)
        log_masses[is_possible] += [special.logsumexp(local_masses(t), axis=1).sum() for t in LOG_SCALES[is_possible]]
        counts = rng.multinomial(DRAWS, special.softmax(log_masses))
        cells = zip(LOG_SCALES[counts > 0], counts[counts > 0], strict=True)
        log_local = np.vstack([np.transpose([_log_scales(own, n, rng) for own in local_masses(t)]) for t, n in cells])
        tau = np.exp(LOG_SCALES.repeat(counts))
        scales = tau[:, None] * np.exp(log_local)
        draws = {"tau": tau, "local": log_local, "effect": _effects(scales, y, rng)}
        draws |= {} if is_centred else {"z": draws["effect"] / scales}
        order = rng.permutation(DRAWS)
        shuffled = {name: values[order] for name, values in draws.items()}
        return Truth.from_independent_draws(shuffled, float(special.logsumexp(log_masses)))

    return Problem(model, find_truth, {"local": np.log})


DESIGNS = {scale_for_each_group: 5, horseshoe_means: 4}
