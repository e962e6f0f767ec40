"""Curves whose posteriors have thin arms. Truth from a grid, with the linear weights integrated out.

A curve is an intercept plus weighted columns. The columns are written once, for NumPy or PyTensor as `xp`.
"""

from collections.abc import Callable, Sequence
from functools import partial
from types import ModuleType

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.random import Generator
from scipy import stats

from benchmarks.calibration.case import Problem, design
from benchmarks.calibration.families.priors import declare_all
from benchmarks.calibration.references.linear import Linear, column_products, linear_samples
from benchmarks.calibration.references.sample import Draws, converged
from benchmarks.calibration.truth import Distribution

WEIGHT_SD = 30.0  # the noise is 1
NOISE_PRIOR = stats.halfnorm(0, 5)
MOST_AXES = 4  # of a grid: a curve with so many nonlinear parameters has its noise given
LAGS = np.arange(6)


def media_channels(seed: int) -> Problem:
    """Spend under tanh saturation. Where a channel is nearly linear, only its weight times its rate is known."""
    rng = np.random.default_rng(seed)
    weeks, rates, effect = design(seed, (80, [2.0], 6), (130, [3.5, 1.5], 8), (104, [4.0, 2.5, 2.0], 9))
    spend = _spend(rng, len(rates), weeks)
    known = {f"rate_{channel}": rate for channel, rate in enumerate(rates)}

    def columns(xp: ModuleType, **rate: np.ndarray) -> list:
        return [xp.tanh(rate[name] * x / 2) for name, x in zip(known, spend, strict=True)]

    return _curve(rng, columns, [effect] * len(rates), known, True, **dict.fromkeys(known, stats.gamma(3, 0, 1)))


def carried_over(seed: int) -> Problem:
    """Geometric adstock before the saturation, with a decay for each channel."""
    rng = np.random.default_rng(seed)
    weeks, channels, hyperbolic = design(seed, (70, 1, False), (120, 2, False), (150, 1, True))
    spend = np.pad(_spend(rng, channels, weeks), [(0, 0), (LAGS[-1], 0)])
    lagged = np.stack([spend[:, LAGS[-1] - lag :][:, :weeks] for lag in LAGS], axis=1)

    def columns(xp: ModuleType, **parameters: np.ndarray) -> list:
        kernels = [parameters[f"decay_{channel}"] ** LAGS for channel in range(channels)]
        stocks = [kernel / kernel.sum(axis=-1, keepdims=True) @ x for kernel, x in zip(kernels, lagged, strict=True)]
        doses = [parameters[f"rate_{channel}"] * stock for channel, stock in enumerate(stocks)]
        return [dose / (1 + dose) if hyperbolic else xp.tanh(dose / 2) for dose in doses]

    each = {"decay": (0.4, stats.beta(1, 3)), "rate": (3.0, stats.gamma(3, 0, 1))}
    known = {f"{name}_{channel}": each[name][0] for channel in range(channels) for name in each}
    priors = {name: each[name.split("_")[0]][1] for name in known}
    return _curve(rng, columns, [11] * channels, known, True, **priors)


def hill_curve(seed: int) -> Problem:
    """Doses that stop short of the plateau, or too few on the slope to tell how steep it is."""
    rng = np.random.default_rng(seed)
    doses, repeats, half, positive = design(seed, (7, 4, 2.5, False), (12, 10, 6.0, True), (5, 6, 0.6, False))
    dose = np.repeat(np.geomspace(0.1, 10, doses), repeats)

    def columns(xp: ModuleType, half: np.ndarray, steepness: np.ndarray) -> list:
        return [1 / (1 + (half / dose) ** steepness)]

    priors = {"half": stats.lognorm(1.2, 0, 2), "steepness": stats.lognorm(0.6, 0, 1.3)}
    return _curve(rng, columns, [9], {"half": half, "steepness": 1.8}, positive, **priors)


