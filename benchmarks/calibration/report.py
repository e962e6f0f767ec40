"""The study's output: a line for each case, and summaries in Markdown."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from benchmarks import markdown
from benchmarks.calibration.catalogue import KINDS
from benchmarks.calibration.outcome import CRASHED, HANDED_TO_NUTS, Outcome

type Test = Callable[[Outcome], bool]
type Columns = Mapping[str, tuple[Test, Test]]  # which outcomes a column counts, and among which

HEADER = f"{'case':30}{'size':>5}  {'method':15}{'passed':7}{'seconds':>7}  worst error / limit, evidence error ± se"


def _passed(outcome: Outcome) -> bool:
    return outcome.passed


def _states_evidence_error(outcome: Outcome) -> bool:
    return outcome.passed and np.isfinite(outcome.evidence_error + outcome.log_evidence_se)


PROMISE: Columns = {
    "Passed the check": (_passed, lambda each: True),
    "Passed, breaks the promise": (lambda each: each.breaks_promise, _passed),
    "By its posterior": (lambda each: each.posterior_is_off, _passed),
    "By its evidence": (lambda each: each.evidence_is_off, _passed),
    "Evidence NaN, with a reason": (lambda each: each.evidence_is_withheld, _passed),
}
STATED_ERRORS: Columns = {
    "Evidence within ±2 se": (lambda each: each.evidence_is_covered, _states_evidence_error),
    "`mean_error` understated": (lambda each: each.understates_mean_error, lambda each: each.worst is not None),
    "`scale_error` understated": (lambda each: each.understates_scale_error, lambda each: each.worst is not None),
}


def line(outcome: Outcome) -> str:
    passed = "yes" if outcome.passed else "no"
    start = f"{outcome.name:30}{outcome.parameters:5}  {outcome.method:15}{passed:7}{outcome.seconds:7.2f}"
    if outcome.worst is None:
        return f"{start}  {' '.join(outcome.message.split())[:200]}"
    worst = f"{outcome.worst.share:5.2f} {outcome.worst.statistic} of {outcome.worst.variable}"
    known = not np.isnan(outcome.true_log_evidence)
    evidence = f"{outcome.evidence_error:+.4f} ± {outcome.log_evidence_se:.4f}" if known else ""
    flags = {
        "POSTERIOR OFF": outcome.posterior_is_off,
        "EVIDENCE OFF": outcome.evidence_is_off,
        "error understated": outcome.understates_mean_error or outcome.understates_scale_error,
    }
    return "  ".join([start, f"{worst:47} {evidence}", *filter(flags.get, flags)]).rstrip()


def summary(outcomes: Sequence[Outcome]) -> str:
    methods = sorted({each.method for each in outcomes}, key=lambda name: (name in (HANDED_TO_NUTS, CRASHED), name))
    groups = {method: [each for each in outcomes if each.method == method] for method in methods}
    groups |= {kind: [each for each in outcomes if each.case.kind == kind] for kind in KINDS}
    groups["all single-level"] = [each for each in outcomes if not each.case.multilevel]
    groups["all multilevel"] = [each for each in outcomes if each.case.multilevel]
    groups["all"] = list(outcomes)
    return "\n\n".join(_table(groups, columns) for columns in (PROMISE, STATED_ERRORS))


def _table(groups: Mapping[str, list[Outcome]], columns: Columns) -> str:
    rows = [[label, *(_share(group, *tests) for tests in columns.values())] for label, group in groups.items() if group]
    return "\n".join([markdown.header(["Method or kind", *columns]), *map(markdown.row, rows)])


def _share(group: list[Outcome], counted: Test, among: Test) -> str:
    flags = [counted(each) for each in group if among(each)]
    return f"{np.mean(flags):.1%} ({sum(flags)}/{len(flags)})" if flags else markdown.MISSING
