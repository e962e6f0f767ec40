"""The public call: its arguments, and ArviZ's result."""

import logging
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from pymc_laplace.adapters.host import Host
from pymc_laplace.adapters.recognition import host_of
from pymc_laplace.analysis.cross_validation.folds import Folds
from pymc_laplace.analysis.cross_validation.scoring import Scored, Scoring
from pymc_laplace.analysis.cross_validation.weighing import LIMIT, Draws
from pymc_laplace.analysis.fitted import Fitted, MissingDrawsError
from pymc_laplace.analysis.rows import Rows
from pymc_laplace.checks.psis import EVEN_WEIGHTS, smoothed
from pymc_laplace.density.bound import BoundModel
from pymc_laplace.errors import LaplaceWarning, quoted
from pymc_laplace.fit import fit_laplace
from pymc_laplace.options import Seed, generator, require_choice
from pymc_laplace.result.alignment import Axis, model_axes
from pymc_laplace.result.groups import dataset
from pymc_laplace.support import progress
from pymc_laplace.support.arrays import Array
from pymc_laplace.support.memory import explaining_memory_errors

if TYPE_CHECKING:
    from arviz_stats.utils import ELPDData

logger = logging.getLogger("pymc_laplace")
_FEWEST_DRAWS = 2_000
"""With fewer, one more fit costs less than the refits that their noise would cause."""
_GOOD_K = 0.7
"""ArviZ's result asks for this threshold, though no Pareto k is held to it."""


