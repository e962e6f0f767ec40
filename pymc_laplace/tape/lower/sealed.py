"""A graph sealed into one Op, which PyTensor evaluates and differentiates with the rewrites that `pm.sample` gets."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import pytensor
from pymc.pytensorf import rewrite_pregrad
from pytensor.compile.mode import Mode
from pytensor.gradient import pullback
from pytensor.graph.basic import Apply
from pytensor.graph.op import HasInnerGraph, Op
from pytensor.graph.replace import clone_replace
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.graph.traversal import ancestors
from pytensor.link.vm import VMLinker

_ONLY_FOR_SPEED = ("inplace", "fusion", "BlasOpt", "scan_pushout", "cxx_only")
MODE = Mode(
    VMLinker(use_cloop=False, c_thunks=False),
    RewriteDatabaseQuery(["fast_run", "py_only", "local_check_parameter_to_ninf_switch"], exclude=_ONLY_FOR_SPEED),
)


class Sealed(Op):
    def __init__(self, inputs: Sequence[Any], outputs: Sequence[Any], mode: Any = MODE) -> None:
        self.inputs, self.outputs, self._mode = list(inputs), list(outputs), mode

    @cached_property
    def function(self) -> Any:
        with pytensor.config.change_flags(cxx=""):  # inner graphs ignore the linker, and would start a compiler
            return pytensor.function(
                self.inputs, self.outputs, self._mode, on_unused_input="ignore", accept_inplace=True, trust_input=True
            )

    def __str__(self) -> str:
        return "that PyTensor was evaluating"

    def make_node(self, *inputs: Any) -> Apply:
        return Apply(self, list(inputs), [output.type() for output in self.outputs])

    def perform(self, node: Apply, inputs: list[Any], storage: list[list[Any]]) -> None:
        for cell, result in zip(storage, self.function(*inputs), strict=True):
            cell[0] = result

    def derivative(self, outputs: Sequence[int], slots: Sequence[int]) -> Sealed:
        """From the inputs, and then the cotangents of `outputs`, to the cotangents of the inputs in `slots`."""
        if any(getattr(variable.type, "dtype", "").startswith("complex") for variable in variables_of(self.outputs)):
            raise NotImplementedError("PyTensor's derivatives do not hold for complex numbers")
        stable = rewrite_pregrad(clone_replace([self.outputs[slot] for slot in outputs]))
        cotangents = [output.type() for output in stable]
        results = pullback(stable, [self.inputs[slot] for slot in slots], cotangents, disconnected_inputs="ignore")
        return Sealed([*self.inputs, *cotangents], results)


def core_op(apply: Apply) -> Any:
    return getattr(apply.op, "core_op", apply.op)


def variables_of(outputs: Sequence[Any], blockers: Any = ()) -> list[Any]:
    """The variables behind `outputs`, those of inner graphs included."""
    found = list(ancestors(outputs, blockers))
    for op in dict.fromkeys(core_op(x.owner) for x in found if x.owner and x not in blockers):
        if isinstance(op, HasInnerGraph):
            found += variables_of(op.inner_outputs)
    return found
