"""The study's output: a line for each case, and summaries in Markdown."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from benchmarks import markdown
from benchmarks.calibration.catalogue import KINDS
from benchmarks.calibration.outcome import WITHOUT_RESULT, Outcome

type Test = Callable[[Outcome], bool]
type Columns = Mapping[str, tuple[Test, Test]]  # which outcomes a column counts, and among which

HEADER = (
    f"{'case':30}{'size':>5}  {'method':15}{'passed':7}{'seconds':>7}  {'mean real/said':16}{'sd real/said':16}"
    f"{'worst error / limit':47} evidence error ± se"
)
ERRORS = {  # "real" is the worst error less its Monte Carlo margin
    "`mean_error` stated": "stated_mean_error",
    "`mean_error` real": "mean_error",
    "`scale_error` stated": "stated_scale_error",
    "`scale_error` real": "scale_error",
}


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
    mean = f"{outcome.mean_error:.3f}/{outcome.stated_mean_error:.3f}"
    scale = f"{outcome.scale_error:.3f}/{outcome.stated_scale_error:.3f}"
    known = not np.isnan(outcome.true_log_evidence)
    evidence = f"{outcome.evidence_error:+.4f} ± {outcome.log_evidence_se:.4f}" if known else ""
    flags = {
        "POSTERIOR OFF": outcome.posterior_is_off,
        "EVIDENCE OFF": outcome.evidence_is_off,
        "error understated": outcome.understates_mean_error or outcome.understates_scale_error,
    }
    return "  ".join([start, f"{mean:15} {scale:15} {worst:47} {evidence}", *filter(flags.get, flags)]).rstrip()


def summary(outcomes: Sequence[Outcome]) -> str:
    methods = sorted({each.method for each in outcomes}, key=lambda name: (name in WITHOUT_RESULT, name))
    groups = {method: [each for each in outcomes if each.method == method] for method in methods}
    groups |= {kind: [each for each in outcomes if each.case.kind == kind] for kind in KINDS}
    groups["all single-level"] = [each for each in outcomes if not each.case.multilevel]
    groups["all multilevel"] = [each for each in outcomes if each.case.multilevel]
    groups["all"] = list(outcomes)
    shares = [_table(groups, columns, _share) for columns in (PROMISE, STATED_ERRORS)]
    caption = "Median / largest among passed results. A real error is what Monte Carlo error cannot explain."
    return "\n\n".join([*shares, caption, _table(groups, ERRORS, _median_and_largest)])


def _table[T](groups: Mapping[str, list[Outcome]], columns: Mapping[str, T], cell: Callable[[list, T], str]) -> str:
    rows = [[label, *(cell(group, each) for each in columns.values())] for label, group in groups.items() if group]
    return "\n".join([markdown.header(["Method or kind", *columns]), *map(markdown.row, rows)])


def _share(group: list[Outcome], tests: tuple[Test, Test]) -> str:
    counted, among = tests
    flags = [counted(each) for each in group if among(each)]
    return f"{np.mean(flags):.1%} ({sum(flags)}/{len(flags)})" if flags else markdown.MISSING


def _median_and_largest(group: list[Outcome], figure: str) -> str:
    values = [getattr(each, figure) for each in group if each.passed and not np.isnan(getattr(each, figure))]
    return f"{np.median(values):.3f} / {max(values):.3f}" if values else markdown.MISSING
