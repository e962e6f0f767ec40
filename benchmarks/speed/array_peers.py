"""Peers that take a workload's data and not its model. Each returns the call to time."""

from collections.abc import Callable
from functools import partial

from benchmarks import workloads
from benchmarks.speed.newton import newton_draws


def numpy(workload: str) -> Callable[[], object]:
    design, outcome = workloads.logistic_data(*workloads.LOGISTIC_SHAPES[workload])
    return partial(newton_draws, design, outcome, workloads.LOGISTIC_PRIOR_SD)


def glum(workload: str) -> Callable[[], object]:
    """A point estimate, with the ridge penalty that the prior amounts to."""
    from glum import GeneralizedLinearRegressor

    design, outcome = workloads.logistic_data(*workloads.LOGISTIC_SHAPES[workload])
    alpha = 1 / (len(outcome) * workloads.LOGISTIC_PRIOR_SD**2)
    return partial(GeneralizedLinearRegressor(family="binomial", alpha=alpha, l1_ratio=0).fit, design, outcome)


def gpboost(workload: str) -> Callable[[], object]:
    """A point estimate, by its default solver."""
    from gpboost import GPModel

    frame = workloads.crossed_data(workloads.CROSSED_LEVELS[workload]).assign(one=1.0)
    return lambda: GPModel(group_data=frame[["a", "b"]]).fit(y=frame["y"], X=frame[["one", "x"]])


ARRAY_PEERS = {"NumPy": numpy, "glum": glum, "GPBoost": gpboost}
