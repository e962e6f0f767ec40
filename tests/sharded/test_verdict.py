import numpy as np
import pytest
from scipy import sparse, special

from pymc_laplace.checks.stein import in_pairs
from pymc_laplace.sharded.quadratic import Quadratic
from pymc_laplace.sharded.summary import Sums
from pymc_laplace.sharded.verdict import judged

GROUPS, EVENTS, DRAWS = 100, 20.0, 4_000
GRID = np.linspace(-1.5, 1.5, 1_500)


def half_of_the_rows(rates):
    """A group's Poisson likelihood in its log rate."""
    return EVENTS * (rates - np.exp(rates))


def quadratic_at(points):
    curvature = sparse.diags_array(EVENTS * np.exp(points.mean(axis=0)))
    sums = Sums(half_of_the_rows(points).sum(axis=1), EVENTS * (1 - np.exp(points)), curvature)
    return Quadratic.of(points, sums, Sums(0, 0, 0 * curvature))


def test_the_evidence_is_corrected_where_both_the_kept_rows_and_the_others_are_skewed():
    rng = np.random.default_rng(0)
    draws = np.log(rng.gamma(2 * EVENTS, 1 / (2 * EVENTS), (DRAWS, GROUPS)))
    for _ in range(2):
        before, mean = draws, draws.mean(axis=0)
        quadratic = quadratic_at(mean + in_pairs(before - mean))
        offsets = GRID[:, None] - quadratic.centre
        fitted = half_of_the_rows(GRID)[:, None] + offsets * (
            quadratic.slope - quadratic.precision.diagonal() * offsets / 2
        )
        draws = np.column_stack([rng.choice(GRID, DRAWS, p=special.softmax(column)) for column in fitted.T])
    exact = GROUPS * special.logsumexp(2 * half_of_the_rows(GRID))
    missing = exact - quadratic.height - special.logsumexp(fitted, axis=0).sum()
    correction = judged(quadratic, before, draws, np.arange(DRAWS)).correction
    assert correction.value == pytest.approx(missing, abs=3 * correction.se)
    assert correction.se < missing / 10
