"""A program whose long arrays are in single precision, in which exponentials and products take a third of the time."""

from collections.abc import Sequence

import numpy as np

from pymc_laplace.support.arrays import Array
from pymc_laplace.tape import primitives as prim
from pymc_laplace.tape.kernels import Kernel, sparse_kernel
from pymc_laplace.tape.node import Node, compact
from pymc_laplace.tape.program import Program


class SingleProgram(Program):
    """Steps that touch at least `length` elements are single, except opaque ones. Its results are rough."""

    def __init__(self, inputs: Sequence[Node], outputs: Sequence[Node], length: int, is_absorbing: bool) -> None:
        super().__init__(inputs, outputs)
        if is_absorbing:
            self.absorb()
        single, stored = set[Node](), len(inputs)
        for index, (node, (kernel, slots, slot, dead)) in enumerate(zip(self._nodes, self._steps, strict=True)):
            is_long = max(x.size for x in (node, *node.args)) >= length and node.primitive not in _IN_DOUBLE
            dtype, slots, converted = np.float32 if is_long else np.float64, list(slots), []
            for place, arg in enumerate(node.args):
                if arg.dtype == float and arg.is_constant and is_long:
                    self._stored.append(_narrowed(arg.packed if node.primitive.is_elementwise else arg.data))
                    slots[place] = stored + len(self._stored) - 1
                elif arg.dtype == float and (arg in single) != is_long and node.primitive is not prim.ITEM:
                    converted.append(place)
            if is_long and node.primitive is prim.SPARSE:
                kernel = sparse_kernel(node.data.astype(dtype), node.shape)
            self._steps[index] = _converting(kernel, converted, dtype), slots, slot, dead
            single.update([node] * is_long)
        self.gains = bool(single)


_IN_DOUBLE = (prim.OPAQUE, prim.ITEM, prim.CAST)


def _narrowed(array: Array) -> Array:
    return np.broadcast_to(compact(array).astype(np.float32), array.shape)


def _converting(kernel: Kernel, places: list[int], dtype: type) -> Kernel:
    def converted(*arrays: Array) -> Array:
        return kernel(*[array.astype(dtype) if place in places else array for place, array in enumerate(arrays)])

    return converted if places else kernel
