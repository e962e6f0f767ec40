"""Ours and the Python peers, each as one call that returns 4,000 draws from a PyMC model."""

import sys
from argparse import ArgumentParser
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import pymc as pm
import xarray as xr

OURS, BRIEF = "ours", "brief"
ENGINES = {
    OURS: ("pymc_laplace", "fit_laplace", {"draws": 1_000, "chains": 4}),
    "gaussian": ("pymc_laplace", "fit_laplace", {"draws": 1_000, "chains": 4, "method": "gaussian"}),
    "with lp": ("pymc_laplace", "fit_laplace", {"store_lp": True}),
    **{f"{x}, with lp": ("pymc_laplace", "fit_laplace", {"store_lp": True, "backend": x}) for x in ("numba", "jax")},
    "pymc-extras": ("pymc_extras", "fit_laplace", {"draws": 4_000}),
    "nutpie": ("pymc", "sample", {"draws": 1_000, "chains": 4, "nuts_sampler": "nutpie"}),
    "marginalize": (__name__, "marginalized", {"draws": 1_000, "chains": 4, "nuts_sampler": "nutpie"}),
    "pm.sample": ("pymc", "sample", {"draws": 1_000, "chains": 4}),
}


def marginalized(model: pm.Model, **arguments: Any) -> xr.DataTree:
    """pymc-extras sums the discrete variables out, NUTS samples the rest, and the values are recovered."""
    from pymc_extras import marginalize
    from pymc_extras.model.marginal.conditional import recover

    summed = marginalize(model, [rv for rv in model.free_RVs if "int" in rv.dtype])
    return recover(pm.sample(model=summed, **arguments), model=summed, random_seed=1)


def load_engine(engine: str, is_brief: bool = False) -> Callable[..., xr.DataTree]:
    """Import an engine ahead of the timing. Call the result with `model=`. A brief sampler only compiles."""
    module, function, arguments = ENGINES[engine]
    if is_brief and engine in ("nutpie", "marginalize", "pm.sample"):
        arguments = arguments | {"draws": 5, "tune": 5}
    if engine == "marginalize":
        import_module("pymc_extras")
    if "nuts_sampler" in arguments:
        import_module(arguments["nuts_sampler"])
    return partial(getattr(import_module(module), function), random_seed=1, progressbar=False, **arguments)


def method_used(result: xr.DataTree) -> str | None:
    return result["laplace"].attrs["method"] if "laplace" in result.children else None


def add_peer_python(parser: ArgumentParser) -> None:
    parser.add_argument("--peer-python", default=sys.executable, help="a Python that has pymc-extras")


def python_for(engine: str, peer_python: str) -> str:
    """pymc-extras pins an older PyMC, so it may live in an environment of its own."""
    return peer_python if engine in ("pymc-extras", "marginalize") else sys.executable
