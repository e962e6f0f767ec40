"""The errors of an approximation, from the importance weights of its own draws."""

import numpy as np

from pymc_laplace.checks.promise import TAIL_SCORE, Error, Errors
from pymc_laplace.checks.quantities import varies
from pymc_laplace.support.arrays import HUGE, Array

_TAIL_DENSITY = 0.103
"""The standard normal density at the 95% quantile, by which an error of probability becomes one of a quantile."""


def standardised(values: Array, weights: Array) -> tuple[Array, Array]:
    """Standard scores under the weights, of the columns that vary; and the numbers of those."""
    values = np.clip(np.nan_to_num(values), -HUGE, HUGE)
    mean = weights @ values
    centred = values - mean
    sd = np.sqrt(weights @ centred**2)
    columns = np.flatnonzero(varies(mean, sd))
    return centred[:, columns] / sd[columns], columns


def weighted_errors(values: Array, true: Array, drawn: Array) -> Errors:
    """The errors in the columns of `values` when its rows have the weights `drawn`, and not the `true` ones."""
    (scores, columns), excess = standardised(values, true), drawn - true
    squares, noise = scores**2, excess**2
    mean = drawn @ scores
    sd = np.sqrt(np.maximum(drawn @ squares - mean**2, 0))
    tails = np.hstack([scores < -TAIL_SCORE, scores > TAIL_SCORE]) / _TAIL_DENSITY
    return Errors(
        Error(np.abs(mean), np.sqrt(noise @ squares)),
        Error(np.abs(sd - 1), np.sqrt(noise @ (squares - 1) ** 2) / 2),
        Error(np.abs(excess @ tails).reshape(2, -1), np.sqrt(noise @ tails**2).reshape(2, -1)),
        _correlation_error(scores, (scores - mean) / sd, true, drawn),
        columns,
    )


def _correlation_error(scores: Array, drawn_scores: Array, true: Array, drawn: Array) -> Error:
    """There are so many pairs that the largest estimate is partly noise, whose expected maximum is taken off."""
    change = (scores.T * true) @ scores - (drawn_scores.T * drawn) @ drawn_scores
    noise = np.linalg.norm(true - drawn)
    return Error(np.abs(change) - noise * np.sqrt(2 * np.log(1 + change.size / 2)), noise)
