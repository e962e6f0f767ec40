"""The command-line options that choose models and scales."""

from argparse import ArgumentParser, Namespace

from benchmarks.patterns import matching, union
from benchmarks.sweep.case import SCALES
from benchmarks.sweep.models import CASES


def add_selection(parser: ArgumentParser) -> None:
    parser.add_argument("models", nargs="*", type=matching(CASES), help="names, or patterns like 'spelled_*'")
    parser.add_argument("--scales", nargs="+", type=int, choices=SCALES)


def selected(options: Namespace, default_scales: tuple[int, ...] = SCALES) -> list[tuple[str, int]]:
    """The chosen models and scales, a scale at a time."""
    return [(name, scale) for scale in options.scales or default_scales for name in union(options.models) or CASES]
