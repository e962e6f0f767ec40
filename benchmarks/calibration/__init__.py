"""The calibration study: does a fit that passes its own check keep the accuracy promise?

`python -m benchmarks.calibration` runs it, and `python -m benchmarks.calibration.regenerate` finds its truths.
"""

from benchmarks.calibration.catalogue import CASES, select
from benchmarks.calibration.outcome import Outcome
from benchmarks.calibration.runner import run

__all__ = ["CASES", "Outcome", "run", "select"]
