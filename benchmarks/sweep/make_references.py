"""Add the missing NUTS references: python -m benchmarks.sweep.make_references [MODEL ...]."""

import argparse
import time

import arviz as az
import numpy as np
import nutpie
import xarray as xr
from nutpie.compile_pymc import CompiledPyMCModel

from benchmarks import promise
from benchmarks.sweep.case import label
from benchmarks.sweep.models import CASES
from benchmarks.sweep.references import Reference, load_references, store_reference
from benchmarks.sweep.selection import add_selection, selected

FIRST_DRAWS = 1_500  # in each of four chains
MOST_DRAWS = 15_000
WANTED_ESS = 2_000
MOST_CORRELATED_SCALARS = 30


def make_reference(name: str, scale: int, limit: float, cores: int) -> Reference:
    """Sample, and once more for longer if the ESS is low and the time limit allows it."""
    model = CASES[name].build(scale)
    names = list(CASES[name].judged or (variable.name for variable in model.free_RVs))
    compiled = nutpie.compile_pymc_model(model, var_names=names)
    start = time.perf_counter()
    reference = summarise_run(sample(compiled, FIRST_DRAWS, 0.9, limit, cores), names)
    affordable = 0.5 * limit / (time.perf_counter() - start)
    if (reference["ess"] >= WANTED_ESS and not reference["divergences"]) or affordable < 1.5:
        return reference
    draws = FIRST_DRAWS * np.clip(1.3 * WANTED_ESS / reference["ess"], 1, affordable)
    target_accept = 0.98 if reference["divergences"] else 0.9
    try:
        return summarise_run(sample(compiled, int(min(draws, MOST_DRAWS)), target_accept, limit, cores), names)
    except TimeoutError:
        return reference


def sample(compiled: CompiledPyMCModel, draws: int, target_accept: float, limit: float, cores: int) -> xr.DataTree:
    sampler = nutpie.sample(
        compiled,
        draws=draws,
        tune=500,
        chains=4,
        cores=cores,
        seed=2,
        target_accept=target_accept,
        save_warmup=False,
        progress_bar=False,
        blocking=False,
    )
    try:
        return sampler.wait(timeout=limit)
    except TimeoutError:
        sampler.cancel()
        raise


def summarise_run(trace: xr.DataTree, names: list[str]) -> Reference:
    posterior = trace["posterior"].to_dataset()[names]
    summaries = {name: promise.summarise(posterior[name]) for name in names}
    is_small = sum(summary["sd"].size for summary in summaries.values()) <= MOST_CORRELATED_SCALARS
    return Reference(
        variables={name: rounded(summary, summary["sd"].min()) for name, summary in summaries.items()},
        correlations=rounded(promise.summarise_correlations(posterior), 0.1) if is_small else None,
        draws=posterior.sizes["chain"] * posterior.sizes["draw"],
        ess=round(min(float(values.min()) for values in az.ess(posterior).values())),
        r_hat=round(max(float(values.max()) for values in az.rhat(posterior).values()), 4),
        divergences=int(trace["sample_stats"]["diverging"].sum()),
    )


def rounded(summary: promise.Summary, unit: float) -> dict[str, list | float]:
    """Keep the digits that matter: down to at most a five-hundredth of `unit`."""
    decimals = int(np.ceil(-np.log10(unit / 500)))
    return {statistic: np.round(values, decimals).tolist() for statistic, values in summary.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_selection(parser)
    parser.add_argument("--redo", action="store_true", help="replace existing references, as after editing a model")
    parser.add_argument("--limit", type=float, default=300, help="seconds for one run of the sampler")
    parser.add_argument("--cores", type=int, default=1)
    options = parser.parse_args()
    for name, scale in selected(options):
        if options.redo or label(name, scale) not in load_references():
            print(label(name, scale), add_reference(name, scale, options.limit, options.cores), flush=True)


def add_reference(name: str, scale: int, limit: float, cores: int) -> str:
    """Make and store one reference, and say how it went."""
    try:
        reference = make_reference(name, scale, limit, cores)
    except Exception as error:  # one model's failure must not stop the rest
        return f"failed: {error!r:.300}"
    store_reference(label(name, scale), reference)
    return "ESS {ess}, R-hat {r_hat}, {divergences} divergences in {draws} draws".format_map(reference)


if __name__ == "__main__":
    main()
