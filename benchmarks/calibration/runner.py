"""Fit one case and judge the result against its truth."""

import time
import warnings
from dataclasses import replace

import numpy as np
import xarray as xr

import pymc_laplace
from benchmarks.calibration import store
from benchmarks.calibration.case import Case, Problem
from benchmarks.calibration.outcome import CRASHED, HANDED_TO_NUTS, Outcome
from benchmarks.calibration.truth import Truth
from benchmarks.promise import judge

DRAWS = 4000  # per chain


def run(case: Case, fallback: str = "raise") -> Outcome:
    """Under `fallback="raise"`, a `LaplaceError` stands for a hand-over to NUTS, which is not run."""
    problem = case.build()
    truth = store.load(case.name, problem.model)
    parameters = int(sum(variable.size.eval(mode="FAST_COMPILE") for variable in problem.model.free_RVs))
    start = time.perf_counter()
    try:
        result = _fit(problem, case.seed, fallback)
        outcome = Outcome(case.name, parameters, str(result["laplace"].attrs["method"]), time.perf_counter() - start)
        return _judge(outcome, result, problem, truth)
    except Exception as error:
        method = HANDED_TO_NUTS if fallback == "raise" and isinstance(error, pymc_laplace.LaplaceError) else CRASHED
        message = f"{type(error).__name__}: {error}"
        return Outcome(case.name, parameters, method, time.perf_counter() - start, message=message)


def _fit(problem: Problem, seed: int, fallback: str) -> xr.DataTree:
    with warnings.catch_warnings(action="ignore"):  # `passed` carries the verdict
        return pymc_laplace.fit_laplace(
            problem.model, draws=DRAWS, random_seed=seed, progressbar=False, fallback=fallback
        )


def _judge(outcome: Outcome, result: xr.DataTree, problem: Problem, truth: Truth) -> Outcome:
    fit = result["laplace"]
    posterior = {name: result["posterior"][name].values for name in truth.marginals}
    posterior |= {name: view(posterior[name]) for name, view in problem.views.items()}
    ess = float(fit["ess"])
    verdict = judge(posterior, truth.marginals, ess if ess > 0 else None, truth.correlations)
    return replace(
        outcome,
        passed=bool(fit.attrs["passed"]),
        message=fit.attrs.get("failure", ""),
        worst=verdict.worst,
        mean_error=verdict.excess["mean"],
        scale_error=verdict.excess["sd"],
        stated_mean_error=float(fit["mean_error"]),
        stated_scale_error=float(fit["scale_error"]),
        log_evidence=float(fit["log_evidence"]),
        log_evidence_se=float(fit["log_evidence_se"]),
        evidence_note=fit.attrs.get("evidence_note", ""),
        true_log_evidence=np.nan if truth.log_evidence is None else truth.log_evidence,
        true_log_evidence_se=truth.log_evidence_se,
    )
