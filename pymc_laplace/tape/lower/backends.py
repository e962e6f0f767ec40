"""Parts of a tape, raised to PyTensor and compiled for whole batches.

Large arrays are arguments and not constants. So PyTensor neither copies nor hashes them, its cache serves other data,
and JAX keeps them on its device.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.ode import DifferentialEquation
from pytensor.compile.mode import get_mode
from pytensor.graph.basic import Constant
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.replace import graph_replace, vectorize_graph
from pytensor.graph.traversal import ancestors as graph_ancestors
from pytensor.link.jax.linker import JAXLinker

from pymc_laplace.support.arrays import Array, blocks
from pymc_laplace.support.waiting import LONG, interruptibly
from pymc_laplace.tape import primitives as prim
from pymc_laplace.tape.lower.opaque import InexpressibleError, flip
from pymc_laplace.tape.lower.raising import raised
from pymc_laplace.tape.lower.sealed import Sealed
from pymc_laplace.tape.node import Node, ancestors, dependents
from pymc_laplace.tape.program import Program, cost_of_node

type Batched = Callable[..., Sequence[Array]]

_LARGE = 1_000
"""A smaller constant is left for the compiler to fold."""
_BATCH, _BATCH_ELEMENTS = (8, 128), 2**18
"""The range of a batch's length, and the elements of its largest array within that."""
_COMPILING, _COMPILING_A_NODE = 2e9, 1e8
"""What Numba takes with an empty cache, in elementwise operations."""
_SAVED, _LOST = 0.75, 1.0
"""Shares of a step's cost. Numba fuses arithmetic, but takes other functions one element at a time."""
_ARITHMETIC = (prim.ADD, prim.SUB, prim.NEG, prim.MUL, prim.SQR, prim.RECIPROCAL, prim.SWITCH, prim.SUM)
_FUSED_AROUND = (prim.SUM, prim.RESHAPE, prim.BROADCAST, prim.MATMUL, prim.GATHER, prim.ALL)
_WASTE = 8
"""A batch is padded to at most so many times its length."""


def _is_jax(compile_kwargs: Mapping[str, Any]) -> bool:
    return "mode" in compile_kwargs and isinstance(get_mode(compile_kwargs["mode"]).linker, JAXLinker)


@contextmanager
def in_float64(compile_kwargs: Mapping[str, Any]) -> Iterator[None]:
    """JAX's setting, which importing PyTensor's link to it also changes, is put back afterwards."""
    if not _is_jax(compile_kwargs):
        yield
        return
    import jax

    previous = jax.config.read("jax_enable_x64")
    try:
        import pytensor.link.jax.dispatch  # noqa: F401

        jax.config.update("jax_enable_x64", True)
        yield
    finally:
        jax.config.update("jax_enable_x64", previous)


class Backend:
    """It makes programs, which share its device's copy of the data."""

    def __init__(self, compile_kwargs: Mapping[str, Any]) -> None:
        self.compile_kwargs, self._copies = compile_kwargs, dict[Any, tuple[Array, Any]]()

    def __call__(self, inputs: Sequence[Node], outputs: Sequence[Node]) -> Program:
        return CompiledProgram(inputs, outputs, self)

    def on_device(self, array: Array) -> Any:
        import jax

        key = array.ctypes.data, array.shape, array.squeeze().strides, array.dtype
        if key not in self._copies:
            self._copies[key] = array, jax.device_put(array)  # the array stays, so that no other gets its address
        return self._copies[key][1]


