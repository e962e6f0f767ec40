"""Whether the tape computes what PyTensor does, at given points.

A graph inside the core is tested by the tape alone, by stochastic arithmetic (Vignes 1993): every elementwise result
is disturbed a little, and the output must not move. Any other graph, and one that fails, is evaluated by PyTensor.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pymc.ode import DifferentialEquation
from pytensor.graph.traversal import ancestors

from pymc_laplace.support.arrays import Array
from pymc_laplace.tape import failures
from pymc_laplace.tape import primitives as prim
from pymc_laplace.tape.lower.core import Assumption, assumptions
from pymc_laplace.tape.lower.graph import Known, lower, lower_or_seal, seal
from pymc_laplace.tape.lower.opaque import InexpressibleError
from pymc_laplace.tape.lower.sealed import Sealed
from pymc_laplace.tape.node import Node
from pymc_laplace.tape.program import Program

type Agreement = Callable[[Array, Array, float], bool]
"""Whether two batches of results are equal, given the relative error that rounding may cause."""

_DISTURBANCE = 1e-13
"""About 500 rounding errors, so that a graph which passes has a margin."""
_RELATIVE_ERROR, _IF_ROUGH = 1e-6, 1e-3
"""PyTensor keeps some constants in float32, which costs 1e-7. Sums in float32 and ODE solvers lose far more."""
_NATS = 1e-5
"""An error in a log density that no result would show."""


def log_densities_agree(ours: Array, theirs: Array, relative: float) -> bool:
    """Every impossible point is like every other, whichever element makes it so."""
    ours, theirs = (values.reshape(len(values), values[0].size).astype(float) for values in (ours, theirs))
    excess = np.maximum(np.abs(ours - theirs) - relative * np.abs(ours), 0).sum(axis=1)
    are_impossible = ~(ours.sum(axis=1) > -np.inf) & ~(theirs.sum(axis=1) > -np.inf)
    return bool(((excess <= max(_NATS, relative)) | are_impossible | (ours == theirs).all(axis=1)).all())


def values_agree(ours: Array, theirs: Array, relative: float) -> bool:
    """Relative to each element's size, and to its spread among the points."""
    if ours.dtype != float:
        return bool((ours == theirs).all())
    spread = np.nan_to_num(np.ptp(ours, axis=0), posinf=0)
    return bool(np.isclose(ours, theirs, relative, relative * spread, equal_nan=True).all())


