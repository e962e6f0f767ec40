"""The terms that read the sharded rows, as a function of the coefficients and of any block of rows."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import walk
from pytensor.tensor.shape import Shape, Shape_i

from pymc_laplace.adapters.rebinding import dims_of
from pymc_laplace.adapters.tables import in_dtype_of
from pymc_laplace.density.bound import BoundModel, blaming
from pymc_laplace.density.space import Space, Variable
from pymc_laplace.sharded.coefficients import Cut
from pymc_laplace.support import arrays
from pymc_laplace.support.arrays import Array
from pymc_laplace.tape import Node, Translator, from_pytensor, placeholder

type Rows = dict[str, Array]
"""Some rows of each sharded `pm.Data`."""


def reads(graph: Any, data: Collection[Any]) -> bool:
    """Whether it reads the values of those data, and not only their shapes."""

    def inputs(variable: Any) -> Iterable[Any]:
        return variable.owner.inputs if variable.owner and not isinstance(variable.owner.op, Shape | Shape_i) else ()

    return any(variable in data for variable in walk([graph], inputs))


@dataclass(frozen=True)
class RowTerms:
    """It holds no rows and no model, so it is small to send. `like` has a value of each `pm.Data`, for its type."""

    terms: dict[str, Any]
    outcomes: dict[str, Any]
    coefficients: dict[Any, arrays.Shape]
    data: dict[str, Any]
    lengths: list[Any]
    like: Rows

    @classmethod
    def of(cls, bound: BoundModel, like: Rows) -> tuple[RowTerms, list[Any]]:
        """With the coefficients' graphs in the model's value variables."""
        model, graphs = bound.model, bound.graphs
        data = {name: model[name] for name in like}
        dims = {dim for name in like for dim in dims_of(model, name)[:1] if dim}
        lengths = [model.dim_lengths[dim] for dim in sorted(dims) if not model.dim_lengths[dim].owner]
        rows = [*data.values(), *lengths]
        factors = [factor for factor in bound.likelihood if reads(graphs.terms[factor], rows[: len(data)])]
        cut = Cut([graphs.terms[factor] for factor in factors], [v.value for v in bound.space.variables], rows)
        observed = [rv for rv in factors if rv in model.observed_RVs and reads(model.rvs_to_values[rv], rows)]
        stand_ins = {variable: variable.type() for variable in [*cut.coefficients, *rows]}
        outcomes = graphs.without_dims([model.rvs_to_values[rv] for rv in observed])
        found = iter(clone_replace([*cut.terms, *outcomes], stand_ins))
        return cls(
            {factor.name: next(found) for factor in factors},
            {rv.name: next(found) for rv in observed},
            {stand_ins[x]: bound.lower(x, "data").shape[::-1] for x in cut.coefficients},
            {name: stand_ins[variable] for name, variable in data.items()},
            [stand_ins[length] for length in lengths],
            like,
        ), cut.coefficients


def row_count(rows: Rows) -> int:
    return len(next(iter(rows.values())))


def in_dtypes_of(rows: Mapping[str, Any], like: Rows) -> Rows:
    return {name: in_dtype_of(name, value, like[name]) for name, value in rows.items()}


class Block:
    """The terms on some rows. Their tape is audited at the `points`, as a whole model's is."""

    def __init__(self, terms: RowTerms, rows: Rows, points: Array) -> None:
        self.length, self._source = row_count(rows), terms
        ends = np.cumsum([np.prod(shape, dtype=int) for shape in terms.coefficients.values()])
        starts = zip(terms.coefficients.items(), np.split(points[0], ends[:-1]), strict=True)
        known = {x: placeholder(start.reshape(shape).T) for (x, shape), start in starts}
        self.space = Space(Variable(str(x), x, x, None, node) for x, node in known.items())
        known |= {x: from_pytensor(x, rows[name]) for name, x in terms.data.items()}
        known |= {x: from_pytensor(x, np.array(self.length, x.dtype)) for x in terms.lengths}
        self._translator = Translator(known)
        self.terms = {name: self._lowered(name, graph) for name, graph in terms.terms.items()}
        at = dict(zip(self.space.nodes, self.space.split(points), strict=True))
        misread = self._translator.misread_terms(list(terms.terms.values()), at)
        self.terms |= {name: self._translator.sealed(x) for name, x in terms.terms.items() if x in misread}

    def _lowered(self, name: str, graph: Any) -> Node:
        with blaming(name):
            return self._translator.lowered(graph)

    def outcomes(self) -> dict[str, Array]:
        return {name: self._lowered(name, graph).value.T for name, graph in self._source.outcomes.items()}
