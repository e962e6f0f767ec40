"""The verdict on a run of NUTS."""

from typing import Any

import numpy as np
import xarray as xr

from pymc_laplace.contracts.fit import Check
from pymc_laplace.support.arrays import Array

_MOST_RHAT, _LEAST_BULK_ESS = 1.01, 400
"""As Vehtari et al. (2021, Bayesian Analysis 16) recommend, and as PyMC warns."""


def convergence(draws: Array, idata: xr.DataTree, sampler: str = "NUTS") -> Check:
    """NUTS's own diagnostics, for draws of shape (chains, draws, parameters)."""
    from arviz_stats.base import array_stats  # slow to import

    with np.errstate(all="ignore"):
        varies = np.ptp(draws, axis=(0, 1)) > 0
        columns = np.flatnonzero(varies | ~varies.any())
        draws = draws[..., columns]
        effective = array_stats.ess(draws, chain_axis=0, draw_axis=1)
        ess, column = float(np.min(effective)), int(columns[np.argmin(effective)])
        rhat = float(np.max(array_stats.rhat(draws, chain_axis=0, draw_axis=1))) if len(draws) > 1 else 1.0
    stats: Any = idata["sample_stats"] if "sample_stats" in idata.children else {}
    divergences = int(stats["diverging"].sum()) if "diverging" in stats else 0
    problems = [
        *[f"{divergences} divergences"] * (divergences > 0),
        *[f"an R-hat of {rhat:.3f}"] * (not rhat <= _MOST_RHAT),
        *[f"an effective sample size of {ess:.0f}"] * (not ess >= _LEAST_BULK_ESS),
    ]
    error = float(1 / np.sqrt(ess))
    return Check(error, error, np.nan, ess, f"{sampler} had {' and '.join(problems)}" if problems else "", column)
