"""Choose benchmarks on the command line by name or by shell-style pattern."""

import fnmatch
from argparse import ArgumentTypeError
from collections.abc import Callable, Collection
from itertools import chain


def matching(names: Collection[str]) -> Callable[[str], list[str]]:
    """An argparse type that turns a pattern into the names it matches."""

    def match(pattern: str) -> list[str]:
        if found := fnmatch.filter(names, pattern):
            return found
        raise ArgumentTypeError(f"nothing matches {pattern!r}; choose from {', '.join(names)}")

    return match


def union(matches: list[list[str]]) -> list[str]:
    return list(dict.fromkeys(chain.from_iterable(matches)))
