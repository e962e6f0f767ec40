"""The package's exception and warning."""

from collections.abc import Sequence


class LaplaceError(RuntimeError):
    """The model has no usable posterior, or no permitted method could approximate it."""


class LaplaceWarning(UserWarning):
    """A result was returned although its accuracy check failed."""


def quoted(names: Sequence[str], most: int = 12) -> str:
    shown = ", ".join(f"`{name}`" for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"
