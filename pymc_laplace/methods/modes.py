"""The search for other modes: many starts climb at once, and each stops on reaching a known basin."""

from collections.abc import Callable
from functools import partial

import numpy as np

from pymc_laplace.arrays import Array
from pymc_laplace.methods.gaussian import Gaussian, at_mode, rough_gaussian
from pymc_laplace.methods.mode import Climb, Ending, History, climb, quasi_newton_step
from pymc_laplace.methods.target import Target

type Mode = tuple[Climb, Gaussian]

_WORK, _FEWEST_STARTS, _MOST_STARTS = 6e7, 4, 48
_MOST_ROUNDS, _MEMORY, _MOST_POLISHED = 60, 6, 16
_HOPELESS = 30.0
"""A start that ends this far below the best density is not pursued."""


def starting_points(
    target: Target, mode: Climb, gaussian: Gaussian, prior: Callable[[int], Array], rng: np.random.Generator
) -> Array:
    """Prior draws, sign changes of the mode, and draws far out from its Gaussian."""
    count = int(np.clip(_WORK / (60 * target.cost), _FEWEST_STARTS, _MOST_STARTS))
    drawn = prior(count - 2 * (count // 4))
    jittered = mode.point * (rng.random(drawn.shape) < 0.5) + rng.uniform(-2, 2, drawn.shape)
    signs = np.where(rng.random((count // 4, target.size)) < 0.5, 1, -1)
    signs[0] = -1
    wide = rng.standard_normal(signs.shape) * np.geomspace(3, 30, len(signs))[:, None]
    return np.vstack([np.where(np.abs(drawn) < 1e12, drawn, jittered), signs * mode.point, gaussian.at(wide)])


def other_modes(
    target: Target, peak: Climb, gaussian: Gaussian, starts: Array, wrap: Callable[[Array], Array]
) -> list[Mode]:
    """The maxima, other than `peak`, that the starts lead to. `wrap` maps periodic copies onto one."""
    with np.errstate(all="ignore"):
        points, logp = _ascend(target, gaussian, starts)
    known, polished = [(peak, gaussian)], 0
    order = [index for index in np.argsort(-logp) if logp[index] > peak.logp - _HOPELESS - target.size]
    for point in wrap(points[order]):
        if polished < _MOST_POLISHED and not _is_known(point, known):
            polished += 1
            end = climb(target, point, most_steps=40)
            if end.ending is Ending.RISING or _is_known(wrap(end.point[None])[0], known):
                continue
            if end.is_maximum:
                known.append((end, at_mode(end)))
            elif _has_valley(target, peak, end) and (rough := rough_gaussian(target, end)):
                known.append((end, rough))
    return known[1:]


def _is_known(point: Array, modes: list[Mode]) -> bool:
    return any(np.abs((point - gaussian.mean) / gaussian.sd).max() < 0.3 for _, gaussian in modes)


def _has_valley(target: Target, one: Climb, other: Climb) -> bool:
    between = one.point + np.linspace(0.1, 0.9, 9)[:, None] * (other.point - one.point)
    return target.logp(between).min() < min(one.logp, other.logp) - 0.5


def _ascend(target: Target, gaussian: Gaussian, starts: Array) -> tuple[Array, Array]:
    """L-BFGS on all starts together, preconditioned by the known mode. Returns those that did not fall into it."""
    factor, points = gaussian.factor, starts.copy()
    logp, slopes = _evaluate(target, points)
    history: History = []
    radius, is_lost = np.full(len(points), 10.0), ~np.isfinite(logp)
    is_active, scale = ~is_lost, np.ones(len(points))
    white = factor.whiten(slopes)
    for _ in range(_MOST_ROUNDS):
        if not is_active.any():
            break
        step = quasi_newton_step(white, history, partial(np.multiply, scale[:, None]))
        length = np.linalg.norm(step, axis=1) + 1e-300
        step *= np.minimum(1, radius / length)[:, None]
        new_logp, new_white = np.full(len(points), -np.inf), white.copy()
        trial = points[is_active] + factor.root(step[is_active])
        new_logp[is_active], new_slopes = _evaluate(target, trial)
        new_white[is_active] = factor.whiten(new_slopes)
        gained = new_logp > logp
        change = np.where(gained[:, None], white - new_white, 0)
        curvature = (step * change).sum(axis=1)
        is_usable = curvature > 1e-12
        history = [*history[1 - _MEMORY :], (step, change, is_usable / np.where(is_usable, curvature, 1))]
        scale = np.where(is_usable, curvature / ((change**2).sum(axis=1) + 1e-300), np.where(gained, 4 * scale, scale))
        radius = np.where(gained, np.maximum(radius, 4 * np.minimum(length, radius)), np.minimum(length, radius) / 5)
        points[gained], white[gained] = trial[gained[is_active]], new_white[gained]
        is_settled = (gained & (new_logp < logp + 1e-4) & (length < 0.1)) | (radius < 1e-4)
        logp = np.where(gained, new_logp, logp)
        is_lost |= is_active & _is_in_basin(gaussian, points, white)
        is_active &= ~(is_lost | is_settled)
    return points, np.where(is_lost, -np.inf, logp)


def _evaluate(target: Target, points: Array) -> tuple[Array, Array]:
    logp, slopes = target.logp_grad(points)
    is_valid = np.isfinite(logp) & (np.abs(slopes) < 1e100).all(axis=1)
    return np.where(is_valid, logp, -np.inf), np.where(is_valid[:, None], slopes, 0)


def _is_in_basin(gaussian: Gaussian, points: Array, white: Array) -> Array:
    """Whether the mode's quadratic model explains the gradient: one Newton step would land near the mode."""
    distance = np.abs((points - gaussian.mean) / gaussian.sd).max(axis=1)
    after = np.abs((points + gaussian.factor.root(white) - gaussian.mean) / gaussian.sd).max(axis=1)
    return (after < 0.25 * distance) | (distance < 0.3)


def relevant(modes: list[Mode]) -> tuple[list[Mode], Array]:
    """The modes that bear on the posterior's moments, best first, with their shares of the mass."""
    masses = np.array([peak.logp - gaussian.log_peak for peak, gaussian in modes])
    order = np.argsort(-masses.round(5), kind="stable")
    shares, best = np.exp(masses[order] - masses.max()), modes[order[0]][1]
    distances = np.array([np.abs((modes[index][1].mean - best.mean) / best.sd).max() for index in order])
    keep = shares * (1 + distances**2) > 1e-3
    return [modes[index] for index in order[keep]], shares[keep] / shares[keep].sum()