@explaining_memory_errors()
def cross_validate(
    idata: xr.DataTree,
    groups: Any = None,
    *,
    model: Any = None,
    var_name: str | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> ELPDData:
    """Score each observation, or each group of them, by its predictive density given all the others.

    Parameters
    ----------
    idata : xarray.DataTree
        A result of :func:`fit_laplace`.
    groups : array-like or str, optional
        A label for each row; or the name of such `pm.Data`, of a column of a Bambi model's data, or of one of the
        outcome's dims. By default, one observation is left out at a time.
    model : pymc.Model, bambi.Model or a pymc-marketing model, optional
        The model that was fitted. By default, the enclosing one.
    var_name : str, optional
        The observed variable, or the Potential, to score. It is needed if there are several.
    random_seed : int or numpy.random.Generator, optional
        The same seed gives the same scores.
    progressbar : bool
        Whether to show a progress bar once the work has taken two seconds.

    Returns
    -------
    arviz_stats.utils.ELPDData
        As from :func:`arviz.loo`, for :func:`arviz.compare`. ``elpd_i`` has each fold's score, with the coords
        ``method`` (``"weights"``, ``"integrated"`` or ``"refit"``) and ``mcse``, its Monte Carlo error.

    Warns
    -----
    LaplaceWarning
        If even a refit leaves a fold's score uncertain.

    References
    ----------
    Li, Qiu, Zhang and Feng (2016), Statistics and Computing 26, 881-897.
    """
    fitted, rng = Fitted(idata, host_of(model)), generator(random_seed)
    bound, host = fitted.bound, fitted.host
    factor = _scored_factor(host.model, var_name)
    numbers, axes = _divided(host, bound, factor, groups)
    with progress.reporting(bool(progressbar)), np.errstate(all="ignore"):
        fitted, draws = _sound_draws(fitted, rng)
        scored = Scoring(Folds.of(bound, factor, numbers), draws, rng).run(fitted, lambda fold: _label(axes, fold))
    found = _as_elpd(scored, factor.name, axes, len(draws.points))
    if factor.name in bound.observations:
        found.observed = xr.DataArray(np.array(bound.observations[factor.name]))
    return found


def _scored_factor(model: Any, var_name: str | None) -> Any:
    names = [factor.name for factor in model.observed_RVs or model.potentials]
    if var_name is not None:
        require_choice("var_name", var_name, [factor.name for factor in model.observed_RVs + model.potentials])
    elif len(names) != 1:
        several = f"The model has the outcomes {quoted(names)}. Choose the one to score with `var_name`."
        raise ValueError(several if names else "The model has no observed variable, so there is nothing to leave out.")
    return model[var_name or names[0]]


def _divided(host: Host, bound: BoundModel, factor: Any, groups: Any) -> tuple[Array, list[Axis]]:
    """The fold of each element of the factor's log density, and the axes that the folds lie along."""
    shape = bound.terms[factor].shape[::-1]
    if np.prod(shape) < 2:
        raise ValueError(
            f"`{factor.name}` has one joint log density for all its values, so no part of it can be left out. "
            "Write it with a latent variable, given which the rows are independent."
        )
    axes = model_axes(host.model, factor.name, shape)
    if groups is None:
        return np.arange(np.prod(shape)).reshape(shape), axes
    dims = [axis.dim for axis in axes]
    if isinstance(groups, str) and groups in dims and groups not in host.columns:
        return np.indices(shape)[dims.index(groups)], [axes[dims.index(groups)]]
    if factor.name.endswith("_observed") and not isinstance(groups, str) and np.size(groups) > shape[0]:
        raise ValueError(f"Some outcomes are missing. Give `groups` only for the {shape[0]:,} in `{factor.name}`.")
    index = axes[0].labels if axes[0].labels.dtype.kind not in "iu" else host.row_index
    numbers, labels = Rows(shape[0], host.columns, index).groups("groups", groups)
    if len(labels) < 2:
        raise ValueError("`groups` has a single label, so no data would be left to fit.")
    dim = labels.name if isinstance(labels.name, str) and labels.name not in ("method", "mcse") else "group"
    return np.broadcast_to(numbers, shape[::-1]).T, [Axis(dim, labels)]


def _label(axes: list[Axis], fold: int) -> str:
    position = np.unravel_index(fold, [len(axis.labels) for axis in axes])
    return ", ".join(f"{axis.dim} {axis.labels[place]}" for axis, place in zip(axes, position, strict=True))


def _sound_draws(fitted: Fitted, rng: np.random.Generator) -> tuple[Fitted, Draws]:
    """The model is fitted again if the result has too few of them, lacks a variable, or failed its check."""
    try:
        points = fitted.flat_draws("`cross_validate`")
        is_sound = fitted.idata["laplace"].attrs["passed"] and len(points) >= _FEWEST_DRAWS
    except MissingDrawsError:
        is_sound = False
    if not is_sound:
        logger.info("The model is fitted again, for enough accurate draws of all its variables.")
        names = list(fitted.bound.space.shapes)
        fitted = fitted.of_refit(fit_laplace(Host(fitted.model), var_names=names, random_seed=rng, progressbar=False))
        points = fitted.flat_draws("`cross_validate`")
    weights, is_finite = _weights(fitted.idata, fitted.bound, points), np.isfinite(points).all(axis=1)
    return fitted, Draws(points if is_finite.all() else points[is_finite], weights[is_finite])


def _weights(idata: xr.DataTree, bound: BoundModel, points: Array) -> Array:
    """Stored log densities remove the approximation's own error, if they are of these draws and nearly agree."""
    stats: Any = idata["sample_stats"] if "sample_stats" in idata.children else {}
    if "logq" in stats and stats["lp"].size == len(points):
        logp, logq = (stats[name].to_numpy().ravel() for name in ("lp", "logq"))
        weights, tried = smoothed(logp - logq), [0, 1, len(points) // 2, -1]
        is_even = weights.efficiency > EVEN_WEIGHTS and weights.is_reliable
        if is_even and np.allclose(bound.density.logp(points[tried]), logp[tried], rtol=1e-9, atol=1e-4):
            return weights.values * len(points)
    return np.ones(len(points))


def _as_elpd(scored: Scored, name: str, axes: list[Axis], draw_count: int) -> ELPDData:
    from arviz_stats.utils import ELPDDataLOO  # slow to import

    (values, errors), shape = scored.scores, [len(axis.labels) for axis in axes]
    arrays = {"elpd_i": values, "method": scored.methods, "mcse": errors}
    dims = dict.fromkeys(arrays, tuple(axis.dim for axis in axes))
    table = dataset({key: array.reshape(shape) for key, array in arrays.items()}, dims, dict(axes))
    if len(vague := np.flatnonzero(~(errors <= LIMIT))):
        labels = quoted([_label(axes, fold) for fold in vague.tolist()], most=4)
        warnings.warn(
            f"The scores of `{name}` are uncertain by more than {LIMIT} for {labels}. "
            "The coord `mcse` of `elpd_i` has their errors.",
            LaplaceWarning,
            stacklevel=4,
        )
    return ELPDDataLOO(
        elpd=float(values.sum()),
        se=float(np.sqrt(len(values) * values.var())),
        p=float((scored.in_sample - values).sum()),
        n_samples=draw_count,
        n_data_points=len(values),
        scale="log",
        warning=bool(len(vague)),
        good_k=_GOOD_K,
        elpd_i=table.set_coords(["method", "mcse"])["elpd_i"].rename(name),
    )
