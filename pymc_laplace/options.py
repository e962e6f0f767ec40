"""The arguments of a fit, validated against the model."""

import difflib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Literal, get_args

import numpy as np
import xarray as xr
from pymc.pytensorf import resolve_backend_compile_kwargs

from pymc_laplace.errors import LaplaceError, quoted
from pymc_laplace.support.arrays import SAMPLE_DIMS

Method = Literal["auto", "gaussian", "corrected", "nested", "refined", "nuts"]
Fallback = Literal["nuts", "warn", "raise"]
type Seed = int | Iterable[int] | np.random.Generator | np.random.RandomState | None

_OWN_SAMPLER_ARGUMENTS = ("model", "draws", "chains", "initvals", "var_names", "random_seed", "return_inferencedata")


@dataclass(frozen=True)
class Options:
    draws: int
    chains: int
    method: Method
    fallback: Fallback
    nuts_kwargs: Mapping[str, Any]
    latent: list[str] | None
    var_names: list[str]
    store_lp: bool | None
    log_likelihood: bool
    progressbar: bool
    compile_kwargs: Mapping[str, Any]
    is_refit: bool = False
    """Whether the model's graphs are built, and its last mode is known."""

    def __post_init__(self) -> None:
        for argument in ("draws", "chains"):
            value = getattr(self, argument)
            if isinstance(value, bool) or not isinstance(value, Integral) or value < 1:
                raise ValueError(f"`{argument}` must be a positive integer, not {value!r}.")
        require_choice("method", self.method, get_args(Method))
        require_choice("fallback", self.fallback, get_args(Fallback))
        if not isinstance(self.store_lp, bool | np.bool_ | None):
            raise TypeError(f"`store_lp` must be True, False or None, not {self.store_lp!r}.")
        if not isinstance(self.log_likelihood, bool | np.bool_):
            raise TypeError(f"`log_likelihood` must be True or False, not {self.log_likelihood!r}.")
        check_nuts_kwargs(self.nuts_kwargs, _OWN_SAMPLER_ARGUMENTS)
        if self.latent is not None and (self.method not in ("auto", "nested") or not self.latent):
            raise ValueError('`latent` must name at least one variable, and needs `method="nested"` or "auto".')
        if clashing := [name for name in self.var_names if name in SAMPLE_DIMS]:
            raise LaplaceError(
                f"{quoted(clashing)}: a variable cannot share its name with a dimension of the posterior. "
                "Rename it, or leave it out of `var_names`."
            )

    @property
    def may_sample(self) -> bool:
        """Whether `pm.sample` is the last resort."""
        return self.method == "nuts" or (self.method == "auto" and self.fallback == "nuts")

    def sampler_arguments(self, rng: np.random.Generator) -> dict[str, Any]:
        """For `pm.sample`."""
        own = {"draws": self.draws, "chains": self.chains, "random_seed": int(rng.integers(2**31))}
        display = {"progressbar": self.progressbar, "quiet": not self.progressbar}
        return {**own, **display, "compile_kwargs": dict(self.compile_kwargs) or None, **self.nuts_kwargs}


def compile_options(backend: str | None, compile_kwargs: Mapping[str, Any] | None) -> dict[str, Any]:
    if not isinstance(compile_kwargs, Mapping | None):
        raise TypeError(f"`compile_kwargs` must be a dict, not {compile_kwargs!r}.")
    try:
        return resolve_backend_compile_kwargs(backend, dict(compile_kwargs or {}))
    except ValueError as error:
        raise ValueError(f'`backend` got {backend!r}; try "numba", "jax" or None. {error}') from None


def check_nuts_kwargs(nuts_kwargs: Any, reserved: Collection[str]) -> None:
    if not isinstance(nuts_kwargs, Mapping):
        raise TypeError(f"`nuts_kwargs` must be a dict of arguments for `pm.sample`, not {nuts_kwargs!r}.")
    if taken := [key for key in nuts_kwargs if key in reserved]:
        raise ValueError(f"`nuts_kwargs` may not hold {quoted(taken)}, which the call's own arguments decide.")


def require_choice(argument: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        close = difflib.get_close_matches(str(value), list(choices), n=1)
        hint = f" Did you mean {close[0]!r}?" if close else ""
        raise ValueError(f"`{argument}` got {value!r}, which is not one of {quoted(list(choices))}.{hint}")


def names_among(argument: str, given: Any, known: Collection[str]) -> list[str]:
    """Names, from one or several names or model variables."""
    items = [given] if isinstance(given, str) or hasattr(given, "owner") else given
    if not isinstance(items, Iterable):
        raise TypeError(f"`{argument}` must be a list of variable names, not {given!r}.")
    names = list(dict.fromkeys(_name_of(item) for item in items))
    for name in names:
        require_choice(argument, name, known)
    return names


def _name_of(variable: Any) -> str:
    return getattr(variable, "name", variable)


def generator(seed: Seed) -> np.random.Generator:
    """A stream of its own. Data that were simulated with the same seed would otherwise recur as the draws' noise."""
    try:
        given = np.random.default_rng(seed.randint(2**31) if isinstance(seed, np.random.RandomState) else seed)  # type: ignore[arg-type]
        return np.random.default_rng(given.integers(2**63))
    except (TypeError, ValueError) as error:
        raise type(error)(f"`random_seed` must be a non-negative integer or a NumPy Generator, not {seed!r}.") from None


def initial_values(initvals: Any, shapes: Mapping[str, tuple[int, ...]], ignored: Collection[str]) -> dict[str, Any]:
    """Arrays of the right shapes, or PyMC's strategies, by the name of a free or value variable."""
    if isinstance(initvals, xr.DataTree):
        initvals = initvals.to_dataset()
    if not isinstance(initvals, Mapping):
        raise TypeError(f"`initvals` must be a dict from variable names to values, not {type(initvals).__name__}.")
    values = {}
    for key, value in initvals.items():
        if (name := _name_of(key)) not in ignored:
            require_choice("initvals", name, shapes)
            values[name] = (
                value
                if isinstance(value, str) and value in ("prior", "support_point")
                else _array(name, value, shapes[name])
            )
    return values


def _array(name: str, value: Any, shape: tuple[int, ...]) -> Any:
    try:
        return np.array(np.broadcast_to(np.asarray(value, float), shape))
    except TypeError, ValueError:
        got = repr(value) if isinstance(value, str) else f"shape {np.shape(value)}"
        raise ValueError(f"`initvals` for `{name}` must be numbers of shape {shape}, not {got}.") from None
