"""Whether two results were fitted to the same observations, which may be named, ordered and split differently.

The same values in another order can be another outcome: any two binary ones with equally many ones have them.
So a change of order is accepted only where something shows it to be one.
"""

from collections import Counter

import numpy as np
import pandas as pd
import xarray as xr

from pymc_laplace.result.alignment import as_text
from pymc_laplace.result.fingerprint import RunningDigest, given_data, stored_fingerprint
from pymc_laplace.result.groups import group_of
from pymc_laplace.support.arrays import Array

type Outcomes = list[xr.DataArray]

_ROUNDING = 1e-6
"""Relative to the values' range. It allows for single precision."""


def difference(one: xr.DataTree, other: xr.DataTree) -> str:
    """How the observations differ and what to do about it, or nothing if they are the same."""
    if given_data(one, "sharded") or given_data(other, "sharded"):
        is_same = _running_digests(one) == _running_digests(other)
        return "" if is_same else "their values or their order differ. Sharded rows must come in the same order."
    (count, digest), (other_count, other_digest) = (stored_fingerprint(run)["pooled"] for run in (one, other))
    if digest != other_digest:
        how = "their values differ" if count == other_count else f"{count:,} values against {other_count:,}"
        return f"{how}. Fit both to the same rows, with the outcome on the same scale."
    if _is_rearrangement(one, other):
        return ""
    return (
        "they hold the same values in another order, which two different outcomes can also do. If they are one "
        "outcome, keep its rows in one order, or give it `dims` whose coords identify each row."
    )


def _running_digests(run: xr.DataTree) -> list[str]:
    observed, stored = group_of(run, "observed_data"), stored_fingerprint(run)["observations"]
    return sorted(str(RunningDigest.of(_flat(observed[x]))) if x in observed else stored[x] for x in stored)


def _is_rearrangement(one: xr.DataTree, other: xr.DataTree) -> bool:
    names, other_names = _unmatched(one, other), _unmatched(other, one)
    if not names and not other_names:
        return True
    ours, theirs = _outcomes(one, names), _outcomes(other, other_names)
    if not (ours and theirs):
        return False
    return (
        any(_is_cut_from(*pair, order) for pair in ((ours, theirs), (theirs, ours)) for order in "CF")
        or any(all(map(_is_measured, outcomes)) for outcomes in (ours, theirs))
        or _agree_by_label(ours, theirs)
        or _agree_by_predictor(one, other, ours, theirs)
    )


def _unmatched(run: xr.DataTree, other: xr.DataTree) -> list[str]:
    """The observed variables that the other run does not have, value for value, under any name."""
    spare, names = Counter(stored_fingerprint(other)["observations"].values()), []
    for name, digest in stored_fingerprint(run)["observations"].items():
        spare[digest] -= 1
        if spare[digest] < 0:
            names.append(name)
    return names


def _outcomes(run: xr.DataTree, names: list[str]) -> Outcomes:
    observed = group_of(run, "observed_data")
    return [observed[name] for name in names] if all(name in observed for name in names) else []


def _is_cut_from(pieces: Outcomes, whole: Outcomes, order: str) -> bool:
    """Whether the pieces, in some order, join up to the whole. `order` reads a table by rows or by columns."""
    rest = np.concatenate([_flat(outcome, order) for outcome in whole])
    unused = sorted((_flat(piece, order) for piece in pieces), key=len, reverse=True)
    while unused:
        found = next((k for k, piece in enumerate(unused) if np.array_equal(piece, rest[: len(piece)])), None)
        if found is None:
            return False
        rest = rest[len(unused.pop(found)) :]
    return not len(rest)


def _flat(outcome: xr.DataArray, order: str = "C") -> Array:
    values = outcome.to_numpy().astype(float)
    return (values if order == "C" else values.T).ravel()


def _is_measured(outcome: xr.DataArray) -> bool:
    """Whether the values are such that no other outcome would have the same ones.

    Whole numbers are not. Nor are levels that lie symmetrically: two of any kind, a rating scale, or normal scores.
    """
    levels = np.unique(_flat(outcome))
    return bool((levels % 1).any() and np.ptp(levels + levels[::-1]) > _ROUNDING * np.ptp(levels))


def _agree_by_label(ours: Outcomes, theirs: Outcomes) -> bool:
    one, other = (pd.concat(map(_by_label, outcomes)) for outcomes in (ours, theirs))
    return one.index.is_unique and other.index.is_unique and one.sort_index().equals(other.sort_index())


def _by_label(outcome: xr.DataArray) -> pd.Series:
    """Indexed by each value's labels, which are joined in the alphabetical order of their dims."""
    dims = sorted(map(str, outcome.dims))
    keys = np.array("", object)
    for dim in dims:
        keys = np.add.outer(keys, as_text(outcome.get_index(dim)).to_numpy() + "\n")
    return pd.Series(_flat(outcome.transpose(*dims)), keys.ravel())


def _agree_by_predictor(one: xr.DataTree, other: xr.DataTree, ours: Outcomes, theirs: Outcomes) -> bool:
    """Whether some `pm.Data` of both, with no two rows alike, were put in the new order with the outcomes."""
    data, other_data = group_of(one, "constant_data"), group_of(other, "constant_data")
    for name in data.data_vars.keys() & other_data.data_vars.keys():
        tables = _sorted_by(data[name], ours), _sorted_by(other_data[name], theirs)
        if tables[0] and tables[0] == tables[1]:
            return True
    return False


def _sorted_by(predictor: xr.DataArray, outcomes: Outcomes) -> list[bytes]:
    """Each outcome beside the predictor, in the order of the predictor's rows. Empty unless those identify them."""
    if not predictor.ndim or any(outcome.shape[:1] != predictor.shape[:1] for outcome in outcomes):
        return []
    rows, order = np.unique(_flat(predictor).reshape(len(predictor), -1), axis=0, return_index=True)
    if len(rows) < len(predictor):
        return []
    return [rows.tobytes(), *sorted(_flat(outcome[order]).tobytes() for outcome in outcomes)]
