"""Whether a model is a sum over its rows, judged by evaluating it on some rows together and apart."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pymc_laplace.adapters.rebinding import set_values
from pymc_laplace.density.bound import BoundModel
from pymc_laplace.density.graphs import ModelGraphs
from pymc_laplace.density.hessian import sum_of
from pymc_laplace.density.space import Function
from pymc_laplace.density.start import valid_start
from pymc_laplace.errors import LaplaceError, quoted
from pymc_laplace.sharded.likelihood import Rows, reads, row_count
from pymc_laplace.support.arrays import Array

TESTED_ROWS = 41
_CUTS = (1, 2, 9)
"""Single rows show a mean, a length or a lag. The rest are uneven."""
_STRETCHES = (7.0, -7.0)
"""Some rows' predictors are also moved far out, in case only rare rows hold a maximum or a minimum."""
_JITTERS = np.array([[0.3], [0.03], [0.001]])
"""At the start, a coefficient of zero would hide its predictor."""
_ROUNDING = 1e-9


def require_sum_over_rows(graphs: ModelGraphs, rows: Rows) -> list[str]:
    """Returns the Deterministics that change with the rows. The model is left on the `rows`."""
    model, rng = graphs.model, np.random.default_rng(0)
    if graphs.discrete or graphs.missing:
        listed = quoted([rv.name for rv in graphs.discrete + graphs.missing])
        raise LaplaceError(f"{listed}: discrete parameters cannot be fitted to sharded rows. Pass the data in memory.")
    data = [model[name] for name in rows]
    summed = [x for x in model.observed_RVs + model.potentials if reads(graphs.terms[x], data)]
    varying = {x.name for x in model.deterministics if reads(graphs.outputs([x.name])[0], data)}
    whole = _on(graphs, rows)
    points = valid_start(whole, whole.start, rng) + _JITTERS * rng.standard_normal((len(_JITTERS), whole.space.size))
    names = [x.name for x in model.deterministics if x.name not in varying]

    def totals(some: Rows) -> dict[Any, Array]:
        _require_fixed_shapes(whole, bound := _on(graphs, some))
        return _totals(bound, names, points)

    for version in _versions(rows):
        together, *apart = map(totals, [version, *_pieces(version)])
        for key, total in together.items():
            found = [np.sum([part[key] for part in apart], axis=0)] if key in summed else [part[key] for part in apart]
            if not all(_agree(total, other, is_tried=version is rows) for other in found):
                if key not in names:
                    raise _coupled(key, key in summed)
                varying.add(key)
    set_values(model, rows)
    return sorted(varying)


def _on(graphs: ModelGraphs, rows: Rows) -> BoundModel:
    set_values(graphs.model, rows)
    return BoundModel(graphs)


def _pieces(rows: Rows) -> list[Rows]:
    """In reverse, so that a term which reads a row's place shows."""
    order = np.arange(row_count(rows))[::-1]
    return [{name: value[own] for name, value in rows.items()} for own in np.split(order, _CUTS) if len(own)]


def _versions(rows: Rows) -> Iterator[Rows]:
    yield rows
    for stretch in _STRETCHES:
        moved = {name: value.copy() for name, value in rows.items()}
        for value in (value for value in moved.values() if value.dtype.kind == "f" and (value % 1).any()):
            value[0] = stretch * np.abs(value).max(axis=0)
        yield moved


def _totals(bound: BoundModel, names: Sequence[str], points: Array) -> dict[Any, Array]:
    """The sum of each term, and of each named Deterministic."""
    nodes = bound.terms | dict(zip(names, bound.outputs(names), strict=True))
    function = Function(bound.space, [sum_of([node]) for node in nodes.values()], bound.noise)
    return dict(zip(nodes, function(points, np.random.default_rng(0)), strict=True))


def _agree(together: Array, apart: Array, is_tried: bool) -> bool:
    """Moved rows may be impossible. With the rows as they are, that must show on both sides."""
    is_finite = np.isfinite(together) & np.isfinite(apart)
    if is_tried and (np.isfinite(together) != np.isfinite(apart)).any():
        return False
    return bool(np.allclose(together[is_finite], apart[is_finite], _ROUNDING, _ROUNDING))


def _require_fixed_shapes(one: BoundModel, other: BoundModel) -> None:
    if names := [name for name, shape in one.space.shapes.items() if other.space.shapes[name] != shape]:
        raise LaplaceError(
            f"The shape of {quoted(names)} depends on the rows, as with a parameter for each row, so the rows cannot "
            "be sharded. Give it a fixed shape, or pass the data in memory."
        )


def _coupled(factor: Any, is_summed: bool) -> LaplaceError:
    fault = "couples its rows, as a time series, a Gaussian process or a mean over the data does"
    return LaplaceError(
        f"`{factor.name}` {fault if is_summed else 'depends on a summary of all rows, such as their sd or number'}, "
        "so they cannot be sharded. Compute any such summary beforehand, or pass the data in memory."
    )
