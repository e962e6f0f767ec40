"""A fold's score from a fit without it."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.graph.replace import graph_replace

from pymc_laplace.adapters.host import Host
from pymc_laplace.analysis.cross_validation.folds import Folds
from pymc_laplace.analysis.fitted import Fitted
from pymc_laplace.contracts.fit import Estimate
from pymc_laplace.density.copying import private_copy
from pymc_laplace.density.density import impossible_if_nan
from pymc_laplace.fit import Laplace
from pymc_laplace.methods.refined.bridge import bridge
from pymc_laplace.support.arrays import Array

_OF_A_FORMULA = 0.02
"""The error of an evidence that has no standard error, and of a score from approximate draws."""


class Refits:
    """One copy of the model serves all folds, so each fit starts from the last one's mode."""

    def __init__(self, folds: Folds, fitted: Fitted, points: Array, rng: np.random.Generator) -> None:
        self._folds, self._fitted, self._points, self._rng = folds, fitted, points, rng
        self._is_kept = pytensor.shared(np.ones(folds.term.shape[::-1], bool))
        self._fitter = Laplace(Host(_masked(folds.bound.model, folds.factor.name, self._is_kept)))

    def score(self, fold: int) -> Estimate:
        """The ratio of the two evidences: from their own estimates, or by a bridge between the draws."""
        folds, names = self._folds, list(self._folds.bound.space.shapes)
        self._is_kept.set_value((folds.numbers != fold).reshape(folds.term.shape).T)
        without = self._fitter.fit(var_names=names, store_lp=False, random_seed=self._rng, progressbar=False)
        runs = self._fitted.idata["laplace"], without["laplace"]
        likelihood = folds.function([folds.totals(np.array([fold]))])
        both = self._points, self._fitted.of_refit(without).flat_draws("A refit")
        full, rest = (impossible_if_nan(likelihood.flat(points)[:, 0]) for points in both)
        bridged = bridge(full, rest, float(runs[0]["ess"]))
        errors = np.nan_to_num([float(run["log_evidence_se"]) for run in runs], nan=_OF_A_FORMULA)
        ratio = Estimate(float(runs[0]["log_normalizer"] - runs[1]["log_normalizer"]), float(np.linalg.norm(errors)))
        is_bridged = np.isnan(ratio.value) or np.hypot(bridged.se, _OF_A_FORMULA / 2) < ratio.se
        best = bridged if is_bridged else ratio
        return best if runs[1].attrs["passed"] else best._replace(se=np.inf)


def _masked(model: pm.Model, name: str, is_kept: Any) -> pm.Model:
    """The factor becomes a Potential. What reads an observed variable still finds its values."""
    model = private_copy(model)
    factor = model[name]
    [term] = model.logp([factor], sum=False)
    (model.potentials if factor in model.potentials else model.observed_RVs).remove(factor)
    # A discrete variable that no graph of the model leads to would be taken for unused.
    plain = {model.rvs_to_values[rv]: rv for rv in model.free_RVs if model.rvs_to_transforms[rv] is None}
    term = graph_replace(term, plain, strict=False)
    term = term.values if hasattr(term.type, "dims") else term
    pm.Potential(f"{name} without a fold", pt.switch(is_kept, term, 0), model)
    return model
