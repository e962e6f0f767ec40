"""The coefficients: what the rows read of the parameters.

Over many rows, a likelihood is close to a Gaussian in a group's effect, but not in the scale and the standard score
whose product that is. So such products are taken before the rows index them, and each is a coefficient of its own.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import Dot, Sum
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from pymc_laplace.tape import core_op


class Cut:
    """`terms` equal the given ones, and read the `values` only through `coefficients`."""

    def __init__(self, terms: Sequence[Any], values: Collection[Any], rows: Collection[Any]) -> None:
        self._values, self._rows = set(values), set(rows)
        self._leaves: dict[Any, frozenset[Any]] = {}
        rebuilt: dict[Any, Any] = {}
        for node in toposort(terms):
            inputs = [rebuilt.get(x, x) for x in node.inputs]
            fresh = node if inputs == node.inputs else node.clone_with_new_inputs(inputs)
            hoisted = self._hoisted(fresh)
            outputs = fresh.outputs if hoisted is None else [node.out.type.filter_variable(hoisted)]
            rebuilt.update(zip(node.outputs, outputs, strict=True))
        self.terms = [rebuilt.get(term, term) for term in terms]
        self.coefficients = self._coefficients()

    def _reads(self, variable: Any) -> frozenset[Any]:
        """The values and the rows behind it."""
        if variable not in self._leaves:
            self._leaves[variable] = frozenset(x for x in ancestors([variable]) if x in self._values or x in self._rows)
        return self._leaves[variable]

    def _is_parameter(self, variable: Any) -> bool:
        return bool(self._reads(variable)) and self._rows.isdisjoint(self._reads(variable))

    def _coefficients(self) -> list[Any]:
        found, seen, pending = [], set(), list(self.terms)
        while pending:
            if (variable := pending.pop()) not in seen and not self._values.isdisjoint(self._reads(variable)):
                seen.add(variable)
                if self._is_coefficient(variable):
                    found.append(variable)
                else:
                    pending += variable.owner.inputs
        return found

    def _is_coefficient(self, variable: Any) -> bool:
        """A value itself, or an array that combines several."""
        if not self._is_parameter(variable):
            return False
        if variable in self._values or any(hasattr(x.type, "dims") for x in variable.owner.inputs):
            return True
        is_array = getattr(variable, "dtype", "").startswith("float") and not all(variable.type.broadcastable)
        return is_array and len(self._reads(variable)) > 1 and not isinstance(variable.owner.op, DimShuffle)

    def _hoisted(self, node: Any) -> Any | None:
        if isinstance(core_op(node), Dot) and self._is_lookup(node.inputs[0]) and self._is_parameter(node.inputs[1]):
            table = node.inputs[0].owner.inputs[0]
            return _with(node.inputs[0], 0, node.op(table, node.inputs[1])) if node.out.ndim == table.ndim else None
        if not isinstance(getattr(node.op, "scalar_op", None), ps.Mul) or self._is_parameter(node.out):
            return None
        factors = list(self._factors(node.out))
        scales = [x for x in factors if self._is_parameter(x) and x.type.broadcastable[:1] == (True,)]
        others = [x for x in factors if x not in scales]
        for factor in others if scales else ():
            if (scaled := self._scaled(factor, pt.mul(*scales))) is not None:
                return pt.mul(scaled, *others[: others.index(factor)], *others[others.index(factor) + 1 :])
        return None

    def _factors(self, product: Any) -> Iterator[Any]:
        if _scalar_op(product) is ps.Mul and not self._is_parameter(product):
            for factor in product.owner.inputs:
                yield from self._factors(factor)
        else:
            yield product

    def _is_lookup(self, variable: Any) -> bool:
        """Whether each row picks one row of an array of parameters."""
        node = variable.owner
        if not (node and isinstance(node.op, AdvancedSubtensor) and self._is_parameter(node.inputs[0])):
            return False
        is_leading = list(node.op.idx_list) == [0]
        return is_leading and node.inputs[1].ndim == 1 and not self._is_parameter(variable)

    def _scaled(self, variable: Any, scale: Any) -> Any | None:
        """The product, with the scale moved onto parameters in which `variable` is linear, if it has any."""
        if not all(scale.type.broadcastable):
            return _with(variable, 0, variable.owner.inputs[0] * scale) if self._is_lookup(variable) else None
        if self._is_parameter(variable):
            return variable * scale.squeeze()
        node = variable.owner
        if not node or self._values.isdisjoint(self._reads(variable)):
            return None
        if _scalar_op(variable) in (ps.Add, ps.Sub):
            parts = [self._scaled(x, scale) for x in node.inputs]
            return None if any(part is None for part in parts) else node.op(*parts)
        is_product = _scalar_op(variable) is ps.Mul or isinstance(core_op(node), Dot)
        is_linear = isinstance(node.op, AdvancedSubtensor | Subtensor | DimShuffle | Sum)
        for slot, x in enumerate(node.inputs[: len(node.inputs) if is_product else int(is_linear)]):
            if (scaled := self._scaled(x, scale)) is not None:
                return _with(variable, slot, scaled)
        return None


def _scalar_op(variable: Any) -> type:
    return type(getattr(variable.owner and variable.owner.op, "scalar_op", None))


def _with(variable: Any, slot: int, replacement: Any) -> Any:
    """Its Op, with one input replaced."""
    inputs = variable.owner.inputs
    return variable.owner.op(*inputs[:slot], replacement, *inputs[slot + 1 :])
