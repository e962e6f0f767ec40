"""The accuracy check's limits, and the check by importance weights.

The limits leave about a third of the promise for the check's own noise.
"""

from dataclasses import replace

import numpy as np

from pymc_laplace.arrays import Array
from pymc_laplace.methods.psis import Weights
from pymc_laplace.methods.target import Check

MEAN_LIMIT, SCALE_LIMIT, QUANTILE_LIMIT, CORRELATION_LIMIT, EVIDENCE_LIMIT = 0.05, 0.05, 0.15, 0.03, 0.025
FEWEST_EFFECTIVE = 2_000
"""The effective size below which resampling noise alone could break the promise."""
_TAILS = np.array([0.05, 0.95])


def judge(mean: float, scale: float, quantile: float = 0.0, correlation: float = 0.0, slack: float = 1.0) -> Check:
    errors = {
        f"a mean is off by {mean:.2g} sd": mean / MEAN_LIMIT,
        f"an sd is off by {scale:.0%}": scale / SCALE_LIMIT,
        f"a tail quantile is off by {quantile:.2g} sd": quantile / QUANTILE_LIMIT,
        f"a correlation is off by {correlation:.2g}": correlation / CORRELATION_LIMIT,
    }
    return Check(mean, scale, failure=next((text for text, share in errors.items() if not share <= slack), ""))


def by_weights(values: Array, weights: Weights, drawn: Array) -> Check:
    """The errors in the columns of `values` when its rows are weighted by `drawn`, and not by the true weights."""
    used = (weights.values > 0) | (drawn > 0)
    values, true, drawn = values[used], weights.values[used], drawn[used]
    values = values[:, np.ptp(values, axis=0) > 1e-12 * np.abs(values[0])]
    with np.errstate(all="ignore"):
        centred = values - true @ values
        standard = centred / np.sqrt(true @ centred**2)
        mean = drawn @ standard
        sd = np.sqrt(drawn @ (standard - mean) ** 2)
        errors = [np.abs(mean).max(), np.abs(sd - 1).max()]
        if np.abs(true - drawn).sum() > 0.01:
            errors += [
                _quantile_error(standard, true, drawn),
                _correlation_error(standard, true, (standard - mean) / sd, drawn),
            ]
    check = replace(judge(*map(float, errors)), pareto_k=weights.pareto_k)
    return (
        check if weights.is_reliable else check.failing(f"the importance weights' Pareto k is {weights.pareto_k:.2f}")
    )


def _quantile_error(standard: Array, true: Array, drawn: Array) -> float:
    columns = np.ascontiguousarray(standard.T)
    order = columns.argsort(axis=1)

    def quantiles(weights: Array) -> Array:
        cumulative = weights[order].cumsum(axis=1)
        ranks = np.stack([(cumulative < tail).sum(axis=1) for tail in _TAILS], axis=1)
        return np.take_along_axis(columns, np.take_along_axis(order, ranks, axis=1), axis=1)

    return float(np.abs(quantiles(true) - quantiles(drawn)).max())


def _correlation_error(standard: Array, true: Array, own: Array, drawn: Array) -> float:
    """The worst change, less the noise that the worst of so many pairs would show anyway."""
    noise = np.sqrt(((true - drawn) ** 2).sum() * 2 * np.log(max(standard.shape[1] ** 2 / 50, 1)))
    return float(np.abs((standard.T * true) @ standard - (own.T * drawn) @ own).max() - noise)


def resampled_check(weights: Weights, count: int) -> Check:
    """After resampling, what remains is the weights' own Monte Carlo error."""
    error = 1 / np.sqrt(max(weights.ess, 1))
    check = Check(error, error, weights.pareto_k, min(weights.ess, count))
    if weights.ess < FEWEST_EFFECTIVE:
        return check.failing(f"importance sampling reached only {weights.ess:.0f} effective draws")
    return (
        check
        if weights.pareto_k < 0.7 or weights.efficiency > 0.5
        else check.failing(f"the importance weights' Pareto k is {weights.pareto_k:.2f}")
    )


def resample(weights: Array, count: int, rng: np.random.Generator) -> Array:
    """Systematic resampling. Repeats stay side by side, so ArviZ sees them as autocorrelation."""
    cumulative = np.cumsum(weights)
    return np.searchsorted(cumulative, (np.arange(count) + rng.random()) / count * cumulative[-1])
