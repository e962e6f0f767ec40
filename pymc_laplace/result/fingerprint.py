"""What identifies the model and the observations that a result belongs to."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from pymc_laplace.density.graphs import ModelGraphs
from pymc_laplace.errors import quoted
from pymc_laplace.support.arrays import Array, Shape

FORMAT_VERSION = 1
_BASE = 0x9E3779B97F4A7C15
"""Any odd number with well-mixed bits would do."""


def _digest(values: Array) -> str:
    return hashlib.sha256(np.ascontiguousarray(values, "<f8") + 0.0).hexdigest()[:16]


@dataclass(frozen=True)
class RunningDigest:
    """Σ hash(xₙ) gⁿ modulo 2⁶⁴, which is the same however the values are cut into blocks."""

    count: int
    value: int

    @classmethod
    def of(cls, values: Array) -> RunningDigest:
        hashes = pd.util.hash_array(np.ravel(values).astype(float) + 1.0)
        return cls(len(hashes), int(hashes @ np.full(len(hashes), _BASE, np.uint64).cumprod()))

    def __add__(self, later: RunningDigest) -> RunningDigest:
        return RunningDigest(
            self.count + later.count, (self.value + pow(_BASE, self.count, 2**64) * later.value) % 2**64
        )

    def __str__(self) -> str:
        return f"{self.count}:{self.value:016x}"


def fingerprint(graphs: ModelGraphs, shapes: Mapping[str, Shape], observed: Mapping[str, Array]) -> dict[str, Any]:
    """`pooled` ignores how the observations are named, ordered and split. Comparable models have it in common."""
    observations = {name: np.asarray(values, float) for name, values in observed.items()}
    pooled = np.sort(np.concatenate([np.zeros(0), *(values.ravel() for values in observations.values())]))
    return {
        "variables": {name: list(shape) for name, shape in shapes.items()},
        "distributions": {rv.name: _family(rv) for rv in graphs.free + graphs.model.observed_RVs},
        "observations": {name: _digest(values) for name, values in observations.items()},
        "pooled": [len(pooled), _digest(pooled)],
    }


def _family(rv: Any) -> str:
    op = getattr(rv.owner.op, "core_op", rv.owner.op)
    return type(op).__name__.strip("_").removesuffix("RV")


def laplace_group(idata: Any, argument: str = "idata") -> xr.Dataset:
    if not isinstance(idata, xr.DataTree) or "laplace" not in idata.children:
        raise TypeError(f"`{argument}` must be a result of `fit_laplace`, with its `laplace` group.")
    if (version := idata["laplace"].attrs["format_version"]) > FORMAT_VERSION:
        raise ValueError(f"`{argument}` has format version {version}. Upgrade pymc_laplace to read it.")
    return idata["laplace"].to_dataset()


def stored_fingerprint(idata: Any, argument: str = "idata") -> dict[str, Any]:
    return json.loads(laplace_group(idata, argument).attrs["fingerprint"])


def given_data(idata: Any, kind: Literal["data", "sharded"]) -> list[str]:
    """The `pm.Data` whose values came from `data=`: those in memory, or those that were sharded."""
    return json.loads(laplace_group(idata).attrs.get(kind, "[]"))


def require_same_model(idata: Any, current: Mapping[str, Any]) -> None:
    """`current` is the model's fingerprint."""
    stored = stored_fingerprint(idata)
    if given_data(idata, "sharded"):  # the model never held those rows
        stored["observations"] = current["observations"]
    for key, what in (("variables", "shape"), ("distributions", "distribution"), ("observations", "observed values")):
        theirs, ours = stored[key], current[key]
        problems = {
            "are only in the result": [name for name in theirs if name not in ours],
            "are only in the model": [name for name in ours if name not in theirs],
            f"differ in their {what}": [name for name in ours if theirs.get(name, ours[name]) != ours[name]],
        }
        if found := [f"{quoted(names)} {problem}" for problem, names in problems.items() if names]:
            raise ValueError(f"`idata` belongs to another model: {'; '.join(found)}. Pass the model that was fitted.")
