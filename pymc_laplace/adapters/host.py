"""What a fit needs from whatever the user calls a model."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
import pymc as pm
import xarray as xr

from pymc_laplace.errors import LaplaceError, quoted
from pymc_laplace.support.arrays import SAMPLE_DIMS


class Host:
    """A plain PyMC model. A subclass stands for another library's model, which `given` is."""

    def __init__(self, model: pm.Model, given: Any = None) -> None:
        dims = {dim for dims in model.named_vars_to_dims.values() for dim in dims if dim}
        if unusable := sorted(dim for dim in dims if "/" in dim or dim in SAMPLE_DIMS):
            raise LaplaceError(
                f"{quoted(unusable)}: a result's dimensions cannot be named `chain` or `draw`, or contain a slash. "
                "Rename the dimension."
            )
        self.given, self.model = given, model

    @property
    def stored(self) -> list[str]:
        """The variables that a result holds by default."""
        return [variable.name for variable in self.model.free_RVs + self.model.deterministics]

    @property
    def columns(self) -> Mapping[str, Any]:
        """The fitted data that the user may refer to by name."""
        return {x.name: x.get_value(borrow=True) for x in self.model.data_vars if hasattr(x, "get_value")}

    @property
    def row_index(self) -> pd.Index | None:
        """That of the user's table, if the model keeps one."""
        return self.columns.index if isinstance(self.columns, pd.DataFrame) else None

    def finished(self, result: xr.DataTree) -> xr.DataTree:
        """As the library's own fit would have returned it."""
        return result
