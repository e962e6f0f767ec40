"""The sweep's measurements, kept on disk so that an interrupted sweep resumes."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

from benchmarks.engines import OURS
from benchmarks.sweep.case import label
from benchmarks.timing import ROOT, Measurement

FOLDER = ROOT / ".cache" / "sweep"
PEER_CACHE = str(FOLDER / "pytensor")
ENGINES = (OURS, "pymc-extras", "nutpie")


class Result(NamedTuple):
    """One model at one scale. An engine that has not run has an empty measurement."""

    name: str
    scale: int
    ours: Measurement
    extras: Measurement
    nutpie: Measurement

    @property
    def label(self) -> str:
        return label(self.name, self.scale)


def load_result(name: str, scale: int) -> Result:
    return Result(name, scale, *(load_measurement(name, scale, engine) or Measurement() for engine in ENGINES))


def load_measurement(name: str, scale: int, engine: str) -> Measurement | None:
    path = _path(name, scale, engine)
    return Measurement(**json.loads(path.read_text())) if path.exists() else None


def store_measurement(name: str, scale: int, engine: str, measurement: Measurement) -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    _path(name, scale, engine).write_text(json.dumps(asdict(measurement)))


def _path(name: str, scale: int, engine: str) -> Path:
    return FOLDER / f"{label(name, scale)}.{engine}.json"
