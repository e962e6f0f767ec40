"""Truth from a long run of nutpie."""

from functools import partial

import numpy as np
import pymc as pm
from arviz_stats.base import array_stats

from benchmarks.calibration.case import Problem
from benchmarks.calibration.truth import MIN_ESS, Truth, UnreliableTruthError

CHAINS = 4
FIRST_DRAWS = 3000
MAX_DRAWS = 60_000
TARGET_ACCEPTS = (0.85, 0.95, 0.99)
MAX_DIVERGENT_SHARE = 2e-4
MAX_RHAT = 1.01


def sampled(model: pm.Model) -> Problem:
    return Problem(model, partial(nuts_truth, model))


def nuts_truth(model: pm.Model) -> Truth:
    """Sample again, longer or with smaller steps, until the diagnostics hold."""
    import nutpie  # only regenerating needs it

    compiled, draws, caution = nutpie.compile_pymc_model(model), FIRST_DRAWS, 0
    while draws <= MAX_DRAWS and caution < len(TARGET_ACCEPTS):
        settings = {"draws": draws, "tune": 600, "target_accept": TARGET_ACCEPTS[caution]}
        trace = nutpie.sample(compiled, chains=CHAINS, cores=1, seed=1, progress_bar=False, **settings)
        posterior = {variable.name: trace.posterior[variable.name].values for variable in model.free_RVs}
        ess, divergent = _smallest_ess(posterior), float(trace.sample_stats["diverging"].mean())
        if divergent > MAX_DIVERGENT_SHARE:
            caution += 1
        elif ess >= MIN_ESS and _largest_rhat(posterior) <= MAX_RHAT:
            derived = {variable.name: trace.posterior[variable.name].values for variable in model.deterministics}
            return Truth.from_draws(posterior | derived)
        draws = int(draws * np.clip(1.4 * MIN_ESS / ess, 1.2, 8))
    raise UnreliableTruthError(f"NUTS ended with ESS {ess:.0f} and {divergent:.2%} divergent transitions")


def _smallest_ess(posterior: dict[str, np.ndarray]) -> float:
    return min(np.min(array_stats.ess(draws, 0, 1, method="mean")) for draws in posterior.values())


def _largest_rhat(posterior: dict[str, np.ndarray]) -> float:
    return max(np.max(array_stats.rhat(draws, 0, 1, method="split")) for draws in posterior.values())
