"""A result beside its model: the draws of the free variables, in the model's layout."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import xarray as xr
from pymc.backends.arviz import find_observations
from pytensor.graph.traversal import ancestors

from pymc_laplace.adapters.host import Host
from pymc_laplace.adapters.rebinding import rebound, stored_values
from pymc_laplace.contracts.approximation import columns
from pymc_laplace.density.bound import BoundModel
from pymc_laplace.density.graphs import ModelGraphs
from pymc_laplace.density.predictive import Predictand
from pymc_laplace.density.space import Space
from pymc_laplace.density.unconstraining import unconstrained
from pymc_laplace.errors import quoted
from pymc_laplace.result.alignment import Axis, axes_of, model_axes, pooled_draws
from pymc_laplace.result.fingerprint import fingerprint, given_data, require_same_model
from pymc_laplace.support.arrays import Array, Shape
from pymc_laplace.tape import flip


class MissingDrawsError(ValueError):
    """The result lacks some variables' draws."""


@dataclass(frozen=True)
class _Layout:
    """The unconstrained shapes, and the axes on the user's scale. They hold while the model's `state` does."""

    state: list[Any]
    shapes: dict[str, Shape]
    axes: dict[str, list[Axis]] = field(default_factory=dict)


_layouts = WeakKeyDictionary[Any, _Layout]()
"""By model. Finding them is most of the work of a small prediction."""


class Fitted:
    """It raises unless the result belongs to the host's model. Its own `host` has any `data=` of the fit."""

    def __init__(self, idata: xr.DataTree, host: Host, needs_rows: bool = True) -> None:
        if needs_rows and (sharded := given_data(idata, "sharded")):
            raise ValueError(f"This needs the rows of {quoted(sharded)}, which were sharded. Fit the data in memory.")
        if names := given_data(idata, "data"):
            host = Host(rebound(host.model, stored_values(host.model, idata, names)))
        self.idata, self.host, self.model, self.graphs = idata, host, host.model, ModelGraphs(host.model)
        self.observations, state = find_observations(self.model), _state(self.model)
        if self.model not in _layouts or _layouts[self.model].state != state:
            _layouts[self.model] = _Layout(state, self.bound.space.shapes)
        self._layout = _layouts[self.model]
        require_same_model(idata, fingerprint(self.graphs, self._layout.shapes, self.observations))

    @cached_property
    def bound(self) -> BoundModel:
        return BoundModel(self.graphs)

    def _axes(self, names: Sequence[str]) -> list[list[Axis]]:
        known = self._layout.axes
        if new := [name for name in names if name not in known]:
            for name, node in zip(new, self.bound.outputs(new), strict=True):
                known[name] = model_axes(self.model, name, node.shape[::-1])
        return [known[name] for name in names]

    def draws(self, names: Sequence[str], purpose: str) -> dict[str, Array]:
        """Of free variables, from all chains. `purpose` is what needs them, for the error."""
        posterior, found = self.idata["posterior"].to_dataset(), {}
        for name, axes in zip(names, self._axes(names), strict=True):
            if name in posterior.data_vars:
                found[name] = pooled_draws(posterior[name], axes)
            elif (solved := self._solved(posterior, name, _shape(axes))) is not None:
                found[name] = solved
        if absent := [name for name in names if name not in found]:
            raise MissingDrawsError(
                f"{purpose} needs draws of {quoted(absent)}, which `idata` lacks. Fit with them in `var_names`."
            )
        return found

    def flat_draws(self, purpose: str, space: Space | None = None) -> Array:
        """As unconstrained vectors, by default of all variables. A draw that was rounded onto a bound is not finite."""
        bound, space = self.bound, space or self.bound.space
        needed = Space(bound.space.behind(bound.constrained[variable] for variable in space.variables))
        draws = self.draws([variable.name for variable in needed.variables], purpose)
        with np.errstate(all="ignore"):
            return columns(unconstrained(bound, needed, list(draws.values())), needed.coordinates(space.variables))

    def of_refit(self, idata: xr.DataTree) -> Fitted:
        """For another result with the same free variables."""
        twin = copy.copy(self)
        twin.idata = idata
        return twin

    def _solved(self, posterior: xr.Dataset, name: str, shape: Shape) -> Array | None:
        """From a stored Deterministic that shifts and scales the variable, as a non-centred effect does its offset."""
        model = self.model
        for stored in (x for x in model.deterministics if x.name in posterior.data_vars):
            parents = [x.name for x in set(ancestors([stored], model.basic_RVs)).intersection(model.free_RVs)]
            has_shape = sorted(_shape(axes_of(posterior[stored.name]))) == sorted(shape)
            if not has_shape or [x for x in parents if x not in posterior.data_vars] != [name]:
                continue
            others, [axes] = self.draws([x for x in parents if x != name], ""), self._axes([stored.name])
            if _shape(axes) == shape:
                values = pooled_draws(posterior[stored.name], axes)
                if (solved := _undone(Predictand(self.graphs, stored.name), others, name, values)) is not None:
                    return solved
        return None


def _state(model: Any) -> list[Any]:
    """All that shapes and labels rest on: the variables, the coords, and the data's shapes and largest indices."""
    data = [
        x.get_value(borrow=True) for x in (*model.data_vars, *model.dim_lengths.values()) if hasattr(x, "get_value")
    ]
    sizes = [(x.shape, x.dtype.kind in "iu" and x.size and int(x.max())) for x in data]
    return [list(model.named_vars), dict(model.coords), sizes]


def _shape(axes: Sequence[Axis]) -> Shape:
    return tuple(len(axis.labels) for axis in axes)


def _undone(target: Predictand, others: dict[str, Array], name: str, values: Array) -> Array | None:
    quantity = target.quantity(others | {name: np.ones_like(values)}, {}, {})
    slot = [rv.name for rv in target.free].index(name)

    def at(guess: Array) -> Array:
        draws = [*quantity.draws[:slot], np.ascontiguousarray(flip(guess)), *quantity.draws[slot + 1 :]]
        return flip(replace(quantity, draws=draws).at_draws(slice(None)))

    with np.errstate(all="ignore"):
        shift = at(np.zeros_like(values))
        scale = at(np.ones_like(values)) - shift
        solved = (values - shift) / scale
        is_affine = all(np.allclose(at(x), shift + scale * x) for x in (solved, solved[::-1] + 1))
    return solved if is_affine and np.isfinite(solved).all() else None
