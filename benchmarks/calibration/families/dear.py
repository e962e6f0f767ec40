"""Densities of three parameters that take a matrix factorisation each, so that the fit interpolates them."""

import numpy as np
import pymc as pm
from scipy import special, stats

from benchmarks.calibration.case import Problem, design
from benchmarks.calibration.truth import Truth

DRAWS = 200_000
AXES = {
    "length": np.linspace(-3.5, 3.5, 140),
    "amplitude": np.linspace(-8, 3, 220),
    "noise": np.linspace(-2.5, 1.5, 130),
}


def marginal_process(seed: int) -> Problem:
    """A weak signal leaves the amplitude near zero, where the length is hardly identified."""
    rows, signal, is_smooth = design(seed, (90, 1.0, True), (120, 0.25, True), (100, 2.0, False), (110, 0.5, False))
    rng = np.random.default_rng(seed)
    x = np.sort(rng.uniform(0, 10, rows))
    gaps = np.abs(x[:, None] - x)

    def correlation(length, exp):
        return exp(-((gaps / length) ** 2) / 2) if is_smooth else exp(-gaps / length)

    y = signal * rng.multivariate_normal(np.zeros(rows), correlation(1.2, np.exp)) + rng.normal(0, 0.6, rows)
    with pm.Model() as model:
        length, amplitude = pm.LogNormal("length", 0, 0.6), pm.HalfNormal("amplitude", 2)
        noise = pm.LogNormal("noise", -0.5, 0.4)
        pm.Deterministic("ratio", amplitude / noise)
        covariance = amplitude**2 * correlation(length, pm.math.exp) + noise**2 * np.eye(rows)
        pm.MvNormal("y", np.zeros(rows), covariance, observed=y)

    def find_truth() -> Truth:
        lengths, amplitudes, noises = map(np.exp, AXES.values())
        heights = np.empty([len(axis) for axis in AXES.values()])
        for index, value in enumerate(lengths):
            spectrum, vectors = np.linalg.eigh(correlation(value, np.exp))
            variances = amplitudes[:, None, None] ** 2 * np.maximum(spectrum, 0) + noises[:, None] ** 2
            heights[index] = -(np.log(2 * np.pi * variances) + (y @ vectors) ** 2 / variances).sum(axis=2) / 2
        heights += stats.norm.logpdf(AXES["length"], 0, 0.6)[:, None, None] + stats.norm.logpdf(
            AXES["noise"], -0.5, 0.4
        )
        heights += (stats.halfnorm.logpdf(amplitudes, 0, 2) + AXES["amplitude"])[:, None]
        cells = np.unravel_index(rng.choice(heights.size, DRAWS, p=special.softmax(heights.ravel())), heights.shape)
        steps = {name: axis[1] - axis[0] for name, axis in AXES.items()}
        draws = {
            name: np.exp(axis[cell] + steps[name] * rng.uniform(-0.5, 0.5, DRAWS))
            for (name, axis), cell in zip(AXES.items(), cells, strict=True)
        }
        log_evidence = float(special.logsumexp(heights) + np.log(list(steps.values())).sum())
        return Truth.from_independent_draws(draws | {"ratio": draws["amplitude"] / draws["noise"]}, log_evidence)

    return Problem(model, find_truth)


DESIGNS = {marginal_process: 4}
