"""The PyTensor graphs of a model. They are built once, and hold for any values of its `pm.Data`."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pymc.data import MinibatchOp
from pymc.distributions.custom import CustomDistRV
from pymc.distributions.distribution import PartialObservedRV
from pymc.distributions.truncated import TruncatedRV
from pymc.initial_point import make_initial_point_expression
from pymc.logprob.utils import CheckParameterValue, local_remove_check_parameter, replace_rvs_by_values
from pymc.variational.minibatch_rv import MinibatchRandomVariable
from pytensor.compile.rewriting import rewrite_inner_graph
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import clone_get_equiv
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.replace import graph_replace
from pytensor.graph.rewriting.basic import in2out
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors
from pytensor.scan.op import Scan

from pymc_laplace.errors import LaplaceError, quoted
from pymc_laplace.tape import core_op, is_generator, variables_of

_IMPROPER = (pm.Flat.rv_type, pm.HalfFlat.rv_type, pm.ICAR.rv_type)
_WITH_ATOMS = (pm.Censored.rv_type, pm.DiracDelta.rv_type)
"""A hurdle distribution has a point mass among its components."""
_SLOW_TO_DRAW = (pm.CAR.rv_type, CustomDistRV, Scan)


def _ops(variables: Sequence[Any], blockers: Collection[Any] = ()) -> list[Any]:
    """The Ops behind `variables`, inner graphs included."""
    return [core_op(x.owner) for x in variables_of(variables, blockers) if x.owner and x not in blockers]


def _is_discrete(rv: Any) -> bool:
    return not rv.dtype.startswith("float")


def _without_checks(graphs: Sequence[Any]) -> list[Any]:
    """As PyMC compiles the graphs of a model with `check_bounds=False`."""

    def remove(fgraph: FunctionGraph) -> None:
        in2out(local_remove_check_parameter).rewrite(fgraph)
        rewrite_inner_graph(fgraph, has_checks, lambda linker, op, node, inner, mode: remove(inner))

    def has_checks(op: Any) -> bool:
        return isinstance(op, HasInnerGraph) and any(isinstance(x, CheckParameterValue) for x in _ops(op.inner_outputs))

    fgraph = FunctionGraph(outputs=graphs, copy_inputs=False, copy_orphans=False)
    remove(fgraph)
    return fgraph.outputs


class ModelGraphs:
    def __init__(self, model: pm.Model) -> None:
        self.model, self._random = model, set(model.basic_RVs)
        self.missing = self._drawn_afterwards()
        """Discrete variables and missing truncated outcomes that no term needs, which are drawn after the fit."""
        self.free = [rv for rv in model.free_RVs if rv not in self.missing]
        self.discrete = [rv for rv in self.free if _is_discrete(rv)]
        self._refuse_unsupported()
        self.sealed: dict[Any, Any] = {}
        """The functions that PyTensor has built for these graphs."""
        self._outputs: dict[tuple[str, ...], list[Any]] = {}
        self._state = len(model.named_vars), model.check_bounds

    @cached_property
    def start(self) -> list[Any]:
        return self.initial_point({})

    @cached_property
    def terms(self) -> dict[Any, Any]:
        """Each factor's log density. Deriving them is most of the work, and a prediction needs none."""
        factors = self.free + self.model.observed_RVs + self.model.potentials
        return dict(zip(factors, self.without_dims(self._log_densities(factors)), strict=True))

    @cached_property
    def fixed_terms(self) -> dict[Any, Any]:
        """As `terms`, in shapes that cannot depend on the parameters: each Potential is summed."""
        return self.terms | {potential: self.terms[potential].sum() for potential in self.model.potentials}

    @cached_property
    def shared(self) -> list[Any]:
        """The data that the log density and the Deterministics read, and the model's other `pm.Data`."""
        leaves = [*ancestors([*self.terms.values(), *self.model.deterministics]), *self.model.data_vars]
        return [leaf for leaf in dict.fromkeys(leaves) if isinstance(leaf, SharedVariable) and not is_generator(leaf)]

    def is_current(self) -> bool:
        return (len(self.model.named_vars), self.model.check_bounds) == self._state

    def _drawn_afterwards(self) -> list[Any]:
        model = self.model
        spare = {rv for rv in model.free_RVs if self._can_be_drawn(rv)}
        if spare:
            spare -= set(ancestors(x for x in model.basic_RVs + model.potentials if x not in spare))
        return [rv for rv in model.free_RVs if rv in spare]

    def _can_be_drawn(self, rv: Any) -> bool:
        """PyMC gives the missing values of a truncated outcome no transform, so their density has walls."""
        observed = rv.name.removesuffix("unobserved") + "observed"
        if not rv.name.endswith("_unobserved") or observed not in self.model.named_vars:
            return _is_discrete(rv) and not self._uses(rv, (CustomDistRV,))
        is_joint = rv.owner is self.model[observed].owner and getattr(rv.owner.op, "ndim_supp", 1) > 0
        return not is_joint and (_is_discrete(rv) or self._uses(rv, (*_WITH_ATOMS, TruncatedRV)))

    def _refuse_unsupported(self) -> None:
        model = self.model
        batched = [rv.name for rv in model.observed_RVs + model.potentials if self._uses_minibatch(rv)]
        if batched:
            raise LaplaceError(
                f"{quoted(batched)}: a Minibatch or `total_size` makes the log density random or rescaled. "
                "Pass the whole data instead; the fit handles millions of rows."
            )
        if simulated := [rv.name for rv in model.observed_RVs if isinstance(rv.owner.op, pm.Simulator.rv_type)]:
            raise LaplaceError(f"{quoted(simulated)}: a Simulator has a random log density. Use `pm.sample_smc`.")
        if mixed := [rv.name for rv in self.free if rv not in self.discrete and self._uses(rv, _WITH_ATOMS)]:
            raise LaplaceError(
                f"{quoted(mixed)}: a parameter that is partly discrete, with a point mass among continuous values, "
                "has no density to fit. Build it from a continuous variable and a `pm.Bernoulli`, or by clipping."
            )
        bases = {rv.name: getattr(rv.owner.op, "base_rv_op", rv) for rv in self.free if rv not in self.discrete}
        if floating := [name for name, base in bases.items() if "int" in getattr(base, "dtype", "")]:
            raise LaplaceError(
                f"{quoted(floating)}: PyMC treats this truncated discrete distribution as a continuous one. "
                "Use a `pm.Categorical` over its values, or bound it with a `pm.Potential`."
            )
        if not model.free_RVs:
            raise LaplaceError("The model has no free variables. Give at least one parameter a prior.")

    def _uses_minibatch(self, rv: Any) -> bool:
        graphs = [rv, self.model.rvs_to_values.get(rv, rv)]
        return any(v.owner and isinstance(v.owner.op, MinibatchOp | MinibatchRandomVariable) for v in ancestors(graphs))

    def _log_densities(self, factors: list[Any]) -> list[Any]:
        try:
            terms = self.model.logp(factors, sum=False)
        except (NotImplementedError, RuntimeError, ValueError) as error:
            raise LaplaceError(f"PyMC cannot derive this model's log density: {error}") from error
        # Outcomes that PyMC cannot split still take the missing values as an input, which they mask.
        joined = [rv for rv in self.missing if isinstance(rv.owner.op, PartialObservedRV)]
        fillers = {self.model.rvs_to_values[rv]: pt.zeros([rv.owner.inputs[1].sum()], rv.dtype) for rv in joined}
        return graph_replace(terms, fillers, strict=False) if fillers else terms

    def without_dims(self, graphs: Sequence[Any]) -> list[Any]:
        """Graphs as PyMC compiles them: on plain tensors, and without the checks that the model turns off."""
        plain = self._lower_dims(graphs)
        return plain if self.model.check_bounds else _without_checks(plain)

    def _lower_dims(self, graphs: Sequence[Any]) -> list[Any]:
        if not any(hasattr(variable.type, "dims") for variable in ancestors(graphs)):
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

    def _own_ops(self, rv: Any) -> list[Any]:
        return _ops(rv.owner.inputs, self._random) + _ops([rv], rv.owner.inputs)

    def _uses(self, rv: Any, classes: tuple[type, ...]) -> bool:
        return any(isinstance(op, classes) for op in self._own_ops(rv))

    @cached_property
    def improper(self) -> list[Any]:
        """The free variables whose prior has no normaliser."""
        return [rv for rv in self.free if self._uses(rv, _IMPROPER)]

    @cached_property
    def prior_draw(self) -> list[Any]:
        """As `start`, but drawn from the prior wherever NumPy can do that for a whole batch."""
        return self.initial_point({rv: "prior" for rv in self.free if not self._uses(rv, _IMPROPER + _SLOW_TO_DRAW)})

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
