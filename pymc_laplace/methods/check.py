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
IMPOSSIBLE_DRAWS = "some draws are impossible under the model"
_TAILS = np.array([0.05, 0.95])


def judge(mean: float, scale: float, quantile: float = 0.0, correlation: float = 0.0, slack: float = 1.0) -> Check:
    errors = {
        f"a mean is off by {_amount(mean)} sd": mean / MEAN_LIMIT,
        f"an sd is off by {f'{scale:.0%}' if scale < 1 else 'more than 100%'}": scale / SCALE_LIMIT,
        f"a tail quantile is off by {quantile:.2g} sd": quantile / QUANTILE_LIMIT,
        f"a correlation is off by {correlation:.2g}": correlation / CORRELATION_LIMIT,
    }
    return Check(mean, scale, failure=next((text for text, share in errors.items() if not share <= slack), ""))


def _amount(error: float) -> str:
    """The estimates are of first order, so a large one says only that it is large."""
    return f"{error:.2g}" if error < 1 else "more than 1"


def by_weights(values: Array, weights: Weights, drawn: Array) -> Check:
    """The errors in the columns of `values` when its rows are weighted by `drawn`, and not by the true weights."""
    errors = [*moment_errors(values, weights.values, drawn)]
    if np.abs(weights.values - drawn).sum() > 0.01 and max(errors) < 1:
        standard, own = _standardised(values, weights.values), _standardised(values, drawn)
        errors += [
            _quantile_error(standard, weights.values, drawn),
            _correlation_error(standard, weights.values, own, drawn),
        ]
    check = replace(judge(*errors), pareto_k=weights.pareto_k)
    return check if weights.is_reliable else check.failing(_heavy_tail(weights))


def moment_errors(values: Array, true: Array, drawn: Array) -> tuple[float, float]:
    """The worst errors of a column's mean and sd, in true sds."""
    standard = _standardised(values, true)
    mean = drawn @ standard
    errors = np.abs(mean).max(), np.abs(np.sqrt(drawn @ (standard - mean) ** 2) - 1).max()
    return float(np.nan_to_num(errors[0], nan=np.inf)), float(np.nan_to_num(errors[1], nan=np.inf))


def _standardised(values: Array, weights: Array) -> Array:
    """Without the constant columns."""
    values = np.clip(values[:, np.ptp(values, axis=0) > 1e-12 * np.abs(values[0])], -1e100, 1e100)
    centred = values - weights @ values
    return centred / np.sqrt(weights @ centred**2)


def _heavy_tail(weights: Weights) -> str:
    return f"the importance weights' Pareto k is {weights.pareto_k:.2f}"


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
    return check if weights.pareto_k < 0.7 or weights.efficiency > 0.5 else check.failing(_heavy_tail(weights))


def resample(weights: Array, count: int, rng: np.random.Generator) -> Array:
    """Systematic resampling. Repeats stay side by side, so ArviZ sees them as autocorrelation."""
    cumulative = np.cumsum(weights)
    return np.searchsorted(cumulative, (np.arange(count) + rng.random()) / count * cumulative[-1])
