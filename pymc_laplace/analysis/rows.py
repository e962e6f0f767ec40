"""Arguments with one value for each row: weights, and labels of groups."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from pymc_laplace.options import require_choice
from pymc_laplace.result.alignment import is_positions, label_order
from pymc_laplace.support.arrays import Array


class Rows(NamedTuple):
    """`columns` may be named in place of values. `labels` are the rows' own, if they have any."""

    length: int
    columns: Mapping[str, Any]
    labels: pd.Index | None = None

    def series(self, argument: str, given: Any) -> pd.Series:
        """In the rows' order: by label if it has theirs, and otherwise by position."""
        name = getattr(given, "name", None)
        if isinstance(given, str):
            require_choice(argument, given, list(self.columns))
            name, given = given, self.columns[given]
        if np.ndim(given) != 1 or len(given) != self.length:
            raise ValueError(
                f"`{argument}` must have one value for each of the {self.length:,} rows, not shape {np.shape(given)}."
            )
        values = given.to_series() if isinstance(given, xr.DataArray) else pd.Series(given)
        if self.labels is not None and isinstance(given, pd.Series | xr.DataArray):
            values = values.iloc[self._order(argument, values.index)]
        if (is_missing := values.isna()).any():
            raise ValueError(f"`{argument}` is missing at position {is_missing.argmax()}. Drop or fill in those rows.")
        return values.rename(name)

    def _order(self, argument: str, labels: pd.Index) -> Array:
        assert self.labels is not None
        order = label_order(labels, self.labels)
        if order is None and not any(is_positions(x) or x.dtype.kind in "iu" for x in (labels, self.labels)):
            raise ValueError(f"`{argument}` has other labels than the rows. Give it theirs, in any order, or none.")
        return np.arange(self.length) if order is None else order

    def groups(self, argument: str, given: Any) -> tuple[Array, pd.Index]:
        """Each row's number among the labels, which are sorted or in their categories' order; and the labels."""
        values = self.series(argument, given)
        numbers, labels = pd.factorize(values, sort=True)
        return numbers, pd.Index(list(labels), name=values.name, tupleize_cols=False)
