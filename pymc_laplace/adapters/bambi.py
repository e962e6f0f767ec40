"""Bambi's models.

Bambi samples the intercept at the predictors' means, and shifts it back afterwards. Here the shift is a Deterministic
in a copy of its PyMC model, so that the accuracy check covers the intercept that the user sees.
"""

import gc
from collections.abc import Iterator, Mapping
from importlib.metadata import version
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import ancestors
from pytensor.tensor.math import Dot

from pymc_laplace.adapters.host import Host
from pymc_laplace.density.copying import private_copy
from pymc_laplace.errors import LaplaceError
from pymc_laplace.support.arrays import Array

ROWS = "__obs__"
_CENTRED, _ZERO = "_centered", 1e-9
"""The suffix of the intercept that is sampled; and a column's mean, in units of its size, that is only rounding."""


class BambiHost(Host):
    def __init__(self, given: Any) -> None:
        if not given.built:
            given.build()
        model, shifts = given.backend.model, list(_shifts(given.backend))
        model = private_copy(model) if shifts else model
        for intercept, slopes, means in shifts:
            _uncentre(model, intercept, slopes, means)
        super().__init__(model, given)
        parameters = {variable.name for variable in model.deterministics}.intersection(given.family.likelihood.params)
        self._dropped = parameters.union(intercept + _CENTRED for intercept, _, _ in shifts)

    def __getstate__(self) -> dict[str, Any]:
        """A Bambi model holds the frames that its formula was read in. A fit does not need it."""
        return vars(self) | {"given": None}

    @property
    def stored(self) -> list[str]:
        return [name for name in super().stored if name not in self._dropped and not name.endswith("_offset")]

    @property
    def columns(self) -> Mapping[str, Any]:
        table = self.given.data
        return table.dropna(subset=self.columns_read(with_response=True)) if self.given.dropna else table

    def columns_read(self, with_response: bool = False) -> list[str]:
        formulas = [part.design.model for part in self.given.conditional_parameters.values()]
        terms = [term for formula in formulas for term in [*formula.terms, *[formula.response] * with_response] if term]
        return sorted({name for term in terms for name in term.var_names}.intersection(self.given.data))

    def finished(self, result: xr.DataTree) -> xr.DataTree:
        """Bambi reads group effects by position, with the groups last."""
        posterior = result["posterior"].to_dataset()
        order = sorted((dim for dim in self.model.coords if dim in posterior.dims), key=_is_of_groups)
        result["posterior"] = posterior.transpose("chain", "draw", ..., *order)
        for group in result.children.values():
            group.attrs.update(modeling_interface="bambi", modeling_interface_version=version("bambi"))
        return result


def _is_of_groups(dim: str) -> bool:
    return dim.endswith("__factor_dim")


def _name(term: Any) -> str:
    return term.alias or term.name


def _shifts(backend: Any) -> Iterator[tuple[str, list[str], Array]]:
    """Each centred intercept, with its slopes and their predictors' means. Releases after 0.22 shift it themselves."""
    for built in getattr(backend, "distributional_components", {}).values():
        design, intercept = built.design_matrix_without_intercept, built.component.intercept_term
        if design is not None and backend.model[_name(intercept)] in backend.model.free_RVs:
            slopes = [_name(term) for term in built.component.common_terms.values()]
            yield _name(intercept), slopes, design.mean(axis=0)


def _uncentre(model: pm.Model, name: str, slopes: list[str], means: Array) -> None:
    """With several outcomes, as in a categorical family, the intercept and each slope end in an axis for them."""
    centred, dims = model.named_vars.pop(name), model.named_vars_to_dims.pop(name, None)
    value = model.rvs_to_values[centred]
    centred.name, value.name = name + _CENTRED, name + _CENTRED + value.name.removeprefix(name)
    model.add_named_variable(centred, dims)
    stacked = pt.concatenate([pt.atleast_Nd(model[slope], n=centred.ndim + 1) for slope in slopes])
    pm.Deterministic(name, centred - pt.dot(means, stacked), model, dims)


def refuse_bare_centred_model(model: pm.Model) -> None:
    """Its intercept is wrong for Bambi as it stands, and would be wrong for PyMC if it were shifted."""
    if ROWS in model.coords and _has_centred_design(model) and not _is_known_to_need_no_shift(model):
        raise LaplaceError(
            "Bambi built this PyMC model with centred predictors, so its intercept is not the formula's. "
            "Pass the Bambi model itself, in place of its `backend.model`."
        )


def _has_centred_design(model: pm.Model) -> bool:
    """Later releases centre inside the graph, where no constant shows it."""
    products = (x.owner for x in ancestors(model.deterministics) if x.owner)
    factors = (node.inputs[0] for node in products if isinstance(getattr(node.op, "core_op", node.op), Dot))
    designs = (x.data for factor in factors for x in ancestors([factor]) if isinstance(x, Constant) and x.ndim == 2)
    return any((np.abs(x.mean(axis=0)) <= _ZERO * np.abs(x).max(axis=0)).all() for x in designs)


def _is_known_to_need_no_shift(model: pm.Model) -> bool:
    """Predictors that came centred give the same graph. Only the back end that owns the model can tell."""
    owners = [owner for owner in gc.get_referrers(model) if type(owner).__module__.startswith("bambi.backend")]
    return any(all(np.allclose(means, 0, atol=_ZERO) for _, _, means in _shifts(owner)) for owner in owners)
