"""Plain posteriors whose graphs are easy to misread. Truth from quadrature of a density restated with SciPy."""

from functools import partial
from itertools import accumulate
from types import ModuleType

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from scipy import linalg, stats
from scipy.special import log_softmax

from benchmarks.calibration.case import Problem, design
from benchmarks.calibration.families.priors import declare_all
from benchmarks.calibration.references.quadrature import sobol_samples
from benchmarks.calibration.references.sample import converged


def censored_at_extreme(seed: int) -> Problem:
    """The bounds are the data's own maximum or minimum, computed in the graph, so that many values tie with them."""
    rng = np.random.default_rng(seed)
    designs = (60, pm.Normal, stats.norm, -np.inf, 0.8), (200, pm.Logistic, stats.logistic, 0.1, np.inf)
    rows, in_pymc, in_scipy, floor, ceiling = design(seed, *designs, (120, pm.Normal, stats.norm, -0.3, 1.1))
    y = in_scipy.rvs(0.6, 0.9, rows, random_state=rng).clip(floor, ceiling)
    priors = {"mu": stats.norm(0, 3), "scale": stats.halfnorm(0, 2)}
    with pm.Model() as model:
        values = pm.Data("values", y)
        lower, upper = values.min() if floor > -np.inf else None, values.max() if ceiling < np.inf else None
        mu, scale = declare_all(priors).values()
        pm.Censored("y", in_pymc.dist(mu, scale), lower=lower, upper=upper, observed=values)
        pm.Deterministic("effect_size", mu / scale)

    def log_likelihood(mu: np.ndarray, scale: np.ndarray) -> np.ndarray:
        inside = in_scipy.logpdf(y[(floor < y) & (y < ceiling)], mu, scale)
        tails = [(y == floor, in_scipy.logcdf(floor, mu, scale)), (y == ceiling, in_scipy.logsf(ceiling, mu, scale))]
        return np.hstack([inside, *(tied.sum() * tail for tied, tail in tails if tied.any())])

    return converged(model, partial(sobol_samples, priors, log_likelihood))


def determinant_gp(seed: int) -> Problem:
    """A Gaussian process on a circle, in units that make its covariance's determinant underflow or overflow."""
    rng = np.random.default_rng(seed)
    points, unit, free_length = design(seed, (20, 1e-9, False), (90, 0.03, False), (48, 1e4, True))
    angle = 2 * np.pi * np.arange(points) / points
    y = unit * rng.normal(np.sin(angle) + 0.6 * np.cos(3 * angle), 0.25)
    chord = 2 * np.sin(angle / 2)
    priors = {"amplitude": stats.lognorm(0.7, 0, 1), "noise": stats.lognorm(0.7, 0, 0.3)}
    priors |= {"length": stats.lognorm(0.4, 0, 0.7)} if free_length else {}

    def kernel(
        xp: ModuleType, distance: np.ndarray, amplitude: np.ndarray, noise: np.ndarray, length=0.7
    ) -> np.ndarray:
        return unit**2 * (amplitude**2 * xp.exp(-((distance / length) ** 2) / 2) + noise**2 * (distance == 0))

    with pm.Model() as model:
        covariance, values = kernel(pt, linalg.circulant(chord), **declare_all(priors)), pm.Data("values", y)
        deviance = pt.linalg.slogdet(covariance)[1] + values @ pt.linalg.solve(covariance, values)
        pm.Potential("y", -(deviance + points * np.log(2 * np.pi)) / 2)

    def log_likelihood(**parameters: np.ndarray) -> np.ndarray:
        spectrum = np.fft.fft(kernel(np, chord, **parameters)).real  # the eigenvalues of a circulant matrix
        return -(np.log(2 * np.pi * spectrum) + np.abs(np.fft.fft(y)) ** 2 / points / spectrum) / 2

    return converged(model, partial(sobol_samples, priors, log_likelihood))


def masked_choice(seed: int) -> Problem:
    """A choice among the options on offer. The others have a utility of minus infinity."""
    rng = np.random.default_rng(seed)
    rows, options, spelling = design(seed, (25, 3, "sum"), (50, 4, "switch"), (40, 4, "log_softmax"))
    x, offered = rng.normal(size=(2, rows, options)), rng.random((rows, options)) < 0.6
    offered[np.arange(rows), rng.integers(options, size=rows)] = True
    mask = np.where(offered, 0, -np.inf)
    y = np.argmax(x[0] - 0.7 * x[1] + mask + rng.gumbel(size=mask.shape), axis=1)
    priors = {"quality": stats.norm(0, 2), "price": stats.norm(0, 2)}
    with pm.Model() as model:
        quality, price = declare_all(priors).values()
        utility = quality * x[0] + price * x[1]
        masked = pt.switch(offered, utility, -np.inf) if spelling == "switch" else utility + mask
        if spelling == "log_softmax":
            pm.Potential("y", pt.special.log_softmax(masked, axis=1)[np.arange(rows), pm.Data("chosen", y)])
        else:
            pm.Categorical("y", pt.special.softmax(masked, axis=1), observed=y)
        pm.Deterministic("largest_share", pt.special.softmax(masked[offered.sum(axis=1).argmax()], axis=0).max())

    def log_likelihood(quality: np.ndarray, price: np.ndarray) -> np.ndarray:
        utility = quality[..., None] * x[0] + price[..., None] * x[1] + mask
        return log_softmax(utility, axis=-1)[:, np.arange(rows), y]

    return converged(model, partial(sobol_samples, priors, log_likelihood))


def gappy_smoothing(seed: int) -> Problem:
    """Exponential smoothing in a Scan, which carries its level over the NaN in a series."""
    rng = np.random.default_rng(seed)
    steps, missing = design(seed, (30, 0.2), (100, 0.4), (60, 0.1))
    y = rng.normal(rng.normal(0, 0.5, steps).cumsum(), 0.7)
    y[rng.choice(steps, int(missing * steps), replace=False)] = np.nan
    seen = np.flatnonzero(np.isfinite(y))
    priors = {"gain": stats.beta(2, 2), "start": stats.norm(0, 2), "sigma": stats.halfnorm(0, 2)}

    def update(value: pt.TensorVariable, level: pt.TensorVariable, gain: pt.TensorVariable) -> pt.TensorVariable:
        return pt.switch(pt.isnan(value), level, level + gain * (value - level))

    with pm.Model() as model:
        gain, start, sigma = declare_all(priors).values()
        levels = pytensor.scan(update, pt.as_tensor(y), start, [gain], return_updates=False)
        pm.Normal("y", pt.concatenate([start[None], levels])[seen], sigma, observed=y[seen])

    def log_likelihood(gain: np.ndarray, start: np.ndarray, sigma: np.ndarray) -> np.ndarray:
        forecasts = accumulate(y[seen[:-1]], lambda level, value: level + gain * (value - level), initial=start)
        return stats.norm.logpdf(y[seen], np.hstack(list(forecasts)), sigma)

    return converged(model, partial(sobol_samples, priors, log_likelihood))


DESIGNS = {censored_at_extreme: 3, determinant_gp: 3, masked_choice: 3, gappy_smoothing: 3}
