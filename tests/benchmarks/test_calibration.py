"""A quick part of the calibration study: a small tuning case of each family, and the study's own machinery."""

import sys
from dataclasses import replace
from functools import partial
from itertools import count

import numpy as np
import pymc as pm
import pytest
from pytensor.compile import Mode
from scipy import stats

import pymc_laplace
from benchmarks.calibration import CASES, Outcome, report, run, select, store
from benchmarks.calibration.__main__ import main
from benchmarks.calibration.families import operations
from benchmarks.calibration.references.grid import grid_samples
from benchmarks.calibration.references.sample import Sample, converged, first_agreement
from benchmarks.calibration.truth import UnreliableTruthError
from benchmarks.calibration.workers import run_all
from benchmarks.promise import EVIDENCE_LIMIT, WorstError

RIGHT = Outcome(
    "logistic-1",
    parameters=1,
    method="corrected",
    seconds=0.1,
    passed=True,
    worst=WorstError(0.5, 0.6, "beta[0]", "sd"),
    log_evidence=-3.0,
    log_evidence_se=0.01,
    true_log_evidence=-3.02,
)


LEFT_TO_THE_STUDY = {"item_mirror-1", "one_factor_mirror-1", "scale_for_each_group-1"}
"""Each takes half a minute, and has a quicker relative."""


@pytest.mark.parametrize("name", sorted({case.name for case in select("tuning") if case.seed == 1} - LEFT_TO_THE_STUDY))
def test_case_keeps_the_promise_without_nuts(name):
    outcome = run(CASES[name])
    assert outcome.passed, outcome.message
    assert not outcome.breaks_promise, report.line(outcome)
    if np.isfinite(outcome.true_log_evidence):
        se = np.hypot(np.nan_to_num(outcome.log_evidence_se), outcome.true_log_evidence_se)
        assert abs(outcome.evidence_error) < EVIDENCE_LIMIT + 2 * se


def test_every_case_has_a_truth_and_every_family_is_in_both_halves():
    assert store.stored_names() == set(CASES)
    assert {case.family for case in select("tuning")} == {case.family for case in select("report")}


@pytest.mark.parametrize(
    ("changes", "breaks"),
    [
        ({}, False),
        ({"worst": WorstError(1.1, 1.3, "beta[0]", "sd")}, True),
        ({"log_evidence": -3.1}, True),
        ({"log_evidence": -3.1, "log_evidence_se": np.nan}, True),
        ({"log_evidence": -3.1, "log_evidence_se": 0.05}, False),
        ({"log_evidence": -3.1, "passed": False}, False),
        ({"log_evidence_se": 0.31}, True),
        ({"log_evidence_se": 0.31, "true_log_evidence": np.nan}, True),
        ({"log_evidence_se": 0.31, "parameters": 10_001}, False),
        ({"log_evidence": np.nan}, True),
        ({"log_evidence": np.nan, "evidence_note": "an improper prior"}, False),
    ],
)
def test_what_breaks_the_promise(changes, breaks):
    outcome = Outcome.from_json(replace(RIGHT, **changes).to_json())
    assert outcome.breaks_promise == breaks
    assert (f"| all | 100.0% (1/1) | {breaks:.1%}" in report.summary([outcome])) == outcome.passed


@pytest.mark.parametrize(("stated", "understated"), [(0.015, True), (np.nan, True), (0.09, False)])
def test_a_stated_error_is_held_to_the_real_one(stated, understated):
    assert replace(RIGHT, scale_error=0.2, stated_scale_error=stated).understates_scale_error == understated


def test_a_truth_that_lacks_a_deterministic_is_refused():
    with CASES["logistic-1"].build().model as model:
        pm.Deterministic("double", 2 * model["beta"])
    with pytest.raises(ValueError, match="regenerate --case logistic-1"):
        store.load("logistic-1", model)


