"""Pictures of a fit's accuracy and of a comparison. They need Matplotlib, the `plot` extra."""

import math
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_laplace.adapters.recognition import host_of
from pymc_laplace.analysis.fitted import Fitted
from pymc_laplace.analysis.hyper_marginals import HyperMarginal, hyper_marginals, split_for
from pymc_laplace.analysis.pairing import paired_draws
from pymc_laplace.analysis.slices import STEPS, continuous_part, worst_slices
from pymc_laplace.analysis.validation import error_table, in_limits
from pymc_laplace.result.fingerprint import laplace_group
from pymc_laplace.support.arrays import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_FIT, _TRUTH, _OCCAM = "tab:blue", "0.25", "tab:orange"
_MOST_COLUMNS, _LINE_LENGTH, _MOST_LINES = 3, 32, 3
_BAR, _MOST_BARS = 0.34, 60


def plot_marginals(
    idata: xr.DataTree,
    reference: xr.DataTree | None = None,
    *,
    var_names: Sequence[str] | None = None,
    max_panels: int = 12,
) -> Figure:
    """Draw a fit's marginal densities, by themselves or over those of a NUTS run.

    Parameters
    ----------
    idata : xarray.DataTree
        A result of :func:`fit_laplace`.
    reference : xarray.DataTree, optional
        A result of :func:`pymc.sample` for the same model.
    var_names : list of str, optional
        The variables to draw, Deterministics included. By default, the free variables.
    max_panels : int
        If there are more scalars, those with the largest errors in :func:`validate` are drawn, worst first. Without
        a reference, the variables take turns.

    Returns
    -------
    matplotlib.figure.Figure
    """
    _require_count(max_panels)
    laplace, pairs = laplace_group(idata), paired_draws(idata, idata if reference is None else reference, var_names)
    shown, title = np.arange(len(pairs.labels)), "Marginal posteriors"
    if len(shown) > max_panels and reference is None:
        turns = pd.Series(shown).groupby(pairs.owners).cumcount()
        shown, title = (
            np.sort(np.argsort(turns, kind="stable")[:max_panels]),
            f"{title}: {max_panels} of {len(shown):,}",
        )
    elif len(shown) > max_panels:
        errors = in_limits(error_table(pairs, float(laplace["ess"])), "error").max(axis=1)
        shown, title = np.argsort(-errors)[:max_panels], f"{title}: the worst {max_panels} of {len(shown):,}"
    figure, panels = _grid([pairs.labels[index] for index in shown], title)
    for index, axes in zip(shown, panels, strict=True):
        fit, truth = pairs.fit[..., index].ravel(), pairs.reference[..., index].ravel()
        shape = _density if (fit % 1).any() or (truth % 1).any() else _shares
        if reference is not None:
            axes.fill_between(*shape(truth), color=_TRUTH, alpha=0.3, linewidth=0, label="NUTS")
        axes.plot(*shape(fit), color=_FIT, label=f"Laplace fit ({laplace.attrs['method']})")
        axes.set(yticks=[], ylim=(0, None))
        axes.locator_params(axis="x", nbins=4)
    _legend(figure, panels[0])
    return figure


def plot_slices(idata: xr.DataTree, *, model: Any = None, max_panels: int = 6) -> Figure:
    """Draw the true log density against its Gaussian, along the directions where they differ most.

    Each direction moves one unconstrained parameter, and the others follow as the Gaussian expects them to. That
    Gaussian is the uncorrected one at the mode or, if the result has no joint mode, has the moments of the draws.
    At most 200 directions are searched.

    A multilevel model's joint density is a funnel, which no sound fit follows. For such a fit, the panels show each
    hyperparameter's marginal, with the latent block integrated out, against the draws.

    Parameters
    ----------
    idata : xarray.DataTree
        A result of :func:`fit_laplace`.
    model : pymc.Model, bambi.Model or a pymc-marketing model, optional
        The model that was fitted. By default, the enclosing one.
    max_panels : int
        The number of directions to draw, worst first.

    Returns
    -------
    matplotlib.figure.Figure
    """
    _require_count(max_panels)
    fitted = Fitted(idata, host_of(model))
    bound = continuous_part(fitted.bound)
    with np.errstate(all="ignore"):
        if split := split_for(idata, bound):
            return _plot_hyperparameters(hyper_marginals(fitted, bound, split, max_panels))
    found = worst_slices(fitted, bound, max_panels)
    choice = f": the worst {max_panels} of {found.candidates}" * (found.candidates > max_panels)
    figure, panels = _grid(found.labels, f"Slices of the log density{choice}")
    for heights, axes in zip(found.heights, panels, strict=True):
        axes.plot(STEPS, heights, color=_TRUTH, label="True")
        axes.plot(STEPS, -(STEPS**2) / 2, color=_FIT, linestyle="--", label="Gaussian")
        axes.set(xlabel=f"sds from the {found.centre_name}", ylim=(-8, 0.5 + heights[heights < np.inf].max()))
    _legend(figure, panels[0])
    return figure


