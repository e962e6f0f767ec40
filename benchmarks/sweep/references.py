"""The stored summaries of long NUTS runs, and the error of other draws against them."""

import gzip
import json
from collections.abc import Mapping
from pathlib import Path
from typing import TypedDict

import numpy as np
from numpy.typing import ArrayLike

from benchmarks import promise

PATH = Path(__file__).with_name("references.json.gz")


class Reference(TypedDict):
    variables: dict[str, dict[str, ArrayLike]]
    correlations: dict[str, ArrayLike] | None  # only for small models
    draws: int
    ess: float  # the smallest bulk ESS
    r_hat: float  # the largest
    divergences: int


def load_references() -> dict[str, Reference]:
    return json.loads(gzip.decompress(PATH.read_bytes())) if PATH.exists() else {}


def store_reference(label: str, reference: Reference) -> None:
    text = json.dumps(load_references() | {label: reference}, separators=(",", ":"))
    partial = PATH.with_suffix(".partial")
    partial.write_bytes(gzip.compress(text.encode(), mtime=0))
    partial.replace(PATH)


def is_doubtful(reference: Reference) -> bool:
    return reference["r_hat"] > 1.01 or reference["ess"] < 400 or reference["divergences"] > 0.002 * reference["draws"]


def error_against(reference: Reference, posterior: Mapping[str, ArrayLike]) -> promise.WorstError:
    truth = {name: _as_arrays(summary) for name, summary in reference["variables"].items()}
    correlations = reference["correlations"] and _as_arrays(reference["correlations"])
    return promise.worst_error(posterior, truth, correlations=correlations)


def _as_arrays(summary: Mapping[str, ArrayLike]) -> promise.Summary:
    return {statistic: np.asarray(values) for statistic, values in summary.items()}
