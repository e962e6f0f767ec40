"""The transformed variables and Deterministics of a result, as columns for the checks to watch."""

from collections.abc import Callable, Sequence

import numpy as np

from pymc_laplace.density.bound import BoundModel
from pymc_laplace.density.labels import element_label
from pymc_laplace.density.space import Function
from pymc_laplace.support.arrays import Array
from pymc_laplace.tape import Node, RowSlicer, ancestors, dependents
from pymc_laplace.tape import primitives as prim


class Outputs:
    """Flattened and side by side. Only continuous functions of the parameters alone count."""

    def __init__(self, bound: BoundModel, names: Sequence[str]) -> None:
        named = dict(zip(bound.outputs(names), names, strict=True)) | {x: v.name for v, x in bound.constrained.items()}
        space, nodes = bound.space, [*bound.constrained.values(), *named]
        nodes = [node for node in dict.fromkeys(nodes) if node.dtype == float and node not in space.nodes]
        ordered = ancestors(nodes)
        others = {node for node in ordered if node.primitive is prim.INPUT}.difference(space.nodes)
        varying, random = dependents(ordered, space.nodes), dependents(ordered, others)
        self._space, self._nodes = space, [node for node in nodes if node in varying and node not in random]
        self.owners = np.arange(len(self._nodes)).repeat([node.size for node in self._nodes])
        self._model, self._names = bound.model, [named[node] for node in self._nodes]

    def label(self, column: int) -> str:
        owner = self.owners[column]
        element = column - int(np.searchsorted(self.owners, owner))
        return element_label(self._model, self._names[owner], self._nodes[owner].shape[::-1], element)

    def __call__(self, points: Array) -> Array:
        return Function(self._space, self._nodes).flat(points)

    def only(self, columns: Array) -> Callable[[Array], Array]:
        """A function for some columns, in increasing order, that computes only the rows which hold them."""
        if not len(columns):
            return lambda points: points[:, :0]
        ways = (self._picking(columns, may_slice) for may_slice in (True, False))
        function, index = min(ways, key=lambda way: way[0].program.cost)
        return lambda points: function.flat(points)[:, index]

    def _picking(self, columns: Array, may_slice: bool) -> tuple[Function, Array]:
        """Slices save nothing where another output needs all rows anyway."""
        parts, places = list[Node](), []
        for owner in np.unique(self.owners[columns]):
            node = self._nodes[owner]
            elements = columns[self.owners[columns] == owner] - np.searchsorted(self.owners, owner)
            width = node.size // node.shape[-1] if node.ndim else 1
            rows, position = np.unique(elements // width, return_inverse=True)
            places.append(sum(part.size for part in parts) + position * width + elements % width)
            slicer = RowSlicer(rows, self._space.nodes if may_slice else [node])
            parts.append(node if len(rows) * width == node.size else slicer(node))
        return Function(self._space, parts), np.concatenate(places)
