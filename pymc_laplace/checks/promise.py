"""The accuracy promise, and the one rule by which estimated errors are held to it."""

from typing import NamedTuple

import numpy as np

from pymc_laplace.contracts.fit import Check
from pymc_laplace.support.arrays import Array

MEAN_LIMIT, SD_LIMIT, QUANTILE_LIMIT, CORRELATION_LIMIT = 0.07, 0.07, 0.2, 0.045
"""The promise's 0.1, 0.1, 0.25 and 0.05, less room for the Monte Carlo error of the draws themselves."""
EVIDENCE_LIMIT, LARGEST_EVIDENCE_SE, MOST_PARAMETERS_WITH_SE = 0.05, 0.3, 10_000
"""As promised."""
EXEMPT_MASS = 1 / 4_000
"""The promise exempts a region with less mass, which exact draws would miss too."""
TAIL_SCORE = 1.645
"""The standard score of the 95% quantile."""
MARGIN = 2.0
"""A verdict needs this many standard errors between an estimate and its limit. All errors must clear their limits,
so their number needs no further allowance (an intersection-union test)."""
IMPOSSIBLE_DRAWS = "some draws are impossible under the model"


class Error(NamedTuple):
    """Estimated sizes of one statistic's error, in posterior sds, with their standard errors."""

    size: Array | float = 0.0
    se: Array | float = 0.0

    def worst(self, margin: float = 0.0) -> float:
        """An error that could not be estimated counts as infinite."""
        return float(np.nan_to_num(np.max(self.size + margin * self.se, initial=0), nan=np.inf, posinf=np.inf))

    def place_of_worst(self) -> int:
        """Along the last axis. Negative if the error is not given for each quantity."""
        sizes = np.nan_to_num(self.size + MARGIN * self.se, nan=np.inf)
        return int(np.argmax(sizes) % np.shape(sizes)[-1]) if np.ndim(sizes) and np.size(sizes) else -1


class Errors(NamedTuple):
    mean: Error
    sd: Error
    quantile: Error = Error()
    correlation: Error = Error()
    columns: Array | None = None
    """The watched quantities that the errors are of, unless they are of all."""

    def _statistics(self) -> list[tuple[str, Error, float]]:
        return [
            ("a mean", self.mean, MEAN_LIMIT),
            ("an sd", self.sd, SD_LIMIT),
            ("a tail quantile", self.quantile, QUANTILE_LIMIT),
            ("a correlation", self.correlation, CORRELATION_LIMIT),
        ]

    def share(self, margin: float = 0.0) -> float:
        """The worst error as a share of its limit, with `margin` standard errors added to each."""
        return max(error.worst(margin) / limit for _, error, limit in self._statistics())

    @property
    def is_open(self) -> bool:
        """Whether more draws could change the verdict."""
        return self.share(MARGIN) > 1 > self.share(-MARGIN)

    def check(self) -> Check:
        """It passes only if every error is shown to be within its limit, so a noisy estimate fails."""
        name, error, limit = max(self._statistics(), key=lambda entry: entry[1].worst(MARGIN) / entry[2])
        amount = _in_words(name, error.worst(MARGIN if self.is_open else 0))
        failure = f"{name} {'may be' if self.is_open else 'is'} off by {amount}" if error.worst(MARGIN) > limit else ""
        column = error.place_of_worst()
        column = column if self.columns is None or column < 0 else int(self.columns[column])
        return Check(self.mean.worst(), self.sd.worst(), failure=failure, column=column)


def _in_words(statistic: str, error: float) -> str:
    """The estimates are of low order, so a large one says only that it is large."""
    if statistic == "an sd":
        return f"{error:.0%}" if error < 1 else "more than 100%"
    amount = f"{error:.2g}" if error < 1 else "more than 1"
    return amount if statistic == "a correlation" else f"{amount} sd"