def michaelis_menten(seed: int) -> Problem:
    """Seen mostly below the half-way point, or mostly above it, where the intercept stands in for the curve."""
    rng = np.random.default_rng(seed)
    designs = (30, 0.0, 2.0, stats.lognorm(1.5, 0, 1)), (200, 0.0, 0.8, stats.halfcauchy(0, 1))
    rows, lowest, highest, prior = design(seed, *designs, (60, 1.0, 12.0, stats.expon(0, 5)))
    dose = rng.uniform(lowest, highest, rows)
    return _curve(rng, lambda xp, half: [dose / (half + dose)], [14], {"half": 1.0}, True, half=prior)


def broken_stick(seed: int) -> Problem:
    """A knot near either end leaves its change of slope almost free."""
    rng = np.random.default_rng(seed)
    rows, knots, bend = design(seed, (40, [0.6], 7), (250, [0.85], 12), (120, [0.3, 0.7], 12))
    t = np.sort(rng.uniform(0, 1, rows))
    known = {f"knot_{index}": knot for index, knot in enumerate(knots)}
    priors = {name: stats.uniform(index / len(knots), 1 / len(knots)) for index, name in enumerate(known)}

    def columns(xp: ModuleType, **knot: np.ndarray) -> list:
        return [t, *(xp.maximum(t - value, 0) for value in knot.values())]

    return _curve(rng, columns, [2, bend, -bend][: 1 + len(knots)], known, False, **priors)


def exponential_decay(seed: int) -> Problem:
    """Too slow to tell from a line, too fast for the first reading, or two at once."""
    rng = np.random.default_rng(seed)
    rows, start, rates, positive = design(seed, (30, 0, [1.5], False), (50, 0.08, [9], True), (90, 0, [12, 1.5], True))
    t = np.linspace(start, 1, rows)
    known = {f"rate_{index}": rate for index, rate in enumerate(rates)}
    priors = {name: stats.lognorm(1.3 / len(rates), 0, 1.5 * rate) for name, rate in known.items()}

    def columns(xp: ModuleType, **rate: np.ndarray) -> list:
        return [xp.exp(-value * t) for value in rate.values()]

    return _curve(rng, columns, [9] * len(rates), known, positive, **priors)


def _spend(rng: Generator, channels: int, weeks: int) -> np.ndarray:
    """The first channel pauses often, and the others never."""
    spend = rng.gamma(3, size=(channels, weeks))
    spend[0] *= rng.random(weeks) < 0.6
    return spend / spend.max(axis=1, keepdims=True)


def _curve(
    rng: Generator,
    columns: Callable[..., list],
    weights: Sequence[float],
    known: dict[str, float],
    positive: bool,
    **priors: Distribution,
) -> Problem:
    """`weights` and `known` make the data. `positive` gives the weights half-normal priors."""
    y = rng.normal(3 + np.array(weights) @ columns(np, **known))
    noise = {"sigma": NOISE_PRIOR} if len(priors) < MOST_AXES else {}
    with pm.Model() as model:
        weight = (pm.HalfNormal if positive else pm.Normal)("weight", sigma=WEIGHT_SD, shape=len(weights))
        parts = [weight[index] * column for index, column in enumerate(columns(pt, **declare_all(priors)))]
        mean = pm.Normal("intercept", 0, WEIGHT_SD) + sum(parts)
        pm.Normal("y", mean, declare_all(noise).get("sigma", 1), observed=y)
        pm.Deterministic("contribution", parts[-1].mean())

    def complete(rng: Generator, weights: np.ndarray, **others: np.ndarray) -> Draws:
        return others | {"intercept": weights[:, 0], "weight": weights[:, 1:]}

    linear = Linear(y, lambda **theta: column_products([np.ones(len(y)), *columns(np, **theta)], y), WEIGHT_SD)
    constrained = range(1, 1 + len(weights)) if positive else ()
    return converged(model, partial(linear_samples, linear, priors | noise, constrained), complete)


DESIGNS = {
    media_channels: 3,
    carried_over: 3,
    hill_curve: 3,
    michaelis_menten: 3,
    broken_stick: 3,
    exponential_decay: 3,
}
