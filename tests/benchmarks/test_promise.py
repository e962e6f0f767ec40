"""The benchmarks' judge of draws: exact ones must pass, and wrong ones must fail."""

from functools import cache

import numpy as np
import pytest
from scipy import stats

from benchmarks.calibration.truth import Truth
from benchmarks.promise import EXEMPT_MASS, judge

DRAWS = 16_000
REPEATS = 20


def with_bump(mass, distance):
    def quantile(level):
        in_bump = level > 1 - mass
        return distance * in_bump + stats.norm.ppf(np.where(in_bump, (1 - level) / mass, level / (1 - mass)))

    return quantile


QUANTILE_FUNCTIONS = {
    "normal": stats.norm.ppf,
    "uniform": stats.uniform.ppf,
    "student": stats.t(3).ppf,
    "rate_without_events": stats.gamma(0.1).ppf,
    "lognormal_1.5": stats.lognorm(1.5).ppf,
    "lognormal_2": stats.lognorm(2).ppf,
    "small_bump": with_bump(0.01, 30),
    "exempt_bump": with_bump(1e-4, 300),
}
each_distribution = pytest.mark.parametrize("name", QUANTILE_FUNCTIONS)


@cache
def population(name):
    """Evenly spaced quantiles, nearest to the median first, and their truth."""
    values = QUANTILE_FUNCTIONS[name]((np.arange(200_000) + 0.5) / 200_000)
    values = values[np.argsort(np.abs(values - np.median(values)))]
    return values, Truth.from_independent_draws({"x": values}, 0.0).marginals


def failure_rate(values, truth):
    rng = np.random.default_rng(0)
    return np.mean([judge({"x": rng.choice(values, (1, DRAWS))}, truth, DRAWS).worst.share > 1 for _ in range(REPEATS)])


def without_exempt_tail(values):
    return values[: round(len(values) * (1 - EXEMPT_MASS))]


@each_distribution
def test_exact_draws_pass(name):
    assert failure_rate(*population(name)) == 0


def test_exact_draws_pass_where_an_exempt_tail_holds_most_of_the_variance():
    values = stats.lognorm(3).ppf((np.arange(200_000) + 0.5) / 200_000)
    truth = Truth.from_independent_draws({"x": values}, 0.0).marginals
    assert truth["x"]["trimmed_sd"] < truth["x"]["sd"] / 3
    assert failure_rate(values, truth) == 0


@each_distribution
def test_draws_without_the_exempt_tail_pass(name):
    values, truth = population(name)
    assert failure_rate(without_exempt_tail(values), truth) == 0


@each_distribution
def test_a_lost_tail_that_takes_a_third_off_the_sd_fails(name):
    values, truth = population(name)
    counts = np.arange(1, len(values) + 1)
    variances = np.cumsum(values**2) / counts - (np.cumsum(values) / counts) ** 2
    kept = np.argmax(variances > (2 / 3) ** 2 * without_exempt_tail(values).var())
    assert failure_rate(values[:kept], truth) >= 0.9


@each_distribution
def test_twice_the_sd_fails(name):
    values, truth = population(name)
    assert failure_rate(2 * values - values.mean(), truth) == 1


@pytest.mark.parametrize("name", ["normal", "uniform"])
def test_stray_draws_that_double_the_sd_fail(name):
    values, truth = population(name)
    strays = np.full(len(values) // 400, values.mean() + 35 * values.std())
    assert failure_rate(np.r_[values, strays], truth) == 1


def test_a_quantile_may_fall_on_either_side_of_a_gap():
    values = with_bump(0.0505, 30)((np.arange(200_000) + 0.5) / 200_000)
    assert failure_rate(values, Truth.from_independent_draws({"x": values}, 0.0).marginals) == 0


def test_the_excess_is_the_error_that_monte_carlo_error_cannot_explain():
    values, truth = population("normal")
    draws = np.random.default_rng(0).choice(values, (4, DRAWS // 4))
    assert max(judge({"x": draws}, truth, DRAWS).excess.values()) < 0.01
    excess = judge({"x": 0.5 + 1.3 * draws}, truth, DRAWS).excess
    assert 0.45 < excess["mean"] < 0.5
    assert 0.26 < excess["sd"] < 0.3


def test_a_truth_of_some_elements_judges_those_and_names_them():
    rng = np.random.default_rng(0)
    truth = Truth.from_independent_draws({"x": rng.normal(size=(50_000, 2))}, 0.0)
    truth.marginals["x"]["index"] = np.array([1, 5])
    draws = rng.normal([[9, 0, 9], [9, 9, 0]], size=(1, DRAWS, 2, 3))
    assert judge({"x": draws}, truth.marginals, DRAWS, truth.correlations).worst.share < 1
    draws[..., 1, 2] = 0.2 * draws[..., 0, 1] + 0.98 * draws[..., 1, 2]
    worst = judge({"x": draws}, truth.marginals, DRAWS, truth.correlations).worst
    assert worst.share > 1
    assert (worst.statistic, worst.variable) == ("correlation", "x[0,1] with x[1,2]")


@pytest.mark.parametrize("ess", [DRAWS, None])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_one_draw_that_is_not_finite_fails(bad, ess):
    values, truth = population("normal")
    draws = np.random.default_rng(0).choice(values, (4, DRAWS // 4))
    draws[0, 0] = bad
    with np.errstate(invalid="ignore"):
        assert judge({"x": draws}, truth, ess).worst.share > 1
