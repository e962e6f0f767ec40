"""A logistic regression from Zarr on a local cluster, beside dask-glm: python -m benchmarks.sharded FOLDER."""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import dask.array as da
import numpy as np
import pymc as pm
from distributed import Client, LocalCluster
from scipy.optimize import fmin_l_bfgs_b
from scipy.special import expit

from benchmarks import markdown
from benchmarks.stopwatch import peak_megabytes
from benchmarks.workloads import LOGISTIC_PRIOR_SD
from pymc_laplace import fit_laplace

COLUMNS, BLOCK_ROWS = 20, 250_000
PEERS = ("lbfgs", "newton")


def write_data(folder: Path, rows: int) -> None:
    rng = da.random.default_rng(1)
    rng.standard_normal((rows, COLUMNS), chunks=(BLOCK_ROWS, -1)).to_zarr(folder / "x", compressors=None)
    signal = da.from_zarr(folder / "x") @ np.linspace(-0.4, 0.4, COLUMNS) - 0.5
    (rng.random(rows, chunks=BLOCK_ROWS) < signal.map_blocks(expit)).astype(np.int8).to_zarr(folder / "y")


def ours(x: da.Array, y: da.Array) -> np.ndarray:
    with pm.Model() as model:
        beta = pm.Normal("beta", 0, LOGISTIC_PRIOR_SD, shape=COLUMNS)
        logit = pm.Normal("intercept", 0, LOGISTIC_PRIOR_SD) + pm.Data("x", np.zeros((2, COLUMNS))) @ beta
        pm.Bernoulli("y", logit_p=logit, observed=pm.Data("seen", np.zeros(2, int)))
    result = fit_laplace(model, data={"x": x, "seen": y}, random_seed=1, progressbar=False)
    return result["posterior"]["beta"].mean(("chain", "draw")).to_numpy()


def peer(solver: str) -> Callable[[da.Array, da.Array], np.ndarray]:
    from dask_glm import algorithms
    from dask_glm.estimators import LogisticRegression

    algorithms.fmin_l_bfgs_b = lambda *args, iprint, **options: fmin_l_bfgs_b(*args, **options)  # SciPy dropped that
    return lambda x, y: LogisticRegression(solver=solver, lamduh=LOGISTIC_PRIOR_SD**-2).fit(x, y).coef_


def counted(block: np.ndarray, log: Path) -> np.ndarray:
    with log.open("ab") as file:
        file.write(b".")
    return block


def measure(name: str, fit: Callable[[da.Array, da.Array], np.ndarray], folder: Path, memory: str) -> np.ndarray:
    """On a new cluster. Passes are the blocks of predictors that were read, over those that there are."""
    log = folder / "reads"
    log.write_bytes(b"")
    x = da.from_zarr(folder / "x")
    x, y = x.map_blocks(counted, log, meta=x._meta), da.from_zarr(folder / "y")
    cluster = LocalCluster(2, 1, host="127.0.0.1", dashboard_address=None, memory_limit=memory)
    with cluster, Client(cluster) as client:
        started = time.perf_counter()
        slopes = fit(x, y)
        seconds, peak = time.perf_counter() - started, max(client.run(peak_megabytes).values())
    cells = [seconds, log.stat().st_size / x.npartitions, peak]
    print(markdown.row([name, *map(markdown.number, cells)]), flush=True)
    return slopes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the data are, or will be written")
    parser.add_argument("--rows", type=int, default=50_000_000)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--peer-memory", default="10GB", help="for each worker, since dask-glm holds all rows")
    options = parser.parse_args()
    if not (options.folder / "y").exists():
        write_data(options.folder, options.rows)
    print(markdown.header(["Fit", "Seconds", "Passes", "MB of a worker"]))
    slopes = measure("ours", ours, options.folder, "1.5GB")
    for solver in options.peers:
        theirs = measure(f"dask-glm, {solver}", peer(solver), options.folder, options.peer_memory)
        print(f"Its slopes differ from ours by at most {np.abs(theirs - slopes).max():.1e}.")


if __name__ == "__main__":
    main()
