"""The errors of an approximation that is interpolated between values of its conditions.

At a few fresh draws of the conditions it is computed outright. The same noise goes through both versions, so their
difference has little Monte Carlo error. Gradients would overstate these errors many times, since they also see a
change in directions that no quantity depends on.
"""

import numpy as np

from pymc_laplace.checks.promise import Error, Errors
from pymc_laplace.checks.quantities import Scale
from pymc_laplace.checks.stein import Regression, antithetic, correlation_error
from pymc_laplace.contracts.approximation import Transport
from pymc_laplace.contracts.candidate import Quantities
from pymc_laplace.support.arrays import Array

FIRST_CONDITIONS, _MOST_CONDITIONS = 6, 96
"""Fewer would give too noisy a standard error, and more would cost more than the interpolation itself."""
_FEWEST_PAIRS, _MOST_PAIRS, _ELEMENTS = 4, 16, 2e5
"""For each value of the conditions. With the most, the noise within it is below that between values."""


def interpolation_errors(
    transport: Transport, quantities: Quantities, scale: Scale, rng: np.random.Generator
) -> Errors:
    """The number of conditions is doubled while the verdict is open."""
    count = FIRST_CONDITIONS
    while True:
        errors = _compared(transport, transport.outright(count, rng), count, quantities, scale, rng)
        if not errors.is_open or (count := 2 * count) > _MOST_CONDITIONS:
            return errors


def _compared(
    drawn: Transport, true: Transport, count: int, quantities: Quantities, scale: Scale, rng: np.random.Generator
) -> Errors:
    if drawn is true:
        return Errors(Error(), Error())
    pairs = int(np.clip(_ELEMENTS / drawn.size, _FEWEST_PAIRS, _MOST_PAIRS))
    conditions = true.conditions(count, rng).repeat(2 * pairs, axis=0)
    noise = antithetic(count * pairs, drawn.width, rng)
    own, exact = (np.nan_to_num(scale.scores(quantities(t.given(conditions)(noise).points))) for t in (drawn, true))
    moves, middle = exact - own, (exact + own) / 2
    fitted = Regression(middle, moves)  # a quantity's shift and its stretch change no correlation
    correlation = correlation_error(fitted.scores, fitted.rest)
    return Errors(_mean_of(moves, count), _mean_of(moves * middle, count), Error(), correlation)


def _mean_of(terms: Array, count: int) -> Error:
    """The rows come in `count` independent runs."""
    means = terms.reshape(count, -1, terms.shape[1]).mean(axis=1)
    return Error(np.abs(means.mean(axis=0)), means.std(axis=0, ddof=1) / np.sqrt(count))