def test_a_crash_is_an_outcome(monkeypatch):
    monkeypatch.setattr(pymc_laplace, "fit_laplace", lambda *_, **__: 1 / 0)
    outcome = run(CASES["logistic-1"])
    assert (outcome.method, outcome.passed) == ("crashed", False)
    assert "ZeroDivisionError" in report.line(outcome)


class Runs:
    """Stands in for a case. Unpickling it runs the code in the worker, which cannot import this module."""

    def __init__(self, name, code):
        self.name, self.code = name, code

    def __reduce__(self):
        return eval, (self.code,)


def test_a_case_that_hangs_or_kills_its_process_costs_only_its_own_outcome():
    cases = [Runs("hangs", "__import__('time').sleep(1000)"), Runs("dies", "__import__('os')._exit(1)"), RIGHT]
    outcomes = {each.name: each.method for each in run_all(replace, cases, workers=1, limit=2)}
    assert outcomes == {"hangs": "timed out", "dies": "crashed", RIGHT.name: "corrected"}


@pytest.mark.parametrize(
    ("options", "expected"), [([], ["logistic-3"]), (["--retry"], ["logistic-2", "logistic-3"])], ids=str
)
def test_a_run_resumes_from_its_log(options, expected, tmp_path, monkeypatch, capsys):
    log, ran = tmp_path / "log", []
    log.write_text(f"{RIGHT.to_json()}\n{replace(RIGHT, name='logistic-2', passed=False).to_json()}\n")

    def run_here(task, cases, *_):
        ran.extend(case.name for case in cases)
        return [replace(RIGHT, name=case.name) for case in cases]

    monkeypatch.setattr("benchmarks.calibration.__main__.run_all", run_here)
    monkeypatch.setattr(
        sys, "argv", ["", "--log", str(log), *options, "--case", RIGHT.name, "logistic-2", "logistic-3"]
    )
    main()
    main()
    assert ran == expected
    assert f"({len(expected) + 1}/3)" in capsys.readouterr().out


@pytest.mark.parametrize("name", [case.name for case in select("tuning") if case.family in operations.DESIGNS])
def test_an_operation_means_to_pytensor_what_its_truth_assumes(name, monkeypatch):
    monkeypatch.setattr(operations, "converged", lambda model, samples: (model, *samples.args))
    model, priors, log_likelihood = CASES[name].build()
    logp = model.compile_logp(jacobian=False, mode=Mode("py", "fast_run"))
    for a, b in [(-0.4, 1.7), (0.9, 0.3)]:
        restated = (
            log_likelihood(np.array([[a]]), np.array([[b]])).sum() + priors["a"].logpdf(a) + priors["b"].logpdf(b)
        )
        assert logp({"a": a, "b_log__": np.log(b)}) == pytest.approx(restated)


def test_the_grid_finds_a_narrow_distant_mode():
    with pm.Model() as model:
        pm.Deterministic("square", pm.Normal("x", 0, 10) ** 2)
    weights, centres, sds = np.array([0.98, 0.02]), np.array([0, 30]), np.array([1, 0.02])

    def log_likelihood(x):
        return np.log(stats.norm.pdf(x, centres, sds) @ weights)[..., None] - stats.norm.logpdf(x, 0, 10) + 7

    truth = converged(model, partial(grid_samples, {"x": stats.norm(0, 10)}, log_likelihood)).find_truth()
    assert truth.log_evidence == pytest.approx(7, abs=0.003)
    assert truth.marginals["x"]["mean"] == pytest.approx(weights @ centres, rel=0.03)
    assert truth.marginals["square"]["mean"] == pytest.approx(weights @ (centres**2 + sds**2), rel=0.03)


@pytest.mark.parametrize(("widening", "gain"), [(1.05, 0), (1, 0.01)])
def test_a_quadrature_that_keeps_changing_gives_no_truth(widening, gain):
    x = np.random.default_rng(0).normal(size=40_000)
    with pytest.raises(UnreliableTruthError):
        first_agreement(Sample({"x": widening**level * x}, len(x), gain * level) for level in count())
