"""Time every public call at two sizes, on models that no other benchmark has: python -m benchmarks.calls.

Each time is of one call, after the same call on a tiny model has loaded what it needs.
"""

import contextlib
import io
import logging
import time
import warnings
from collections.abc import Callable

import dask.array as da
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm

import pymc_laplace as pl
from benchmarks.workloads import simulate_predictors

QUIET = {"progressbar": False, "random_seed": 1}
COLUMNS = 7
SIZES = {"regression": [(700, 0), (130_000, 0)], "multilevel": [(700, 13), (60_000, 450)]}
"""Rows and groups."""


def waiting_times(rows: int, groups: int) -> tuple[pm.Model, dict[str, np.ndarray]]:
    """A Gamma regression, with an intercept for each group if there are any."""
    rng, design, signal = simulate_predictors(rows, COLUMNS)
    data = {"x": design} | ({"group": rng.integers(groups, size=rows)} if groups else {})
    signal = signal + (rng.normal(0, 0.4, groups)[data["group"]] if groups else 0)
    data["wait"] = rng.gamma(3, np.exp(signal) / 3)
    with pm.Model() as model:
        given = {name: pm.Data(name, values) for name, values in data.items()}
        log_mean = pm.Normal("intercept") + given["x"] @ pm.Normal("slope", shape=COLUMNS)
        if groups:
            log_mean += (pm.HalfNormal("sd") * pm.Normal("z", shape=groups))[given["group"]]
        shape = pm.LogNormal("shape", 1, 1)
        pm.Gamma("y", shape, shape * pm.math.exp(-log_mean), observed=given["wait"], shape=log_mean.shape)
    return model, data


def calls(rows: int, groups: int) -> dict[str, Callable[[], object]]:
    model, data = waiting_times(rows, groups)
    prepared, new = pl.Laplace(model), {name: values for name, values in data.items() if name != "wait"}
    idata, other = prepared.fit(**QUIET), pl.fit_laplace(model, **QUIET | {"random_seed": 2})
    sharded = {name: da.from_array(x, chunks=(20_000, *x.shape[1:])) for name, x in data.items()}
    results, point = {"one": idata, "other": other}, np.zeros(len(prepared.parameters))
    table = pl.compare(results)
    return {
        "`fit_laplace`": lambda: pl.fit_laplace(model, **QUIET),
        "with `data`": lambda: pl.fit_laplace(model, data=data, **QUIET),
        "with sharded `data`": lambda: pl.fit_laplace(model, data=sharded, **QUIET),
        "with `log_likelihood`, 400 draws": lambda: pl.fit_laplace(model, draws=100, log_likelihood=True, **QUIET),
        "`Laplace.fit`": lambda: prepared.fit(**QUIET),
        "`Laplace.logp`, `grad` and `hessian`": lambda: [
            f(point) for f in (prepared.logp, prepared.grad, prepared.hessian)
        ],
        "`predict`, all rows": lambda: pl.predict(idata, "y", new, model=model),
        "`cross_validate`": lambda: pl.cross_validate(idata, model=model, **QUIET),
        "`cross_validate`, by group": lambda: pl.cross_validate(
            idata, data.get("group", np.arange(rows) % 50), model=model, **QUIET
        ),
        "`compare`": lambda: pl.compare(results),
        "`report`": lambda: pl.report(idata),
        "`validate`, given a run": lambda: pl.validate(idata, other, model=model),
        "`plot_marginals`": lambda: plt.close(pl.plot_marginals(idata)),
        "`plot_slices`": lambda: plt.close(pl.plot_slices(idata, model=model)),
        "`plot_compare`": lambda: plt.close(pl.plot_compare(table)),
    }


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        call()
    return time.perf_counter() - start


def main() -> None:
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    for call in calls(100, 0).values():
        seconds(call)
    sizes = {f"{kind}, {size[0]:,} rows": size for kind, own in SIZES.items() for size in own}
    columns = [{name: seconds(call) for name, call in calls(*size).items()} for size in sizes.values()]
    print("| Call |", " | ".join(sizes), "|\n" + "| --- " * (1 + len(sizes)) + "|")
    for name in columns[0]:
        print(f"| {name} |", " | ".join(f"{column[name]:.2g}" for column in columns), "|")


if __name__ == "__main__":
    main()
