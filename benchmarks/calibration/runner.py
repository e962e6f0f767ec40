"""Fit one case and judge the result against its truth."""

import time
import warnings
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

import pymc_laplace
from benchmarks.calibration import store
from benchmarks.calibration.case import Case, Problem
from benchmarks.calibration.truth import Truth
from benchmarks.promise import WorstError, worst_error

DRAWS = 4000  # per chain
HANDED_TO_NUTS = "handed to NUTS"
CRASHED = "crashed"


@dataclass(frozen=True)
class Outcome:
    """What became of a case. The evidence's figures are NaN where the fit or the truth has none."""

    case: Case
    parameters: int
    method: str  # the result's own, or HANDED_TO_NUTS, or CRASHED
    seconds: float
    passed: bool = False
    worst: WorstError | None = None
    evidence_known: bool = False
    evidence_error: float = np.nan
    evidence_se: float = np.nan  # as the fit states it
    truth_evidence_se: float = 0.0
    message: str = ""

    @property
    def breaks_promise(self) -> bool:
        """Whether the fit passed its check though a marginal or a correlation is wrong."""
        return self.passed and self.worst.share > 1


def run(case: Case, fallback: str = "raise") -> Outcome:
    """Under `fallback="raise"`, a `LaplaceError` stands for a hand-over to NUTS, which is not run."""
    problem = case.build()
    truth = store.load(case.name, problem.model)
    parameters = sum(np.size(summary["mean"]) for summary in truth.marginals.values())
    start = time.perf_counter()
    try:
        result = _fit(problem, case.seed, fallback)
        outcome = Outcome(case, parameters, str(result["laplace"].attrs["method"]), time.perf_counter() - start)
        return _judge(outcome, result, problem, truth)
    except Exception as error:
        method = HANDED_TO_NUTS if fallback == "raise" and isinstance(error, pymc_laplace.LaplaceError) else CRASHED
        return Outcome(
            case, parameters, method, time.perf_counter() - start, message=f"{type(error).__name__}: {error}"
        )


def _fit(problem: Problem, seed: int, fallback: str) -> xr.DataTree:
    with warnings.catch_warnings(action="ignore"):  # `passed` carries the verdict
        return pymc_laplace.fit_laplace(
            problem.model, draws=DRAWS, random_seed=seed, progressbar=False, fallback=fallback
        )


def _judge(outcome: Outcome, result: xr.DataTree, problem: Problem, truth: Truth) -> Outcome:
    fit = result["laplace"]
    posterior = {name: result["posterior"][name].values for name in truth.marginals}
    posterior |= {name: view(posterior[name]) for name, view in problem.views.items()}
    ess = _figure(fit, "ess")
    worst = worst_error(posterior, truth.marginals, ess if ess > 0 else None, truth.correlations)
    outcome = replace(outcome, passed=bool(fit.attrs["passed"]), worst=worst)
    if truth.log_evidence is None:
        return outcome
    return replace(
        outcome,
        evidence_known=True,
        evidence_error=_figure(fit, "log_evidence") - truth.log_evidence,
        evidence_se=_figure(fit, "log_evidence_se"),
        truth_evidence_se=truth.log_evidence_se,
    )


def _figure(fit: xr.DataTree, name: str) -> float:
    return float(fit[name]) if name in fit else np.nan
