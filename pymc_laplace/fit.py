"""The public verbs that fit a model."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import cloudpickle
import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from pymc_laplace.adapters.host import Host
from pymc_laplace.adapters.recognition import host_of
from pymc_laplace.contracts.approximation import columns
from pymc_laplace.density.bound import BoundModel
from pymc_laplace.density.data import ModelData
from pymc_laplace.density.density import Density
from pymc_laplace.density.faithful import MOST_AUDITED, faithful_outputs, fit_faithfully
from pymc_laplace.density.graphs import ModelGraphs
from pymc_laplace.density.labels import parameter_labels
from pymc_laplace.errors import LaplaceError
from pymc_laplace.given_data import checked_data, fit_to_data
from pymc_laplace.habits import translated
from pymc_laplace.ladder.climb import climb_ladder
from pymc_laplace.ladder.discrete import DiscreteFit, Solved
from pymc_laplace.ladder.normaliser import log_prior_mass
from pymc_laplace.ladder.problem import Outcome, problem_for
from pymc_laplace.options import (
    Fallback,
    Method,
    Options,
    Seed,
    compile_options,
    generator,
    initial_values,
    names_among,
)
from pymc_laplace.result.report import headline
from pymc_laplace.result.tree import build_result
from pymc_laplace.support import progress
from pymc_laplace.support.arrays import Array
from pymc_laplace.support.memory import explaining_memory_errors, keep_freed_memory, require_memory
from pymc_laplace.tape import in_float64


def fit_laplace(
    model: Any = None,
    *,
    data: Mapping[str, Any] | None = None,
    draws: int = 1000,
    chains: int = 4,
    method: Method = "auto",
    fallback: Fallback = "nuts",
    nuts_kwargs: Mapping[str, Any] | None = None,
    latent: Sequence[Any] | None = None,
    initvals: Mapping[Any, Any] | xr.DataTree | None = None,
    var_names: Sequence[str] | None = None,
    store_lp: bool | None = None,
    log_likelihood: bool = False,
    random_seed: Seed = None,
    progressbar: bool = True,
    backend: str | None = None,
    compile_kwargs: Mapping[str, Any] | None = None,
    **sample_kwargs: Any,
) -> xr.DataTree:
    """Draw from a model's posterior by a checked Laplace approximation, and estimate its evidence.

    Parameters
    ----------
    model : pymc.Model, bambi.Model or a built pymc-marketing model, optional
        A model whose parameters are continuous, discrete or both. By default, the enclosing one.
    data : dict, optional
        Values for the model's ``pm.Data`` by name, for this fit alone. Dask arrays and DataFrame columns stay sharded.
    draws, chains : int
        The number of draws in each chain, and of chains.
    method : {"auto", "gaussian", "corrected", "nested", "refined", "nuts"}
        ``"auto"`` takes the first method that passes its own accuracy check. Any other is used as asked, with
        a warning if its check fails.
    fallback : {"nuts", "warn", "raise"}
        What to do when no Laplace method passes: sample, return the best one with a warning, or raise.
    nuts_kwargs : dict, optional
        Passed to :func:`pymc.sample` if NUTS runs: ``target_accept``, ``tune``, ``cores`` and so on.
    latent : list of str or of model variables, optional
        What ``"nested"`` integrates out. By default it is found from the model's graph.
    initvals : dict, optional
        Starting values by variable name. A result's ``laplace_mode`` group will do.
    var_names : list of str, optional
        The variables to store. By default, all free variables and Deterministics, or those that Bambi stores.
    store_lp : bool, optional
        Whether ``sample_stats`` holds ``lp`` and ``logq``. By default it does where they cost little.
    log_likelihood : bool
        Whether to add the ``log_likelihood`` group, as :func:`pymc.compute_log_likelihood` would.
    random_seed : int or numpy.random.Generator, optional
        The same seed gives the same draws.
    progressbar : bool
        Whether to print a line about the result, and to show a progress bar once the work has taken two seconds.
    backend : {"numba", "jax", "c"}, optional
        Compile the log density and its derivatives. By default they run on NumPy, with no wait for a compiler.
    compile_kwargs : dict, optional
        Passed to :func:`pytensor.function`, and then the density is compiled as for `backend`.
    **sample_kwargs
        ``target_accept``, ``tune``, ``cores`` and the like join `nuts_kwargs`, and
        ``idata_kwargs={"log_likelihood": True}`` sets `log_likelihood`.

    Returns
    -------
    xarray.DataTree
        The groups that :func:`pymc.sample` returns, plus ``laplace`` (the evidence, the Gaussian and the check's
        figures) and ``laplace_mode``.

    Raises
    ------
    LaplaceError
        If the posterior is improper or the model invalid. The message names the variables at fault.

    References
    ----------
    Bishop (2006), Pattern Recognition and Machine Learning, sections 4.4 and 4.5.
    """
    return _OneFit(model).fit(
        data=data,
        draws=draws,
        chains=chains,
        method=method,
        fallback=fallback,
        nuts_kwargs=nuts_kwargs,
        latent=latent,
        initvals=initvals,
        var_names=var_names,
        store_lp=store_lp,
        log_likelihood=log_likelihood,
        random_seed=random_seed,
        progressbar=progressbar,
        backend=backend,
        compile_kwargs=compile_kwargs,
        **sample_kwargs,
    )


class Laplace:
    """A model prepared once for many fits. It follows :func:`pymc.set_data`, and it pickles.

    Parameters
    ----------
    model : pymc.Model, bambi.Model or a built pymc-marketing model, optional
        By default, the enclosing model.
    """

    def __init__(self, model: Any = None) -> None:
        self._host = host_of(model)
        self.model = self._host.model
        self._last_mode: Array | None = None
        self._current: BoundModel | None = None
        self._checksums: tuple[list[int], list[int]] = [], []
        self._arrays: list[tuple[Any, Any]] = []
        """The data as they were lowered. Setting data replaces its array."""

    def __getstate__(self) -> bytes:
        return cloudpickle.dumps((self._host, self._last_mode))

    def __setstate__(self, state: bytes) -> None:
        host, last_mode = cloudpickle.loads(state)
        Laplace.__init__(self, host)
        self._last_mode = last_mode

    @property
    def _bound(self) -> BoundModel:
        """The model on its data as they are now. The checksums read all the data, so a call asks only once."""
        known = self._current
        if known is None or not known.graphs.is_current():
            known, self._data = None, ModelData(self.model)
        (old_constants, old_shared), self._checksums = self._checksums, self._data.checksums()
        if known is None or self._checksums[0] != old_constants:
            self._current = None
            self._current = BoundModel(ModelGraphs(self.model))
        elif self._checksums[1] != old_shared or any(data.get_value(borrow=True) is not x for data, x in self._arrays):
            self._current = None
            self._current = BoundModel(known.graphs)
        assert self._current is not None
        self._arrays = [(data, data.get_value(borrow=True)) for data in self._current.graphs.shared]
        return self._current

    @property
    def parameters(self) -> list[str]:
        """The names of the flat vector's elements: the unconstrained values, in the model's order."""
        return parameter_labels(self.model, self._bound.space)

    def logp(self, point: ArrayLike) -> float:
        """The log posterior density, with the Jacobian, at a flat vector."""
        density, flat = self._density_at(point)
        return float(density.logp(flat[None])[0])

    def grad(self, point: ArrayLike) -> Array:
        """The gradient of :meth:`logp`. It is zero for discrete values."""
        density, flat = self._density_at(point)
        return density.logp_grad(flat[None])[1][0]

    def hessian(self, point: ArrayLike) -> Array:
        """The matrix of second derivatives of :meth:`logp`, which is negative definite at a mode."""
        density, flat = self._density_at(point)
        what = f"The dense Hessian of {density.size:,} parameters"
        require_memory(3 * density.size**2, what, "A fit's result holds the sparse one.")
        return -density.precision(flat).dense()

    def _density_at(self, point: ArrayLike) -> tuple[Density, Array]:
        """A density that agrees with PyTensor at the point, and the point as an array."""
        bound, flat = self._bound, np.asarray(point, float)
        if flat.shape != (bound.space.size,):
            raise ValueError(
                f"`point` must have shape ({bound.space.size},), one value for each of `parameters`, not {flat.shape}."
            )
        bound.start_at(flat)
        return bound.corrected(flat[None]).density, flat

    def fit(
        self,
        *,
        data: Mapping[str, Any] | None = None,
        draws: int = 1000,
        chains: int = 4,
        method: Method = "auto",
        fallback: Fallback = "nuts",
        nuts_kwargs: Mapping[str, Any] | None = None,
        latent: Sequence[Any] | None = None,
        initvals: Mapping[Any, Any] | xr.DataTree | None = None,
        var_names: Sequence[str] | None = None,
        store_lp: bool | None = None,
        log_likelihood: bool = False,
        random_seed: Seed = None,
        progressbar: bool = True,
        backend: str | None = None,
        compile_kwargs: Mapping[str, Any] | None = None,
        **sample_kwargs: Any,
    ) -> xr.DataTree:
        """As :func:`fit_laplace`, on the model's current data, starting from the last fit's mode."""
        started, model, rng = time.perf_counter(), self.model, generator(random_seed)
        known = [variable.name for variable in model.free_RVs + model.deterministics]
        nuts_kwargs, log_likelihood = translated(
            sample_kwargs, nuts_kwargs, log_likelihood, fit_laplace.__kwdefaults__ or ()
        )
        options = Options(
            draws,
            chains,
            method,
            fallback,
            nuts_kwargs,
            None if latent is None else names_among("latent", latent, [rv.name for rv in model.free_RVs]),
            self._host.stored if var_names is None else names_among("var_names", var_names, known),
            store_lp,
            log_likelihood,
            bool(progressbar),
            compile_options(backend, compile_kwargs),
        )
        keep_freed_memory()
        with (
            explaining_memory_errors(),
            progress.reporting(options.progressbar),
            np.errstate(all="ignore"),
            in_float64(options.compile_kwargs),
        ):
            if data := checked_data(self._host, data):
                result = fit_to_data(model, data, options, var_names is None, partial(_fit_once, initvals, rng), rng)
            else:
                result = self._host.finished(self._fit(options, initvals, rng))
        result["posterior"].attrs["sampling_time"] = time.perf_counter() - started
        if options.progressbar:
            print(headline(result))
        return result

    def _fit(self, options: Options, initvals: Any, rng: np.random.Generator) -> xr.DataTree:
        bound, last = self._bound, self._last_mode
        if initvals is not None:
            return self._fit_from(bound, self._start(bound, initvals, rng), options, rng)
        if last is not None and len(last) == bound.space.size and options.method != "nuts":
            state = rng.bit_generator.state
            with suppress(LaplaceError):  # the last mode is only a short cut, so whatever fails from it is done afresh
                return self._fit_from(bound, last, replace(options, fallback="raise", is_refit=True), rng)
            rng.bit_generator.state = state
        return self._fit_from(bound, bound.start, options, rng)

    def _fit_from(self, bound: BoundModel, guess: Array, options: Options, rng: np.random.Generator) -> xr.DataTree:
        bound.start_at(guess)
        _require_room(bound, options)
        scored = bound.model.observed_RVs if options.log_likelihood else []
        needed = bound.behind(options.var_names, scored)
        stored = bound.space.coordinates(needed.variables)
        wanted = stored if bound.is_inside_the_core else np.arange(bound.space.size)
        run = self._run_discrete if bound.graphs.discrete or not bound.space.size else self._run
        bound, (solved, start) = fit_faithfully(bound, guess, partial(run, guess, options, wanted, rng))
        (fit, origin), fitted = solved
        progress.stage("Mapping the draws back")
        draws = columns(fit.draws, np.searchsorted(wanted, stored))
        corrected, values = faithful_outputs(bound, options.var_names, needed, draws, rng)
        is_good_start = fit.check.passed and origin.method != "nuts" and fitted is bound
        self._last_mode = origin.centre if is_good_start else None
        if options.store_lp is not None and not options.store_lp:
            fit = replace(fit, stats={name: array for name, array in fit.stats.items() if name not in ("lp", "logq")})
        posterior = dict(zip(options.var_names, values, strict=True))
        shown = corrected if fitted is bound else fitted
        terms = needed.evaluate([corrected.terms[rv] for rv in scored], draws, bound.noise, rng)
        drawn = {"posterior": posterior, "log_likelihood": {rv.name: x for rv, x in zip(scored, terms, strict=True)}}
        return build_result(shown, fit, origin, drawn, log_prior_mass(corrected, start), options.chains)

    def _run(
        self, guess: Array, options: Options, wanted: Array, rng: np.random.Generator, bound: BoundModel
    ) -> tuple[tuple[Solved, Array], Array]:
        """The outcome with a possible point, and draws at which to audit the tape."""
        problem = problem_for(bound, bound.density_on(options.compile_kwargs), guess, options, wanted, rng)
        outcome = climb_ladder(problem)
        return (Solved(outcome, bound), problem.start), _whole_draws(outcome, wanted, problem.start)

    def _run_discrete(
        self, guess: Array, options: Options, wanted: Array, rng: np.random.Generator, bound: BoundModel
    ) -> tuple[tuple[Solved, Array], Array]:
        """As `_run`. Summed values that are not wanted are drawn only for the audit."""
        (fit, origin), model = DiscreteFit(bound, options, rng).solve(guess)
        own = bound.space.coordinates(model.space.variables)
        progress.stage("Drawing the discrete values")
        if np.isin(wanted, own).all():
            draws, whole = fit.draws[:, np.searchsorted(own, wanted)], model.completed(fit.draws[:MOST_AUDITED], rng)
        else:
            draws = columns(whole := model.completed(fit.draws, rng), wanted)
        return (Solved(Outcome(replace(fit, draws=draws), origin), model), whole[0]), whole

    def _start(self, bound: BoundModel, initvals: Any, rng: np.random.Generator) -> Array:
        shapes = {variable.value.name: variable.shape for variable in bound.space.variables}
        shapes |= {variable.name: node.shape[::-1] for variable, node in bound.constrained.items()}
        values = initial_values(initvals, shapes, [rv.name for rv in bound.graphs.missing])
        raw = {v: values.pop(v.value.name) for v in bound.space.variables if v.transform and v.value.name in values}
        start = bound.start_from({self.model[name]: value for name, value in values.items()}, rng).copy()
        for variable, value in raw.items():
            start[bound.space.spans[variable]] = np.ravel(value)
        return start


class _OneFit(Laplace):
    """Nothing is kept for a later fit, so the data need no checksums."""

    @property
    def _bound(self) -> BoundModel:
        return BoundModel(ModelGraphs(self.model))


def _fit_once(initvals: Any, rng: np.random.Generator, model: Any, options: Options) -> xr.DataTree:
    return _OneFit(Host(model))._fit(options, initvals, rng)


def _require_room(bound: BoundModel, options: Options) -> None:
    outputs, count = bound.outputs(options.var_names), options.draws * options.chains
    sizes = {name: node.size for name, node in zip(options.var_names, outputs, strict=True)}
    remedy = f"Leave `{max(sizes, key=sizes.__getitem__, default='')}` out of `var_names`, or ask for fewer `draws`."
    require_memory(count * sum(sizes.values()), f"{count:,} draws", remedy)
    if options.log_likelihood:
        size = sum(sizes.values()) + sum(bound.terms[rv].size for rv in bound.model.observed_RVs)
        require_memory(count * size, f"{count:,} draws with their log likelihood", "`cross_validate` needs none.")


def _whole_draws(outcome: Outcome, wanted: Array, start: Array) -> Array:
    """Where only the `wanted` coordinates were drawn, a few draws with the others at their centre."""
    draws, centre = outcome.fit.draws, outcome.origin.centre
    if len(wanted) == len(start):
        return draws
    points = np.tile(start if centre is None else centre, (min(len(draws), MOST_AUDITED), 1))
    points[:, wanted] = draws[: len(points)]
    return points
