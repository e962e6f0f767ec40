"""The draws of a fit and of a reference run, matched scalar by scalar."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from pymc_laplace.adapters.bambi import ROWS
from pymc_laplace.analysis.relabelling import Draws, component_count, in_one_labelling
from pymc_laplace.errors import quoted
from pymc_laplace.options import names_among
from pymc_laplace.result.alignment import aligned, as_text, axes_of
from pymc_laplace.result.fingerprint import laplace_group, stored_fingerprint
from pymc_laplace.support.arrays import Array


@dataclass(frozen=True)
class Pairs:
    """Draws of shape (chains, draws, scalars), and the variables wanted that a run lacks."""

    labels: list[str]
    fit: Array
    reference: Array
    skipped: list[str]
    owners: Array
    """For each scalar, the number of its variable."""


def wanted_names(idata: xr.DataTree, var_names: Sequence[str] | None) -> list[str]:
    """By default the free variables; or what the fit stored, if that is none of them or was Bambi's choice."""
    free, stored = list(stored_fingerprint(idata)["variables"]), list(map(str, _posterior(idata, "idata").data_vars))
    if var_names is None and idata["posterior"].attrs.get("modeling_interface") == "bambi":
        return [name for name in stored if ROWS not in idata["posterior"][name].dims]
    if var_names is None:
        return free if set(free) & set(stored) else stored
    if not (names := names_among("var_names", var_names, stored)):
        raise ValueError("`var_names` is empty. Name at least one variable, or leave it out.")
    return names


def paired_draws(idata: xr.DataTree, reference: Any, var_names: Sequence[str] | None) -> Pairs:
    wanted = wanted_names(idata, var_names)
    ours, theirs = _posterior(idata, "idata"), _posterior(reference, "reference")
    _require_same_observations(idata, reference)
    names = [name for name in wanted if name in ours and name in theirs]
    if not names:
        raise ValueError(f"There is nothing to compare: `reference` has no draws of {quoted(wanted)}.")
    axes = {name: axes_of(ours[name]) for name in names}
    fit: Draws = {name: aligned(ours[name], axes[name], f"`{name}` in `idata`") for name in names}
    other: Draws = {name: aligned(theirs[name], axes[name], f"`{name}` in `reference`") for name in names}
    if (count := component_count(laplace_group(idata))) > 1:
        fit, other = in_one_labelling(fit, other, count)
    labels = [label for name in names for label in _labels(ours[name])]
    owners = np.arange(len(names)).repeat([fit[name][0, 0].size for name in names])
    return Pairs(labels, _flat(fit), _flat(other), [name for name in wanted if name not in names], owners)


def _posterior(run: Any, argument: str) -> xr.Dataset:
    if not isinstance(run, xr.DataTree) or "posterior" not in run.children:
        raise TypeError(f"`{argument}` must be a DataTree with a `posterior` group, as `pm.sample` returns.")
    return run["posterior"].to_dataset()


def _require_same_observations(idata: xr.DataTree, reference: xr.DataTree) -> None:
    if "observed_data" not in idata.children or "observed_data" not in reference.children:
        return
    ours, theirs = idata["observed_data"].data_vars, reference["observed_data"].data_vars
    shared = [str(name) for name in ours if name in theirs]
    if differing := [name for name in shared if not _are_equal(ours[name], theirs[name])]:
        raise ValueError(f"`reference` belongs to another model: {quoted(differing)} differ in their observed values.")


def _are_equal(ours: xr.DataArray, theirs: xr.DataArray) -> bool:
    """By position, or else by label."""
    if np.array_equal(np.ravel(ours), np.ravel(theirs), equal_nan=True):
        return True
    try:
        return np.array_equal(ours, aligned(theirs, axes_of(ours), "`reference`")[0, 0], equal_nan=True)
    except ValueError:
        return False


def _labels(draws: xr.DataArray) -> list[str]:
    positions = itertools.product(*(as_text(axis.labels) for axis in axes_of(draws)))
    return [f"{draws.name}[{', '.join(position)}]" if position else str(draws.name) for position in positions]


def _flat(run: Draws) -> Array:
    return np.concatenate([draws.reshape(*draws.shape[:2], -1) for draws in run.values()], axis=-1, dtype=float)
