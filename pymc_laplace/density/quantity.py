"""A function of the posterior draws that can be computed a few rows at a time, and its linear predictor."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from pymc_laplace.support.arrays import Array, Shape
from pymc_laplace.tape import (
    Node,
    Program,
    RowSlicer,
    ancestors,
    apply,
    bounds,
    broadcast,
    constant,
    degree_of,
    dependents,
    placeholder,
    side_by_side,
    substituted,
)
from pymc_laplace.tape import primitives as prim

type Rows = Array | slice

_FEW = 1_000
"""So many values for each draw are cheap to hold, however few parameters there are."""


@dataclass(frozen=True)
class Quantity:
    """`output` as a function of `inputs`, whose posterior draws are `draws`, in the tape's axis order."""

    output: Node
    inputs: list[Node]
    draws: list[Array]

    @property
    def shape(self) -> Shape:
        """Rows come last."""
        return self.output.shape

    @property
    def draw_count(self) -> int:
        return len(self.draws[0]) if self.draws else 1

    @property
    def is_probability(self) -> bool:
        low, high = bounds(self.output)
        return 0 <= low <= high <= 1

    def is_logistic_in(self, predictor: Quantity) -> bool:
        return self.output.primitive is prim.SIGMOID and self.output.args[0] is predictor.output

    def at_draws(self, rows: Rows) -> Array:
        return Program(self.inputs, [RowSlicer(rows)(self.output)])(*self.draws)[0]

    def flat_draws(self) -> Array:
        return side_by_side(self.draws)

    def at_points(self, points: Array) -> Callable[[Rows], Array]:
        """The values of some rows, at points that are laid out as `flat_draws`."""
        parts = np.split(points, np.cumsum([node.size for node in self.inputs])[:-1], axis=1)
        arrays = [part.reshape(-1, *node.shape) for part, node in zip(parts, self.inputs, strict=True)]
        return lambda rows: Program(self.inputs, [RowSlicer(rows, self.inputs)(self.output)])(*arrays)[0]

    def link_from(self, predictor: Quantity, rows: Rows, example: Array) -> Callable[[Array], Array]:
        """Some rows as a function of a batch of their predictor's values, each shaped like `example`."""
        stand_in = placeholder(np.asarray(example))
        program = Program([stand_in], [_rebuilt(self.output, predictor.output, stand_in, RowSlicer(rows))])
        return lambda values: program(values)[0]

    @property
    def width(self) -> int:
        """How many values are held for each element of the output: more than one where it sums over a rule's nodes."""
        varying = dependents(ancestors([self.output]), self.inputs).difference(self.inputs)
        return max([1, *(node.size // self.output.size for node in varying if node.ndim > self.output.ndim)])

    def _features(self) -> tuple[list[Node], dict[Node, int]]:
        """The inputs and the nonlinear nodes no larger than they, such as scale times effects; and degrees in those."""
        features, largest = list(self.inputs), max(_FEW, sum(node.size for node in self.inputs))
        known, link, too_large = dict.fromkeys(features, 1), self._link(), set[Node]()
        for node in ancestors([self.output]):
            if node not in known and any(arg in known for arg in node.args):
                known[node] = degree_of(node, known)
                if node.size > largest or not too_large.isdisjoint(node.args):  # features are computed for all draws
                    too_large.add(node)
                is_small = node not in too_large and (node.size < self.output.size or node not in link)
                if known[node] > 1 and node.dtype == float and node.primitive is not prim.OPAQUE and is_small:
                    known[node] = 1
                    features.append(node)
        return features, known

    def _link(self) -> set[Node]:
        """The nodes between the output and the sums of random terms below it."""
        ordered = ancestors([self.output])
        varying = dependents(ordered, self.inputs)
        additions = [node for node in ordered if node.primitive in (prim.ADD, prim.SUB)]
        sums = [node for node in additions if varying.issuperset(node.args)]
        sums += [node for node in ordered if node.primitive is prim.MATMUL]
        return set(ancestors([self.output], sums))

    def predictor(self) -> Quantity | None:
        """The one node of which the output is an elementwise function, if it is affine in the features."""
        features, known = self._features()
        if len(found := self._arguments(known)) != 1:
            return None
        used = [node for node in ancestors(found, features) if node in features]
        return Quantity(found[0], used, Program(self.inputs, used)(*self.draws))

    def without_scalars(self) -> Quantity:
        """With any scalars beside its predictor fixed. They may cancel, as a Gamma's shape does in its mean."""
        scalars = [node for node in self._arguments(self._features()[1]) if node.size == 1 < self.output.size]
        middles = (constant(np.median(values, axis=0)) for values in Program(self.inputs, scalars)(*self.draws))
        return replace(self, output=substituted([self.output], dict(zip(scalars, middles, strict=True)))[0])

    def _arguments(self, known: dict[Node, int]) -> list[Node]:
        """The affine nodes of which the output is an elementwise function. None if it is not."""
        found, pending = dict[Node, None](), [self.output]
        while pending:
            node = pending.pop()
            if known.get(node) == 1:
                found[node] = None
            elif node.primitive.is_elementwise or node.primitive is prim.BROADCAST:
                pending += [arg for arg in node.args if arg in known]
            else:
                return []
        return list(found)


def _rebuilt(node: Node, predictor: Node, stand_in: Node, slicer: RowSlicer) -> Node:
    """The link on some rows, as a function of `stand_in`."""
    if node is predictor or node.is_constant:
        return stand_in if node is predictor else slicer(node)
    args = [_rebuilt(arg, predictor, stand_in, slicer) for arg in node.args]
    return broadcast(args[0], slicer(node).shape) if node.primitive is prim.BROADCAST else apply(node.data, *args)
