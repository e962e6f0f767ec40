"""The committed truths: a zip archive with one JSON member a case."""

import json
from collections.abc import Collection
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from zipfile import ZIP_LZMA, ZipFile, ZipInfo

import numpy as np
import pymc as pm

from benchmarks.calibration.truth import Truth
from benchmarks.promise import CONSTANT_SD, Summary

ARCHIVE = Path(__file__).with_name("truths.zip")
LOCATIONS = ("mean", "q05", "q95", "low", "high")


def stored_names() -> set[str]:
    if not ARCHIVE.exists():
        return set()
    with ZipFile(ARCHIVE) as archive:
        return set(archive.namelist())


def load(name: str, model: pm.Model) -> Truth:
    """The truth of a case, provided that its model still has the same data and variables."""
    with ZipFile(ARCHIVE) as archive:
        record = json.loads(archive.read(name))
    same_variables = set(record["marginals"]) == {each.name for each in model.free_RVs + model.deterministics}
    if not (same_variables and np.isclose(record.pop("checksum"), _checksum(model), rtol=1e-6)):
        raise ValueError(f"The model of {name} changed: run python -m benchmarks.calibration.regenerate --case {name}")
    marginals = {variable: _decode(summary) for variable, summary in record.pop("marginals").items()}
    correlations = record.pop("correlations")
    return Truth(marginals, correlations and _decode(correlations), **record)


def save(name: str, model: pm.Model, truth: Truth) -> None:
    record = asdict(truth) | {
        "marginals": {variable: _encode(summary) for variable, summary in truth.marginals.items()},
        "correlations": truth.correlations and _encode(truth.correlations),
        "checksum": _checksum(model),
    }
    with ZipFile(ARCHIVE, "a") as archive:
        archive.writestr(ZipInfo(name), json.dumps(record, separators=(",", ":"), allow_nan=False), ZIP_LZMA)


def discard(names: Collection[str]) -> None:
    if stored_names().isdisjoint(names):
        return
    rewritten = ARCHIVE.with_suffix(".tmp")
    with ZipFile(ARCHIVE) as old, ZipFile(rewritten, "w") as new:
        for member in old.infolist():
            if member.filename not in names:
                new.writestr(member, old.read(member))
    rewritten.replace(ARCHIVE)


def _checksum(model: pm.Model) -> float:
    observations = (model.rvs_to_values[variable].eval(mode="FAST_COMPILE") for variable in model.observed_RVs)
    inputs = (variable.get_value() for variable in model.data_vars)
    return float(sum(np.nansum(np.abs(values)) for values in chain(observations, inputs)))


def _encode(summary: Summary) -> dict[str, list | float]:
    return {key: _rounded(values, _digits(key, summary)) for key, values in summary.items()}


def _digits(key: str, summary: Summary) -> int:
    """Significant digits: enough for a thousandth of the sd, however far from zero the values lie."""
    if key.endswith(("_se", "_spread")):
        return 2
    if key not in LOCATIONS:
        return 4
    distance = np.abs(summary["mean"]) / np.maximum(summary["sd"], CONSTANT_SD)
    return 4 + int(np.ceil(np.log10(np.max(distance, initial=1))))


def _rounded(values: np.ndarray, digits: int) -> list | float:
    if np.issubdtype(np.asarray(values).dtype, np.integer):
        return values.tolist()
    return np.vectorize(lambda value: float(f"{value:.{digits}g}"))(values).tolist()


def _decode(summary: dict[str, list | float]) -> Summary:
    return {key: np.asarray(values) for key, values in summary.items()}
