"""What became of a case, and whether that keeps the promise."""

import json
from dataclasses import asdict, dataclass
from typing import Self

import numpy as np

from benchmarks.calibration.case import Case
from benchmarks.calibration.catalogue import CASES
from benchmarks.promise import EVIDENCE_LIMIT, EVIDENCE_SE_LIMIT, EVIDENCE_SE_PARAMETERS, WorstError

HANDED_TO_NUTS = "handed to NUTS"
CRASHED = "crashed"
TIMED_OUT = "timed out"
WITHOUT_RESULT = (HANDED_TO_NUTS, CRASHED, TIMED_OUT)
ROUNDING = 1e-6  # of the evidence, where a fit is exact and states no error
STATED_FACTOR, STATED_SLACK = 2, 0.03  # a stated error is a rough estimate, and one far below the promise is moot


@dataclass(frozen=True)
class Outcome:
    """A figure is NaN where the fit or the truth has none."""

    name: str
    parameters: int  # 0 where the case's process gave no answer
    method: str  # the result's own, or one of WITHOUT_RESULT
    seconds: float
    passed: bool = False
    message: str = ""
    worst: WorstError | None = None
    mean_error: float = np.nan  # the worst beyond Monte Carlo error, in posterior sds
    scale_error: float = np.nan
    stated_mean_error: float = np.nan
    stated_scale_error: float = np.nan
    log_evidence: float = np.nan
    log_evidence_se: float = np.nan
    evidence_note: str = ""
    true_log_evidence: float = np.nan
    true_log_evidence_se: float = 0.0

    @classmethod
    def from_json(cls, text: str) -> Self:
        record = json.loads(text)
        return cls(**record | {"worst": record["worst"] and WorstError(*record["worst"])})

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @property
    def case(self) -> Case:
        return CASES[self.name]

    @property
    def evidence_error(self) -> float:
        return self.log_evidence - self.true_log_evidence

    @property
    def breaks_promise(self) -> bool:
        """Whether the fit passed its check though its posterior or its evidence is wrong."""
        return self.passed and (self.posterior_is_off or self.evidence_is_off)

    @property
    def is_right(self) -> bool:
        return self.passed and not self.breaks_promise

    @property
    def posterior_is_off(self) -> bool:
        return self.worst is not None and self.worst.share > 1

    @property
    def evidence_is_withheld(self) -> bool:
        """Whether it is NaN, with a reason."""
        return bool(np.isnan(self.log_evidence) and self.evidence_note)

    @property
    def evidence_is_off(self) -> bool:
        """Whether it is missing without a reason, too uncertain, or wrong beyond its limit and the truth's error."""
        if not np.isfinite(self.log_evidence):
            return not self.evidence_is_withheld
        too_uncertain = self.log_evidence_se > EVIDENCE_SE_LIMIT and self.parameters <= EVIDENCE_SE_PARAMETERS
        limit = np.fmax(EVIDENCE_LIMIT, 3 * self.log_evidence_se)
        return bool(too_uncertain or abs(self.evidence_error) > limit + 3 * self.true_log_evidence_se)

    @property
    def evidence_is_covered(self) -> bool:
        return abs(self.evidence_error) <= 2 * np.hypot(self.log_evidence_se, self.true_log_evidence_se) + ROUNDING

    @property
    def understates_mean_error(self) -> bool:
        return _understates(self.stated_mean_error, self.mean_error)

    @property
    def understates_scale_error(self) -> bool:
        return _understates(self.stated_scale_error, self.scale_error)


def _understates(stated: float, real: float) -> bool:
    """An error that is not stated counts as none."""
    return bool(real > STATED_FACTOR * np.fmax(stated, 0) + STATED_SLACK)