def _plot_hyperparameters(marginals: Sequence[HyperMarginal]) -> Figure:
    figure, panels = _grid([each.label for each in marginals], "Marginal log densities of the hyperparameters")
    for each, axes in zip(marginals, panels, strict=True):
        axes.plot(each.stations, each.heights, color=_TRUTH, label="From the model")
        grid, density = _density(each.draws)
        is_inside = (grid >= each.stations[0]) & (grid <= each.stations[-1])
        axes.plot(grid[is_inside], np.log(density[is_inside]), color=_FIT, linestyle="--", label="Draws")
        axes.set(ylim=each.heights.max() + np.array([-8, 0.5]))
        axes.locator_params(axis="x", nbins=4)
    _legend(figure, panels[0])
    return figure


def plot_compare(comparison: pd.DataFrame) -> Figure:
    """Draw each model's log Bayes factor against the best, split into fit to the data and Occam factor.

    The fit is the log likelihood at the mode. A dot lies at the sum of its two bars, plus whatever correction was
    made to the Gaussian evidence. Models without a joint mode have no split, and get the dot alone.

    Parameters
    ----------
    comparison : pandas.DataFrame
        The table that :func:`compare` returns.

    Returns
    -------
    matplotlib.figure.Figure
    """
    if not isinstance(comparison, pd.DataFrame) or "log_likelihood" not in comparison.attrs:
        raise TypeError("`comparison` must be the table that `compare` returns.")
    rows = np.arange(len(comparison))
    names = [_wrapped(str(name)) for name in comparison.index]
    row_height = 0.25 + 0.17 * max(1 + name.count("\n") for name in names)
    figure = _figure(8, 1.6 + row_height * len(rows))
    axes = figure.subplots()
    total, error = comparison["log_bayes_factor"], comparison["log_evidence_se"].fillna(0)
    axes.errorbar(total, rows, xerr=error, fmt="o", color="black", zorder=3, label="Log Bayes factor")
    _draw_split(axes, comparison)
    axes.axvline(0, color=_TRUTH, linewidth=0.8)
    axes.set_yticks(rows, names, parse_math=False)
    axes.set(ylim=(len(rows) - 0.5, -0.5), xlabel="Difference from the best model, in nats")
    axes.use_sticky_edges = False
    _legend(figure, axes)
    return figure


def _draw_split(axes: Axes, comparison: pd.DataFrame) -> None:
    """Bars for the parts of the evidence. They start from the best model that has such parts."""
    parts = np.column_stack([comparison.index.map(comparison.attrs["log_likelihood"]), comparison["log_occam_factor"]])
    rows = np.flatnonzero(np.isfinite(parts).all(axis=1))
    if len(rows):
        (fit, occam), left = (parts[rows] - parts[rows[0]]).T, comparison["log_bayes_factor"].iloc[rows[0]]
        axes.barh(rows - _BAR / 2, fit, _BAR, left, color=_FIT, label="Fit to the data")
        axes.barh(rows + _BAR / 2, occam, _BAR, left, color=_OCCAM, label="Occam factor")


def _require_count(max_panels: Any) -> None:
    if not isinstance(max_panels, int | np.integer) or max_panels < 1:
        raise ValueError(f"`max_panels` must be a positive integer, not {max_panels!r}.")


def _figure(width: float, height: float) -> Figure:
    try:
        import matplotlib.pyplot as plt
    except ImportError as error:
        raise ImportError(
            "Plots need Matplotlib: install the `plot` extra, or run `pip install matplotlib`."
        ) from error
    return plt.figure(figsize=(width, height), layout="constrained")


def _grid(labels: Sequence[str], title: str) -> tuple[Figure, list[Axes]]:
    rows = math.ceil(len(labels) / _MOST_COLUMNS)
    columns = math.ceil(len(labels) / rows)
    figure = _figure(max(5, 3.2 * columns), 0.8 + 2.3 * rows)
    figure.suptitle(title)
    panels = [figure.add_subplot(rows, columns, place + 1) for place in range(len(labels))]
    for axes, label in zip(panels, labels, strict=True):
        axes.set_title(_wrapped(label), fontsize="medium", parse_math=False)
    return figure, panels


def _legend(figure: Figure, axes: Axes) -> None:
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)


def _wrapped(label: str) -> str:
    """A long label loses its middle, since the end holds the coords."""
    lines = textwrap.wrap(label, _LINE_LENGTH)
    return "\n".join(lines if len(lines) <= _MOST_LINES else [f"{lines[0]}…", *lines[1 - _MOST_LINES :]])


def _shares(draws: Array) -> tuple[Array, Array]:
    """The outline of a histogram of whole numbers, with one bar for each unless they are many."""
    width = np.ceil((np.ptp(draws) + 1) / _MOST_BARS)
    shares, edges = np.histogram(draws, np.arange(draws.min(), draws.max() + width + 1, width) - 0.5, density=True)
    return edges.repeat(2), np.pad(shares.repeat(2), 1)


def _density(draws: Array) -> tuple[Array, Array]:
    """A kernel estimate without the far tails, which would flatten the rest. A constant gives a spike."""
    from arviz_stats.base import array_stats  # slow to import

    low, high = np.nanquantile(draws, [0.001, 0.999])
    if not low < high:
        return np.array([low, low]), np.array([0.0, 1.0])
    grid, density, _ = array_stats.kde(draws[(draws >= low) & (draws <= high)])
    return grid, density
