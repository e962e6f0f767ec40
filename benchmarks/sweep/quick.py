"""The development mode: ours alone, in this process and without NUTS, at one line a model."""

import time

import pymc as pm
import xarray as xr

import pymc_laplace
from benchmarks.engines import OURS, load_engine, method_used
from benchmarks.sweep.case import label
from benchmarks.sweep.models import CASES
from benchmarks.sweep.references import Reference, error_against, is_doubtful, load_references

MESSAGE_LENGTH = 150


def run_quick(selection: list[tuple[str, int]]) -> None:
    references = load_references()
    for name, scale in selection:
        model = CASES[name].build(scale)
        outcome = _outcome(model, references.get(label(name, scale)))
        print(f"{label(name, scale):35}{_count_parameters(model):5}  {outcome}", flush=True)


def _outcome(model: pm.Model, reference: Reference | None) -> str:
    fit = load_engine(OURS)
    start = time.perf_counter()
    try:
        result = fit(model=model, fallback="raise")
    except Exception as error:  # a crash is a finding, and must not stop the rest
        method = "handed to NUTS" if isinstance(error, pymc_laplace.LaplaceError) else f"CRASH {type(error).__name__}"
        return f"{method:15}{time.perf_counter() - start:7.2f} s  {' '.join(str(error).split())[:MESSAGE_LENGTH]}"
    return f"{method_used(result):15}{time.perf_counter() - start:7.2f} s  {_verdict(result, reference)}"


def _verdict(result: xr.DataTree, reference: Reference | None) -> str:
    if reference is None:
        return "no reference"
    error = error_against(reference, result["posterior"])
    flags = " BROKEN" * (error.share > 1) + " (doubtful reference)" * is_doubtful(reference)
    return f"{error.share:.2f} of the limit, {error.statistic} of {error.variable}{flags}"


def _count_parameters(model: pm.Model) -> int:
    return sum(value.size for value in model.initial_point().values())