class CompiledProgram(Program):
    """NumPy first computes what reads only scalars, and last what PyTensor has no graph for. Once there are NaNs, it
    takes over. Code is compiled for one length of a batch; and for single points only by JAX, which holds the data.
    """

    def __init__(self, inputs: Sequence[Node], outputs: Sequence[Node], backend: Backend) -> None:
        super().__init__(inputs, outputs)
        self._backend, self._is_jax, ordered = backend, _is_jax(backend.compile_kwargs), ancestors(outputs, inputs)
        unraised = (node for node in ordered if not _is_raised(node, self._is_jax))
        later = dependents(ordered, (node.args[0] if node.primitive is prim.ITEM else node for node in unraised))
        arrays = dependents(ordered, (node for node in ordered if node.size > 1 or node.primitive is prim.OPAQUE))
        own = {node for node in ordered if node.kernel and node in arrays and node not in later}
        after = dependents(ordered, own) - own
        self._own = [
            x for x in dict.fromkeys([*outputs, *(x for y in ordered if y in after for x in y.args)]) if x in own
        ]
        self._given = list(
            dict.fromkeys(x for y in ordered if y in own for x in y.args if not (x in own or x.is_constant))
        )
        self._first, self._rest = Program(inputs, self._given), Program([*inputs, *self._own], outputs)
        self._largest = max((node.size for node in own), default=1) + 1
        self._compiled = cache(self._compile)

    def _compile(self, length: int) -> Batched:
        variables, results, data = _graph(self._given, self._own)
        if self._is_jax:
            return _on_jax(variables, results, data, self._backend)
        batched = {x: pt.tensor(dtype=x.dtype, shape=(length, *x.type.shape)) for x in variables}
        options = {"on_unused_input": "ignore", **self._backend.compile_kwargs}
        function = pytensor.function([*batched.values(), *data], vectorize_graph(results, batched), **options)
        return lambda *arrays: function(*arrays, *data.values())

    def __call__(self, *arrays: Any) -> list[Array]:
        count = max(map(len, arrays), default=1)
        length = self.batch_length() if _WASTE * (count - 1) >= self.batch_length() else 1
        if self.is_absorbing or not self._own or (length < self.batch_length() and not self._is_jax):
            return super().__call__(*arrays)
        given, function, parts = list(map(flip, self._first(*arrays))), self._compiled(length), []
        for block in blocks(count, length):
            padded = [array.take(range(block.start, block.start + length), 0, mode="clip") for array in given]
            with np.errstate(all="ignore"):
                parts.append(interruptibly(LONG, partial(function, *padded)))  # the first call compiles
        return self._rest(*arrays, *(flip(np.concatenate(own)[:count]) for own in zip(*parts, strict=True)))

    def batch_length(self, batched: Sequence[Node] | None = None) -> int:
        if any(node.primitive is prim.GRAM for node in self._nodes):  # a Hessian is taken at one point
            return 1
        return int(np.clip(_BATCH_ELEMENTS // self._largest, *_BATCH))

    def threaded_length(self) -> None:
        """A compiled function has one storage for its arrays."""


def quickest(program: Program, count: int) -> Program:
    """For so many points: the program, or its twin on Numba if fusing its arithmetic would repay the compiler twice."""
    if count * program.cost < _COMPILING or type(program) is not Program or program.is_absorbing:
        return program
    nodes = [node for node in ancestors(program.outputs, program.inputs) if node.kernel]
    if not all(node.primitive.is_elementwise or node.primitive in _FUSED_AROUND for node in nodes):
        return program
    saved = sum(cost_of_node(node) * (_SAVED if node.primitive in _ARITHMETIC else -_LOST) for node in nodes)
    is_repaid = count * saved > 2 * (_COMPILING + _COMPILING_A_NODE * len(nodes))
    return CompiledProgram(program.inputs, program.outputs, Backend({"mode": "NUMBA"})) if is_repaid else program


def _is_raised(node: Node, is_jax: bool) -> bool:
    """A Hessian's large products are left to the BLAS, unless JAX may have a device for them."""
    if node.primitive is prim.GRAM:
        return is_jax and not node.data[0].is_scatter
    if node.primitive is prim.ITEM:  # compiled code would not notice an index out of range
        [call] = node.args
        is_in_python = isinstance(call.data.apply.op, Sealed | DifferentialEquation)
        return not (is_in_python or call.data.reach) and _has_graph(node, call.args)
    if node.primitive in (prim.TRIGAMMA, prim.POLYGAMMA):  # Numba would call back into Python
        return is_jax
    return node.primitive not in (prim.POSITIONS, prim.STACK, prim.RANDOM)


def _has_graph(node: Node, inputs: Sequence[Node]) -> bool:
    with suppress(InexpressibleError):
        return bool(raised([node], _variables(inputs)))
    return False


def _variables(nodes: Sequence[Node]) -> dict[Node, Any]:
    return {node: pt.tensor(dtype=node.dtype.name, shape=node.shape[::-1]) for node in nodes}


def _graph(inputs: Sequence[Node], outputs: Sequence[Node]) -> tuple[list[Any], list[Any], dict[Any, Array]]:
    """Its variables for the inputs, its results, and its large arrays by their variables."""
    large = [node for node in ancestors(outputs, inputs) if node.is_constant and node.size >= _LARGE]
    variables, data = _variables(inputs), dict[Any, Array]()
    for node in large:  # in the order that it has in memory, so that a matrix and its transpose need one copy
        order = np.argsort(node.value.strides, kind="stable")[::-1]
        array = node.value.transpose(order)
        data[variable := pt.tensor(dtype=array.dtype.name, shape=array.shape)] = array
        variables[node] = variable.transpose(order.argsort().tolist()).T
    results = raised(outputs, variables)
    indices = [x for x in graph_ancestors(results) if isinstance(x, Constant) and np.size(x.data) >= _LARGE]
    stand_ins = {x: x.type() for x in indices if isinstance(x.data, np.ndarray)}
    data |= {stand_in: x.data for x, stand_in in stand_ins.items()}
    return [variables[node] for node in inputs], graph_replace(results, stand_ins) if stand_ins else results, data


def _on_jax(variables: list[Any], results: list[Any], data: dict[Any, Array], backend: Backend) -> Batched:
    import jax
    from pytensor.link.jax.dispatch import jax_funcify

    graph = FunctionGraph([*variables, *data], results, clone=True)
    get_mode(backend.compile_kwargs["mode"]).excluding("inplace").optimizer.rewrite(graph)
    function = jax.jit(jax.vmap(jax_funcify(graph), [0] * len(variables) + [None] * len(data)))
    stored = list(map(backend.on_device, data.values()))
    return lambda *arrays: jax.device_get(function(*arrays, *stored))
