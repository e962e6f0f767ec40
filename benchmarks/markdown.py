"""Measurements as rows and cells of Markdown tables."""

from collections.abc import Iterable, Sequence

from benchmarks.timing import Measurement, speed_up

MISSING = "–"


def row(cells: Iterable[object]) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def header(titles: Sequence[str]) -> str:
    return f"{row(titles)}\n{row(['---'] * len(titles))}"


def number(value: float | None) -> str:
    if value is None:
        return MISSING
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def seconds_cell(measurement: Measurement) -> str:
    """Cold / warm, as far as they were measured."""
    if measurement.failure:
        return "failed"
    times = [number(seconds) for seconds in (measurement.cold, measurement.warm) if seconds is not None] or [MISSING]
    return " / ".join([*times[:-1], "> " * measurement.timed_out + times[-1]])


def speed_up_cell(ours: Measurement, peer: Measurement) -> str:
    """Cold / warm."""
    ratios = [speed_up(ours, peer, cache) for cache in ("cold", "warm")]
    return " / ".join(("> " if peer.timed_out and ratio else "") + number(ratio) for ratio in ratios)
