"""The package's exception and warning."""

from collections.abc import Sequence

DEFAULTS = 'The defaults, `method="auto"` and `fallback="nuts"`,'


class LaplaceError(RuntimeError):
    """The model has no usable posterior, or no permitted method could approximate it."""


class UnservedError(LaplaceError):
    """No permitted method passed its check, for this `reason`."""

    def __init__(self, reason: str, advice: str = "") -> None:
        super().__init__(reason, advice)
        self.reason, self.advice = reason, advice

    def __str__(self) -> str:
        remedies = f"{self.advice} {DEFAULTS} go on to other methods.".strip()
        return f"No Laplace approximation passed its accuracy check: {self.reason}. {remedies}"


class NoStartError(LaplaceError):
    """No point was found at which the density and its gradient are finite."""


class LaplaceWarning(UserWarning):
    """A result was returned although its accuracy check failed."""


def quoted(names: Sequence[str], most: int = 12) -> str:
    shown = ", ".join(f"`{name}`" for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"
