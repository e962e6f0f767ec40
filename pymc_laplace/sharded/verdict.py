"""Whether a fit beside a quadratic is the fit to all rows."""

from typing import NamedTuple

import numpy as np

from pymc_laplace.checks import evidence
from pymc_laplace.checks.stein import Moves, in_pairs
from pymc_laplace.checks.weights import standardised
from pymc_laplace.contracts.fit import Check, Estimate
from pymc_laplace.sharded.quadratic import Quadratic
from pymc_laplace.support.arrays import Array

_FARTHEST, _WIDEST = 1.0, 0.3
"""The shift in sds, and the change in a log sd, up to which the last fit's draws can stand for this one's."""


class Verdict(NamedTuple):
    """`correction` is to the log normaliser."""

    check: Check
    correction: Estimate


EXACT = Verdict(Check(), Estimate(0.0, 0.0))
UNSETTLED = Verdict(Check(failure="the passes did not settle"), Estimate(0.0, np.inf))


def judged(quadratic: Quadratic, before: Array, after: Array, probed: Array) -> Verdict | None:
    """None if the fit has moved too far to tell.

    `before` and `after` are two fits' draws: of the coefficients, and then of all other quantities. The quadratic was
    made at the `probed` ones of the first and at their mirror images, and used in the second. Its missing gradient
    would move each draw by the posterior's covariance times itself, which is the move that `checks.stein` judges.
    """
    size, count = len(quadratic.centre), len(after)
    # The rows may pin down a sum of coefficients that are vague on their own.
    before, after = (np.hstack([x, (x[:, :size] - quadratic.centre) @ quadratic.precision]) for x in (before, after))
    scores, columns = standardised(after, np.full(count, 1 / count))
    earlier = (before[:, columns] - after[:, columns].mean(axis=0)) / after[:, columns].std(axis=0)
    is_linear = (columns < size) | (columns >= after.shape[1] - size)
    shift = np.abs(earlier[:, is_linear].mean(axis=0)).max(initial=0)
    if not (shift < _FARTHEST and np.abs(np.log(earlier[:, is_linear].std(axis=0))).max(initial=0) < _WIDEST):
        return None
    growth = 1 + shift**2  # a cubic's gradient grows with the square of the distance
    offsets, is_watched = after[:, :size] - after[:, :size].mean(axis=0), columns < after.shape[1] - size
    changes = growth * (quadratic.slope_residuals @ offsets.T) @ scores[:, is_watched] / count / 2
    check = (
        Moves(in_pairs((earlier[probed] - earlier.mean(axis=0))[:, is_watched]), changes, quadratic.residuals)
        .errors()
        .check()
    )
    # The mirror images have the opposite skew, which would cancel its product with the residual's.
    value, se = evidence.from_ratios(quadratic.residuals[::2])
    correction = Estimate(value, growth * se)
    return Verdict(check.beside(evidence.precision_check(correction, size)), correction)