@dataclass
class Translator:
    """Lowers graphs, and audits them at points, which are a batched array for each input. `built` is as for `seal`."""

    known: Known
    noise: Node | None = None
    built: dict[Any, Sealed] = field(default_factory=dict)
    _assumptions: dict[Any, list[Assumption] | None] = field(default_factory=dict)

    def lowered(self, graph: Any) -> Node:
        return lower_or_seal(graph, self.known, self.noise)

    def sealed(self, graph: Any) -> Node:
        return seal([graph], self.known, self.noise, self.built)[0]

    def term(self, elements: Any, fixed: Any) -> Node:
        """A log density's elements; or if the tape cannot express them, `fixed`, which has their sum."""
        try:
            return lower([elements, fixed], self.known, self.noise)[0]
        except InexpressibleError:
            return self.sealed(fixed)

    def is_inside_the_core(self, graph: Any) -> bool:
        if graph not in self._assumptions:
            self._assumptions[graph] = assumptions(graph, self.known)
        return self._assumptions[graph] is not None

    def misread_terms(self, graphs: Sequence[Any], points: Mapping[Node, Array], outlying: int = 0) -> list[Any]:
        """The log densities whose tape differs from PyTensor. Those that PyTensor evaluates already are skipped.

        The last `outlying` points count only where the tape finds them impossible and PyTensor does not.
        """
        return self._misread(graphs, points, log_densities_agree, outlying)

    def misread_values(self, graphs: Sequence[Any], points: Mapping[Node, Array]) -> list[Any]:
        return self._misread(graphs, points, values_agree, 0)

    def _misread(
        self, graphs: Sequence[Any], points: Mapping[Node, Array], agree: Agreement, outlying: int
    ) -> list[Any]:
        graphs = [graph for graph in graphs if graph.owner and graph in self.known]
        count = len(next(iter(points.values()), [None])) - outlying
        with np.errstate(all="ignore"), failures.watching():
            proven = self._proven(list(filter(self.is_inside_the_core, graphs)), points, agree, count)
            doubtful = [graph for graph in graphs if graph not in proven]
            return self._differing(doubtful, points, agree, count) if doubtful else []

    def _proven(self, graphs: list[Any], points: Mapping[Node, Array], agree: Agreement, count: int) -> set[Any]:
        assumed = {graph: self._assumptions[graph] or [] for graph in graphs}
        operands = [node for own in assumed.values() for assumption in own for node in assumption.operands]
        nodes = list(dict.fromkeys([*(self.known[graph] for graph in graphs), *operands]))
        arrays = [np.concatenate([array[:count], array]) for array in points.values()]
        sizes = _DISTURBANCE * (np.arange(len(arrays[0]) if arrays else 1) < count)
        values = dict(zip(nodes, Program(list(points), nodes).disturbed(arrays, sizes), strict=True))
        undisturbed = {node: array[count:] if len(array) > 1 else array for node, array in values.items()}

        def is_proven(graph: Any) -> bool:
            found = values[self.known[graph]]
            is_steady = len(found) == 1 or not count or agree(found[count : 2 * count], found[:count], _RELATIVE_ERROR)
            checks = (each.holds([undisturbed[node] for node in each.operands]) for each in assumed[graph])
            return bool(np.isfinite(found).all()) and is_steady and all(checks)

        return set(filter(is_proven, graphs))

    def _differing(self, graphs: list[Any], points: Mapping[Node, Array], agree: Agreement, count: int) -> list[Any]:
        nodes = [self.known[graph] for graph in graphs]
        references = seal(graphs, self.known, self.noise, self.built)
        relative = _IF_ROUGH if any(map(self._is_rough, ancestors(graphs))) else _RELATIVE_ERROR
        values = self._evaluate([*nodes, *references], {node: array[:count] for node, array in points.items()})
        pairs = zip(graphs, values, values[len(nodes) :], strict=False)
        found = [graph for graph, a, b in pairs if len(a) and (a.shape != b.shape or not agree(a, b, relative))]
        outliers = {node: array[count:] for node, array in points.items()}
        is_impossible = np.array(list(map(_is_impossible, self._evaluate(nodes, outliers))))
        asked = is_impossible.any(axis=0)
        answers = self._evaluate(references, {node: array[asked] for node, array in outliers.items()})
        is_cut_off = is_impossible[:, asked] & ~np.array(list(map(_is_impossible, answers)))
        return [graph for graph, row in zip(graphs, is_cut_off, strict=True) if row.any() or graph in found]

    def _is_rough(self, variable: Any) -> bool:
        """Whether PyTensor solves an ODE for it, or computes more than a single constant in float32."""
        if variable.owner and isinstance(variable.owner.op, DifferentialEquation):
            return True
        node = self.known.get(variable)
        is_computed = isinstance(node, Node) and not (node.is_constant and (node.size == 1 or not variable.owner))
        return is_computed and getattr(variable.type, "dtype", "") == "float32"

    def _evaluate(self, nodes: list[Node], points: Mapping[Node, Array]) -> list[Array]:
        count = len(next(iter(points.values()), [None]))
        if not count:
            return [np.zeros((0, *node.shape)) for node in nodes]
        given = {**points, **({self.noise: np.full(count, np.random.default_rng(0))} if self.noise else {})}
        results = Program(list(given), nodes)(*given.values())
        return [np.broadcast_to(result, (count, *result.shape[1:])) for result in results]


def _is_impossible(terms: Array) -> Array:
    return ~np.isfinite(terms).all(axis=tuple(range(1, terms.ndim)))


def lower_any(output: Any, known: Known, points: Mapping[Node, Array] | None = None) -> Node:
    """The tape of a graph if it agrees with PyTensor at `points`, and otherwise PyTensor's own evaluation.

    By default the one point is that of the inputs' examples.
    """
    examples = {node: node.data for node in known.values() if isinstance(node, Node) and node.primitive is prim.INPUT}
    translator = Translator(known)
    node = translator.lowered(output)
    return translator.sealed(output) if translator.misread_values([output], points or examples) else node
