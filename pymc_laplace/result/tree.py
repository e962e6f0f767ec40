"""The DataTree that a fit returns. docs/result.md describes its layout."""

import json
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import numpy as np
import xarray as xr
from pymc.backends.arviz import find_constants
from scipy import sparse

from pymc_laplace.contracts.fit import Estimate, Fit
from pymc_laplace.density.bound import BoundModel
from pymc_laplace.density.labels import parameter_labels
from pymc_laplace.density.space import Function
from pymc_laplace.ladder.problem import Origin
from pymc_laplace.linalg.dense import DenseFactor
from pymc_laplace.methods.gaussian.laplace import MOST_DENSE, textbook_log_normalizer
from pymc_laplace.methods.gaussian.newton import Climb
from pymc_laplace.result.fingerprint import FORMAT_VERSION, fingerprint
from pymc_laplace.result.groups import dataset
from pymc_laplace.support.arrays import SAMPLE_DIMS, Array

_TEXTBOOK_FIELDS = ("log_evidence_gaussian", "log_likelihood", "log_occam_factor", "bic", "aic")


def build_result(
    bound: BoundModel,
    fit: Fit,
    origin: Origin,
    drawn: Mapping[str, Mapping[str, Array]],
    prior_mass: tuple[Estimate, str],
    chains: int,
) -> xr.DataTree:
    """`drawn` has the groups whose variables are the model's, with a value for each draw."""
    model = bound.model
    attrs = {"created_at": datetime.now(UTC).isoformat(), "inference_library": "pymc_laplace"}

    def group(arrays: Mapping[str, Any], leading: tuple[str, ...] = ()) -> xr.Dataset:
        return dataset(arrays, model.named_vars_to_dims, model.coords, leading, attrs)

    def by_chain(arrays: Mapping[str, Array]) -> dict[str, Array]:
        return {name: array.reshape(chains, len(array) // chains, *array.shape[1:]) for name, array in arrays.items()}

    groups = {
        **{name: group(by_chain(arrays), SAMPLE_DIMS) for name, arrays in drawn.items()},
        "sample_stats": dataset(by_chain(fit.stats), {}, {}, SAMPLE_DIMS, attrs),
        "observed_data": group(_copies(bound.observations)),
        "constant_data": group(_copies(find_constants(model))),
        "laplace_mode": group({} if origin.centre is None else _mapped_back(bound, origin.centre)),
        "laplace": _laplace_group(bound, fit, origin, *prior_mass),
    }
    return xr.DataTree.from_dict(
        {name: data for name, data in groups.items() if data.data_vars or name in ("posterior", "sample_stats")}
    )


def _copies(arrays: Mapping[str, Any]) -> dict[str, Array]:
    return {name: np.array(array, ndmin=0) for name, array in arrays.items() if not sparse.issparse(array)}


def _mapped_back(bound: BoundModel, point: Array) -> dict[str, Array]:
    values = Function(bound.space, list(bound.constrained.values()))(point[None])
    return {variable.name: value[0, ...] for variable, value in zip(bound.constrained, values, strict=True)}


def _laplace_group(bound: BoundModel, fit: Fit, origin: Origin, mass: Estimate, mass_note: str) -> xr.Dataset:
    check, normalizer, mode = fit.check, fit.log_normalizer, origin.mode
    fields: dict[str, Any] = {
        "log_evidence": normalizer.value - mass.value,
        "log_evidence_se": np.hypot(normalizer.se, mass.se),
        "log_normalizer": normalizer.value,
        **(
            _textbook_fields(bound, mode, mass.value - np.log(origin.copies))
            if mode
            else dict.fromkeys(_TEXTBOOK_FIELDS, np.nan)
        ),
        **{name: float(getattr(check, name)) for name in ("mean_error", "scale_error", "pareto_k", "ess")},
    }
    attrs = {
        "method": origin.method,
        "passed": int(check.passed),
        "format_version": FORMAT_VERSION,
        "fingerprint": json.dumps(fingerprint(bound.graphs, bound.joint.space.shapes, bound.observations)),
        **fit.notes,
        **({"relabellings": origin.copies} if origin.copies > 1 else {}),
        **({"evidence_note": mass_note} if mass_note else {}),
        **({"failure": check.failure} if check.failure else {}),
    }
    if mode is None:
        return xr.Dataset(fields, attrs=attrs)
    labels = np.array(parameter_labels(bound.model, bound.space))
    coords = dict.fromkeys(("parameter", "parameter_")[: 1 + (len(labels) <= MOST_DENSE)], labels)
    return xr.Dataset({"mode": ("parameter", mode.point.copy()), **_spread(mode), **fields}, coords, attrs)


def _textbook_fields(bound: BoundModel, mode: Climb, log_mass: float) -> dict[str, float]:
    evidence, fit, size = textbook_log_normalizer(mode) - log_mass, bound.log_likelihood(mode.point), len(mode.point)
    bic = -2 * fit + size * np.log(bound.observation_count) if bound.observation_count else np.nan
    return dict(zip(_TEXTBOOK_FIELDS, (evidence, fit, evidence - fit, bic, -2 * fit + 2 * size), strict=True))


def _spread(mode: Climb) -> dict[str, Any]:
    """The covariance; for many parameters, the precision as a sparse matrix plus basisᵀ core basis."""
    factor, size = mode.factor, len(mode.point)
    if factor and size <= MOST_DENSE:
        covariance = factor.covariance if isinstance(factor, DenseFactor) else factor.solve(np.eye(size))
        return {"covariance": (("parameter", "parameter_"), (covariance + covariance.T) / 2)}
    matrix, basis, core = mode.precision.parts()
    entries = {"precision_row": matrix.row, "precision_column": matrix.col, "precision": matrix.data}
    low_rank = {"precision_basis": (("rank", "parameter"), basis), "precision_core": (("rank", "rank_"), core)}
    return {name: ("entry", values) for name, values in entries.items()} | (low_rank if len(basis) else {})
