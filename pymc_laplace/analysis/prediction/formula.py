"""Predictions of a Bambi model, whose PyMC model has no `pm.Data`. Bambi computes them, a block at a time."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_laplace.adapters.bambi import ROWS, BambiHost
from pymc_laplace.analysis.prediction.strata import Strata
from pymc_laplace.options import require_choice
from pymc_laplace.result.alignment import Axis, axes_of
from pymc_laplace.support.arrays import Array, blocks

_BLOCK_ELEMENTS = 2**24
"""Bambi builds its design matrices anew for each block, so blocks are long."""


class FormulaPrediction:
    """Values have the draws first and the rows last."""

    def __init__(self, host: BambiHost, idata: xr.DataTree, name: str, data: Any, rng: np.random.Generator) -> None:
        self._model, self._name, self._seed = host.given, name, int(rng.integers(2**31))
        parameters = [part.alias or own for own, part in self._model.conditional_parameters.items()]
        require_choice("var_name", name, parameters)
        self.table = pd.DataFrame(host.columns) if data is None else pd.DataFrame(data)
        if not len(self.table):
            raise ValueError("`data` has no rows, and Bambi needs at least one.")
        read = host.columns_read()
        if absent := [column for column in read if column not in self.table]:
            raise ValueError(f"`data` lacks the columns {absent}, which the formula uses.")
        if (is_missing := self.table[read].isna()).any(axis=None):
            raise ValueError(f"`data` has missing values in `{is_missing.any().idxmax()}`. Drop or fill in those rows.")
        self._posterior = idata["posterior"].to_dataset().drop_dims(ROWS, errors="ignore")
        self.draw_count = self._posterior.sizes["chain"] * self._posterior.sizes["draw"]
        self.other_axes = [axis for axis in axes_of(self._computed(slice(1), slice(1))) if axis.dim != ROWS]

    def _computed(self, draws: slice, rows: slice) -> xr.DataArray:
        posterior = self._posterior.isel(draw=draws)
        numbered = posterior.assign_coords({dim: np.arange(posterior.sizes[dim]) for dim in ("chain", "draw")})
        tree, seed = xr.DataTree.from_dict({"posterior": numbered}), self._seed + (draws.start or 0)
        with warnings.catch_warnings(action="ignore", category=FutureWarning):  # about `sample_new_groups`
            self._model.predict(tree, data=self.table.iloc[rows], sample_new_groups=True, random_seed=seed)
        return tree["posterior"][self._name].transpose("chain", "draw", ..., ROWS)

    @property
    def axes(self) -> list[Axis]:
        return [Axis(ROWS, self.table.index), *self.other_axes]

    def at_draws(self, rows: slice) -> Array:
        values = self._computed(slice(None), rows).to_numpy()
        return values.reshape(-1, *values.shape[2:])

    def row_blocks(self) -> list[slice]:
        return list(blocks(len(self.table), max(1, _BLOCK_ELEMENTS // self.draw_count)))

    def means(self, strata: Strata) -> Array:
        """All rows go through Bambi together, so that a new group has one effect in all of them."""
        chains, length = self._posterior.sizes["chain"], self._posterior.sizes["draw"]
        parts = blocks(length, max(1, _BLOCK_ELEMENTS // (chains * len(self.table))))
        means = np.hstack([strata.weighed(self._computed(x, slice(None)).to_numpy(), slice(None)) for x in parts])
        return means.reshape(-1, *means.shape[2:])
