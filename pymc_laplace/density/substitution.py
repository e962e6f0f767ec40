"""New data in a graph that was built for the old, whose dtypes and indices they need not suit."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from pytensor.graph.traversal import walk_toposort
from pytensor.scalar import Cast
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.tensor.subtensor import AdvancedIncSubtensor, AdvancedSubtensor, IncSubtensor, Subtensor

from pymc_laplace.support.arrays import holds


def with_data(graph: Any, data: Mapping[Any, Any]) -> tuple[Any, dict[Any, Any]]:
    """The graph and the values of its data. Integer data are widened, so that new values neither round nor overflow."""
    values = {}
    for variable, value in data.items():
        if _kind(variable) == "f":
            values[variable] = value.astype(float, copy=False)
            continue
        is_exact = holds(variable.dtype, value)
        wide = variable.type.clone(dtype="int64" if holds("int64", value) else "float64")(variable.name)
        if not (is_exact and _kind(variable) == "b") and (widened := _widened(graph, variable, wide)) is not None:
            graph, values[wide] = widened, value.astype(wide.dtype)
        elif is_exact:
            values[variable] = value.astype(variable.dtype)
        else:
            raise ValueError(
                f"`data` for `{variable.name}` must be whole numbers of type {variable.dtype}, "
                "since the model uses it as an index, a mask or a count."
            )
    return graph, values


def _widened(graph: Any, variable: Any, wide: Any) -> Any | None:
    """The graph rebuilt on a wider type. None if one of its Ops refuses that type, or would round it."""
    rebuilt = {variable: wide}
    for old in _in_order(graph):
        if old in rebuilt or not old.owner or rebuilt.keys().isdisjoint(old.owner.inputs):
            continue
        try:
            node = old.owner.clone_with_new_inputs([rebuilt.get(x, x) for x in old.owner.inputs], strict=False)
        except TypeError, IndexError, ValueError:
            return None
        takes_fractions = any(_kind(x) != "f" and _kind(rebuilt.get(x, x)) == "f" for x in old.owner.inputs)
        if takes_fractions and _kind(node.outputs[0]) in "iu" and not isinstance(node.op, Shape | Shape_i):
            return None
        rebuilt.update(zip(old.owner.outputs, node.outputs, strict=True))
    return rebuilt[graph]


def _in_order(graph: Any) -> Iterator[Any]:
    return walk_toposort([graph], lambda variable: variable.owner.inputs if variable.owner else ())


def _kind(variable: Any) -> str:
    return np.dtype(getattr(variable.type, "dtype", object)).kind


def indices_from(graph: Any, data: Any) -> Iterator[Any]:
    """The indices in the graph that are computed from one variable's values, and not from its shape alone."""
    derived = {data}
    for variable in _in_order(graph):
        node = variable.owner
        if not node or isinstance(node.op, Shape | Shape_i) or derived.isdisjoint(node.inputs):
            continue
        derived.add(variable)
        if isinstance(node.op, Subtensor | AdvancedSubtensor):
            yield from derived.intersection(node.inputs[1:])
        elif isinstance(node.op, IncSubtensor | AdvancedIncSubtensor):
            yield from derived.intersection(node.inputs[2:])


def before_rounding(index: Any) -> Iterator[Any]:
    """The floats that are cast to integers on the way to an index."""
    for variable in _in_order(index):
        if (
            variable.owner
            and isinstance(getattr(variable.owner.op, "scalar_op", None), Cast)
            and _kind(variable) in "iu"
        ):
            yield from (source for source in variable.owner.inputs if _kind(source) == "f")
