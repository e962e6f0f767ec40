"""The PyTensor graphs of a model. They are built once, and hold for any values of its `pm.Data`."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pymc.initial_point import make_initial_point_expression
from pymc.logprob.utils import replace_rvs_by_values
from pytensor.graph.basic import clone_get_equiv
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.replace import graph_replace
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors
from pytensor.tensor.sharedvar import TensorSharedVariable

from pymc_laplace.errors import LaplaceError, quoted

_IMPROPER = frozenset({"FlatRV", "HalfFlatRV", "ICARRV"})
_WITH_ATOMS = frozenset({"CensoredRV", "DiracDeltaRV", "_HurdleRV"})


def op_names(variables: Sequence[Any], blockers: Collection[Any] = ()) -> set[str]:
    """The class names of the Ops behind `variables`, inner graphs included."""
    names = set()
    for variable in ancestors(variables, blockers):
        if variable.owner and variable not in blockers:
            op = getattr(variable.owner.op, "core_op", variable.owner.op)
            names.add(type(op).__name__)
            if isinstance(op, HasInnerGraph):
                names |= op_names(op.inner_outputs)
    return names


def _is_easy_to_draw(ops: set[str]) -> bool:
    return not ops & _IMPROPER and not any(name.startswith(("CARRV", "CustomDist", "Scan")) for name in ops)


class ModelGraphs:
    def __init__(self, model: pm.Model) -> None:
        self.model, self._random = model, set(model.basic_RVs)
        self.missing = [rv for rv in model.free_RVs if self._is_unused_outcome(rv) and self._has_atoms(rv)]
        """Missing discrete outcomes, which are left out of the fit and drawn afterwards."""
        self.free = [rv for rv in model.free_RVs if rv not in self.missing]
        self._refuse_unsupported()
        factors = self.free + model.observed_RVs + model.potentials
        self.terms = dict(zip(factors, self.without_dims(self._log_densities(factors)), strict=True))
        self.start = self.initial_point({})
        self.shared = [
            leaf
            for leaf in ancestors([*self.terms.values(), *model.deterministics])
            if isinstance(leaf, TensorSharedVariable)
        ]
        self._outputs: dict[tuple[str, ...], list[Any]] = {}
        self._variable_count = len(model.named_vars)

    def is_current(self) -> bool:
        return len(self.model.named_vars) == self._variable_count

    def _is_unused_outcome(self, rv: Any) -> bool:
        model, observed = self.model, rv.name.removesuffix("unobserved") + "observed"
        if not rv.name.endswith("_unobserved") or observed not in model.named_vars:
            return False
        others = [other for other in model.basic_RVs + model.potentials if other is not rv]
        is_joint = rv.owner is model[observed].owner and rv.owner.op.ndim_supp > 0
        return not is_joint and rv not in set(ancestors(others))

    def _has_atoms(self, rv: Any) -> bool:
        """Whether single values have positive probability, as under a discrete, censored or hurdle distribution."""
        return not rv.dtype.startswith("float") or bool(self.own_ops(rv) & _WITH_ATOMS)

    def _refuse_unsupported(self) -> None:
        model = self.model
        batched = [rv.name for rv in model.observed_RVs + model.potentials if self._uses_minibatch(rv)]
        if batched:
            raise LaplaceError(
                f"{quoted(batched)}: a Minibatch or `total_size` makes the log density random or rescaled. "
                "Pass the whole data instead; the fit handles millions of rows."
            )
        if simulated := [rv.name for rv in model.observed_RVs if "Simulator" in type(rv.owner.op).__name__]:
            raise LaplaceError(f"{quoted(simulated)}: a Simulator has a random log density. Use `pm.sample_smc`.")
        if discrete := [rv.name for rv in self.free if self._has_atoms(rv)]:
            raise LaplaceError(
                f"{quoted(discrete)}: a parameter that is wholly or partly discrete has no Laplace "
                "approximation. Sum it out (`pm.Mixture`, or `marginalize` in pymc-extras), or use `pm.sample`."
            )
        if not self.free:
            raise LaplaceError("The model has no free variables. Give at least one continuous parameter a prior.")

    def _uses_minibatch(self, rv: Any) -> bool:
        graphs = [rv, self.model.rvs_to_values.get(rv, rv)]
        return any(v.owner and "Minibatch" in type(v.owner.op).__name__ for v in ancestors(graphs))

    def _log_densities(self, factors: list[Any]) -> list[Any]:
        try:
            terms = self.model.logp(factors, sum=False)
        except (NotImplementedError, RuntimeError, ValueError) as error:
            raise LaplaceError(f"PyMC cannot derive this model's log density: {error}") from error
        # Outcomes that PyMC cannot split still take the missing values as an input, which they mask.
        joined = [rv for rv in self.missing if type(rv.owner.op).__name__ == "PartialObservedRV"]
        fillers = {self.model.rvs_to_values[rv]: pt.zeros([rv.owner.inputs[1].sum()], rv.dtype) for rv in joined}
        return graph_replace(terms, fillers, strict=False) if fillers else terms

    def without_dims(self, graphs: Sequence[Any]) -> list[Any]:
        """`pymc.dims` graphs as plain tensor graphs."""
        if not any(type(variable.type).__name__ == "XTensorType" for variable in ancestors(graphs)):
            return list(graphs)
        tensors = [graph.values if hasattr(graph.type, "dims") else graph for graph in graphs]
        leaves = [leaf for leaf in ancestors(tensors) if leaf.owner is None]
        copies = clone_get_equiv(leaves, tensors, copy_inputs=False, copy_orphans=False)
        return list(rewrite_graph([copies[tensor] for tensor in tensors], include=("lower_xtensor",)))

    def initial_point(self, strategies: Mapping[Any, Any]) -> list[Any]:
        """The free variables' starting values on the unconstrained scale."""
        values = make_initial_point_expression(
            free_rvs=self.free,
            rvs_to_transforms=self.model.rvs_to_transforms,
            initval_strategies={**self.model.rvs_to_initial_values, **strategies},
            return_transformed=True,
        )
        return self.without_dims(values)

    def own_ops(self, rv: Any) -> set[str]:
        return op_names(rv.owner.inputs, self._random) | op_names([rv], rv.owner.inputs)

    @cached_property
    def improper(self) -> list[Any]:
        """The free variables whose prior has no normaliser."""
        return [rv for rv in self.free if self.own_ops(rv) & _IMPROPER]

    @cached_property
    def prior_draw(self) -> list[Any]:
        """As `start`, but drawn from the prior wherever NumPy can do that for a whole batch."""
        return self.initial_point({rv: "prior" for rv in self.free if _is_easy_to_draw(self.own_ops(rv))})

    def in_values(self, graphs: Sequence[Any]) -> list[Any]:
        """Graphs of the model's variables, as functions of the unconstrained values."""
        values = {rv: value for rv, value in self.model.rvs_to_values.items() if rv not in self.missing}
        return self.without_dims(
            replace_rvs_by_values(graphs, rvs_to_values=values, rvs_to_transforms=self.model.rvs_to_transforms)
        )

    def outputs(self, names: Sequence[str]) -> list[Any]:
        key = tuple(names)
        if key not in self._outputs:
            self._outputs[key] = self.in_values([self.model[name] for name in names])
        return self._outputs[key]
