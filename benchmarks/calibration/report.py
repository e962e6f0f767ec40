"""The study's output: a line for each case, and a summary in Markdown."""

from collections.abc import Callable, Sequence

import numpy as np

from benchmarks.calibration.runner import CRASHED, HANDED_TO_NUTS, Outcome
from benchmarks.promise import EVIDENCE_LIMIT

RUNGS = ("gaussian", "corrected", "nested", "nuts", HANDED_TO_NUTS, CRASHED)
ROUNDING = 1e-6  # of the evidence, where a fit is exact and states no error
HEADER = f"{'case':26}{'size':>5}  {'method':15}{'passed':7}{'seconds':>7}  worst error / limit, evidence error ± se"
COLUMNS = (
    "Served by",
    "Share of cases",
    "Passed the check",
    "Passed, posterior breaks the promise",
    "Passed, evidence breaks the promise",
    "Evidence within ±2 se",
)


def line(outcome: Outcome) -> str:
    passed = "yes" if outcome.passed else "no"
    start = f"{outcome.case.name:26}{outcome.parameters:5}  {outcome.method:15}{passed:7}{outcome.seconds:7.2f}"
    if outcome.worst is None:
        return f"{start}  {' '.join(outcome.message.split())[:200]}"
    worst = f"{outcome.worst.share:5.2f} {outcome.worst.statistic} of {outcome.worst.variable}"
    evidence = f"{outcome.evidence_error:+.4f} ± {outcome.evidence_se:.4f}" if outcome.evidence_known else ""
    flags = "  BROKEN" * outcome.breaks_promise + "  EVIDENCE OFF" * (outcome.passed and evidence_is_off(outcome))
    return f"{start}  {worst:32}{evidence}{flags}".rstrip()


def summary(outcomes: Sequence[Outcome]) -> str:
    groups = {rung: [each for each in outcomes if each.method == rung] for rung in RUNGS}
    groups["all single-level"] = [each for each in outcomes if not each.case.multilevel]
    groups["all multilevel"] = [each for each in outcomes if each.case.multilevel]
    groups["all"] = list(outcomes)
    rows = [_row(label, group, len(outcomes)) for label, group in groups.items() if group]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [COLUMNS, ["---"] * len(COLUMNS), *rows])


def evidence_is_off(outcome: Outcome) -> bool:
    """Whether the error exceeds both the promised limit and three stated errors, beyond the truth's own error."""
    limit = np.fmax(EVIDENCE_LIMIT, 3 * outcome.evidence_se)
    return bool(abs(outcome.evidence_error) > limit + 3 * outcome.truth_evidence_se)


def evidence_is_covered(outcome: Outcome) -> bool:
    return abs(outcome.evidence_error) <= 2 * np.hypot(outcome.evidence_se, outcome.truth_evidence_se) + ROUNDING


def _row(label: str, group: list[Outcome], total: int) -> list[str]:
    passing = [each for each in group if each.passed]
    with_evidence = [each for each in passing if np.isfinite(each.evidence_error)]
    return [
        label,
        _fraction(len(group), total),
        _fraction(len(passing), len(group)),
        _share(passing, lambda each: each.breaks_promise),
        _share(with_evidence, evidence_is_off),
        _share([each for each in with_evidence if np.isfinite(each.evidence_se)], evidence_is_covered),
    ]


def _share(group: list[Outcome], holds: Callable[[Outcome], bool]) -> str:
    return _fraction(sum(map(holds, group)), len(group))


def _fraction(count: int, total: int) -> str:
    return f"{count / total:.1%} ({count}/{total})" if total else "–"
