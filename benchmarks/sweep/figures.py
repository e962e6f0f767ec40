"""The sweep's summary figures, each beside its target."""

from collections.abc import Iterator
from math import inf
from statistics import median
from typing import NamedTuple

from benchmarks.markdown import MISSING, number
from benchmarks.sweep.models import CASES
from benchmarks.sweep.results import Result
from benchmarks.timing import Measurement, speed_up

GROWTH_ALLOWANCE = 1.2


class Figure(NamedTuple):
    name: str
    target: str
    found: str


def summary_figures(results: list[Result], doubtful: set[str]) -> Iterator[Figure]:
    """`doubtful` labels the results whose reference failed its own diagnostics."""
    results = [result for result in results if result.ours != Measurement()]
    served = [result for result in results if result.ours.details.get("method") not in (None, "nuts")]
    yield Figure("results that break the accuracy promise", "none", _broken(results, doubtful))
    yield Figure("served without MCMC", "at least 85%", _share(len(served), len(results)))
    lead = {result.label: _lead_over_right_peers(result) for result in served}
    yield Figure("those, against the faster peer that is right", "at least 2×, median 10×", _spread(lead, 2))
    tall = {each.label: _lead(each.ours, each.extras) for each in _of_kind(results, "regression", 10)}
    yield Figure("regressions at ten times the rows, against pymc-extras", "10×", _spread(tall, 10))
    small = {each.label: _lead(each.ours, each.nutpie) for each in _of_kind(results, "multilevel", 1)}
    yield Figure("small multilevel models against nutpie", "5×", _spread(small, 5))
    for title, cost in [("warm time", "warm"), ("memory", "megabytes")]:
        name = f"growth of {title} with ten times the rows, over one gradient's"
        yield Figure(name, f"at most {GROWTH_ALLOWANCE}", _growth(results, cost))


def _of_kind(results: list[Result], kind: str, scale: int) -> list[Result]:
    return [result for result in results if CASES[result.name].kind == kind and result.scale == scale]


def _broken(results: list[Result], doubtful: set[str]) -> str:
    errors = {result.label: result.ours.details["error"] for result in results if "error" in result.ours.details}
    broken = [label + "†" * (label in doubtful) for label, error in errors.items() if error > 1]
    return f"{len(broken)} of {len(errors)} judged" + _misses(broken)


def _share(count: int, total: int) -> str:
    return f"{count} of {total} ({count / total:.0%})" if total else MISSING


def _lead(ours: Measurement, peer: Measurement) -> float | None:
    return speed_up(ours, peer, "warm")


def _lead_over_right_peers(result: Result) -> float | None:
    """NUTS is the standard, so it always counts as right."""
    extras_is_right = result.extras.details.get("error", inf) <= 1
    peers = [result.nutpie, result.extras] if extras_is_right else [result.nutpie]
    return min(filter(None, (_lead(result.ours, peer) for peer in peers)), default=None)


def _spread(ratios: dict[str, float | None], least: float) -> str:
    known = {label: ratio for label, ratio in ratios.items() if ratio is not None}
    if not known:
        return MISSING
    misses = [label for label, ratio in known.items() if ratio < least]
    worst, typical = number(min(known.values())), number(median(known.values()))
    return f"worst {worst}×, median {typical}× of {len(known)}{_misses(misses)}"


def _growth(results: list[Result], cost: str) -> str:
    costs = {(result.name, result.scale): getattr(result.ours, cost) for result in results}
    growth = {
        name: costs[name, 10] / costs[name, 1] / (case.memory_growth if cost == "megabytes" else case.time_growth)
        for name, case in CASES.items()
        if costs.get((name, 1)) and costs.get((name, 10))
    }
    misses = [name for name, ratio in growth.items() if ratio > GROWTH_ALLOWANCE]
    return f"worst {number(max(growth.values(), default=None))} of {len(growth)}{_misses(misses)}"


def _misses(labels: list[str]) -> str:
    return f"; missed by {len(labels) if len(labels) > 5 else ', '.join(labels)}" if labels else ""
