"""The result of a fit to some rows beside a quadratic, made into that of all rows."""

import json

import numpy as np
import xarray as xr

from pymc_laplace.contracts.fit import Check, Estimate
from pymc_laplace.result.fingerprint import stored_fingerprint
from pymc_laplace.sharded.summary import Summary
from pymc_laplace.support.arrays import Array

COEFFICIENTS = "the rows' coefficients"
"""A Deterministic that only the inner fits have."""


def flat_draws(result: xr.DataTree) -> Array:
    """The coefficients, and then all other variables, side by side."""
    posterior = result["posterior"].to_dataset()
    names = sorted(posterior.data_vars, key=lambda name: name != COEFFICIENTS)
    count = posterior.sizes["chain"] * posterior.sizes["draw"]
    return np.hstack([posterior[name].to_numpy().reshape(count, -1) for name in names], dtype=float)


def finished(result: xr.DataTree, summary: Summary, check: Check, correction: Estimate) -> xr.DataTree:
    """It holds none of the rows."""
    groups = {name: group.to_dataset() for name, group in result.children.items()}
    groups["laplace"] = _laplace_group(result, summary, check, correction)
    dropped = {"posterior": [COEFFICIENTS], "observed_data": summary.outcomes, "constant_data": summary.selection.rows}
    for name in dropped.keys() & groups.keys():
        groups[name] = groups[name][[x for x in groups[name].data_vars if x not in dropped[name]]]
    return xr.DataTree.from_dict({name: x for name, x in groups.items() if x.data_vars or not name.endswith("_data")})


def _laplace_group(result: xr.DataTree, summary: Summary, check: Check, correction: Estimate) -> xr.Dataset:
    laplace, marks = result["laplace"].to_dataset().copy(), stored_fingerprint(result)
    for name in ("log_evidence", "log_normalizer"):
        laplace[name] = laplace[name] + correction.value
    laplace["log_evidence_se"] = np.hypot(laplace["log_evidence_se"], correction.se)
    for name in ("mean_error", "scale_error"):
        laplace[name] = laplace[name] + np.nan_to_num(getattr(check, name))
    fitted = marks["pooled"][0]
    count = fitted + sum(x.count - result["observed_data"][name].size for name, x in summary.outcomes.items())
    laplace["bic"] = laplace["bic"] + laplace.sizes.get("parameter", 0) * np.log(max(count, 1) / max(fitted, 1))
    marks["observations"] |= {name: str(digest) for name, digest in summary.outcomes.items()}
    attrs = {
        "fingerprint": json.dumps(marks | {"pooled": [count, ""]}),
        "sharded": json.dumps(list(summary.selection.rows)),
        "rows": summary.selection.total,
    }
    if laplace.attrs.get("least_accurate", "").startswith(COEFFICIENTS):
        del laplace.attrs["least_accurate"]
    return laplace.assign_attrs(attrs | ({} if check.passed else {"passed": 0, "failure": check.failure}))
