"""A quick part of the calibration study: the smallest model of each family, from the half not used for tuning."""

import numpy as np
import pytest

from benchmarks.calibration import CASES, run
from benchmarks.promise import EVIDENCE_LIMIT


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.seed == 1])
def test_case_keeps_the_promise_without_nuts(name):
    outcome = run(CASES[name])
    assert outcome.passed, outcome.message
    assert not outcome.breaks_promise, outcome.worst
    if outcome.evidence_known:
        se = np.hypot(np.nan_to_num(outcome.evidence_se), outcome.truth_evidence_se)
        assert abs(outcome.evidence_error) < EVIDENCE_LIMIT + 2 * se
