import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytest
from scipy import stats

from pymc_laplace import compare, plot_compare, plot_marginals, plot_slices
from pymc_laplace.adapters.host import Host
from pymc_laplace.analysis.fitted import Fitted
from pymc_laplace.density.bound import BoundModel
from pymc_laplace.density.graphs import ModelGraphs
from tests.helpers import SCHOOL_EFFECTS, SCHOOL_ERRORS, eight_schools, fit, logistic_model

NEW_PROCESS = """
import sys
import pymc
before = set(sys.modules)
import pymc_laplace as pl
assert not {"arviz", "arviz_base", "arviz_stats", "matplotlib", "scipy.stats"} & (set(sys.modules) - before)

import matplotlib, xarray
from tests.helpers import eight_schools
matplotlib.use("agg")
saved = xarray.open_datatree(sys.argv[1])
with eight_schools(centred=True):
    assert pl.validate(saved, saved).loc["theta[H]", "verdict"] == "pass"
    figures = pl.plot_slices(saved), pl.plot_marginals(saved, saved), pl.plot_compare(pl.compare({"a": saved}))
assert [len(figure.axes) for figure in figures] == [1, 10, 1]
"""


@pytest.fixture(autouse=True)
def _headless():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def titles(figure):
    figure.canvas.draw()
    return [axes.get_title() for axes in figure.axes]


def skewed_among_gaussians(size):
    with pm.Model() as model:
        pm.Normal("x", np.arange(size), 2)
        pm.Gamma("rate", 100, 1)
    return model


def pooled_schools(prior_sd):
    with pm.Model():
        pm.Normal("y", pm.Normal("mu", 0, prior_sd), SCHOOL_ERRORS, observed=SCHOOL_EFFECTS)
        return fit()


def test_marginals_show_the_worst_of_many():
    result = fit(skewed_among_gaussians(199), draws=250)
    reference = result.copy(deep=True)
    reference["posterior"]["x"].values[..., 150] += 4
    figure = plot_marginals(result, reference)
    assert (len(figure.axes), titles(figure)[0]) == (12, "x[150]")
    curve, filled = figure.axes[0].lines[0].get_xydata(), figure.axes[0].collections[0].get_paths()[0].vertices
    peaks = [points[points[:, 1].argmax(), 0] for points in (curve, filled)]
    np.testing.assert_allclose(peaks, [150, 154], atol=1)


def test_long_names_and_constants_are_drawn():
    with pm.Model(coords={"band": [f"{'household income ' * 8}$_{i}^$" for i in range(2)]}):
        pm.Deterministic("constant", 0 * pm.Normal("effect", dims="band").sum())
        result = fit()
    figure = plot_marginals(result, result, var_names=["effect", "constant"])
    first, second, third = titles(figure)
    assert (first[:7], first[-6:], second[-6:], third) == ("effect[", "$_0^$]", "$_1^$]", "constant")
    assert not figure.axes[0].title.get_window_extent().overlaps(figure.axes[1].title.get_window_extent())


@pytest.mark.parametrize("size", [3, 2100], ids=["covariance", "sparse precision"])
def test_slices_lead_with_the_skewed_direction(size):
    with skewed_among_gaussians(size):
        figure = plot_slices(fit(draws=10), max_panels=2)
    assert titles(figure)[0] == "rate_log__"
    (steps, skewed), (_, gaussian) = (axes.lines[0].get_data() for axes in figure.axes)
    np.testing.assert_allclose(skewed, 100 * (steps / 10 - np.expm1(steps / 10)), atol=1e-3)
    np.testing.assert_allclose(gaussian, -(steps**2) / 2, atol=1e-3)


def test_slices_of_draws_allow_for_their_noise():
    with pm.Model():
        pm.Normal("x", shape=400)
        result = fit(draws=250)
        result["laplace"] = result["laplace"].to_dataset().drop_vars(["mode", "covariance"])
        heights = [axes.lines[0].get_ydata() for axes in plot_slices(result).axes]
    assert np.mean(np.array(heights)[:, [0, -1]]) == pytest.approx(-4.5, rel=0.2)


@pytest.mark.parametrize("method", ["nested", "refined"])
def test_slices_of_a_multilevel_fit_show_the_hyperparameters_marginal(method):
    with eight_schools(centred=True):
        figure = plot_slices(fit(method=method, var_names=["tau"]))
    assert titles(figure) == ["tau_log__"]
    (logs, heights), (grid, drawn) = (line.get_data() for line in figure.axes[0].lines)

    def log_density(log):
        covariance = np.diag(np.square(SCHOOL_ERRORS) + np.exp(2 * log)) + 25
        return (
            stats.multivariate_normal(cov=covariance).logpdf(SCHOOL_EFFECTS)
            + log
            + stats.halfnorm.logpdf(np.exp(log), scale=5)
        )

    assert np.ptp(heights - list(map(log_density, logs))) < 1e-3
    assert np.median(np.abs(np.interp(logs, grid, drawn) - heights)) < 0.25


def test_marginals_need_no_reference():
    with eight_schools(centred=True):
        figure = plot_marginals(fit(), max_panels=4)
    assert titles(figure) == ["mu", "tau", "theta[A]", "theta[B]"]
    assert np.trapezoid(*figure.axes[0].lines[0].get_data()[::-1]) == pytest.approx(1, abs=0.01)


def dependent_bounds():
    pm.Uniform("inner", 0, pm.Gamma("outer", 20, 1), shape=(2, 3))
    pm.Dirichlet("shares", [20, 30, 40])
    pm.ZeroSumNormal("offsets", shape=3)


def named_dims():
    pmd.Normal("x", pmd.HalfNormal("positive", dims="side"), dims="side")


@pytest.mark.filterwarnings("ignore::pymc_laplace.LaplaceWarning")
@pytest.mark.parametrize("build", [dependent_bounds, named_dims])
def test_draws_map_back_to_the_unconstrained_scale(build):
    with pm.Model(coords={"side": ["left", "right"]}) as model:
        build()
        result = fit(method="gaussian", fallback="warn", draws=5)
    bound = BoundModel(ModelGraphs(model))
    logp = bound.density.logp(Fitted(result, Host(bound.model)).flat_draws(""))
    np.testing.assert_allclose(logp, result["sample_stats"]["lp"].values.ravel())


def test_compare_bars_add_up_to_the_dots():
    results = {"wide": pooled_schools(500), "nested": fit(eight_schools(centred=True)), "off": pooled_schools(50)}
    table = compare(results)
    axes = plot_compare(table).axes[0]
    assert [label.get_text() for label in axes.get_yticklabels()] == ["nested", "off", "wide"]
    dots, fit_bars, occam_bars = axes.containers
    np.testing.assert_allclose(dots.lines[0].get_xydata()[:, 0], table["log_bayes_factor"])
    assert fit_bars[1].get_width() > 0 > occam_bars[1].get_width()
    end = fit_bars[1].get_x() + fit_bars[1].get_width() + occam_bars[1].get_width()
    assert end == pytest.approx(table.loc["wide", "log_bayes_factor"])


def test_wrong_arguments_are_named():
    result = pooled_schools(5)
    with pytest.raises(TypeError, match="table that `compare` returns"):
        plot_compare({"pooled": result})
    with pytest.raises(ValueError, match="max_panels"):
        plot_marginals(result, result, max_panels=0)
    with pytest.raises(ValueError, match="another model"):
        plot_slices(result, model=eight_schools(centred=True))


def test_missing_matplotlib_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match=r"`plot` extra"):
        plot_compare(compare({"pooled": pooled_schools(5)}))


def test_new_process_imports_lightly_and_reads_a_saved_result(tmp_path):
    fit(eight_schools(centred=True)).to_netcdf(tmp_path / "schools.nc")
    command = [sys.executable, "-c", NEW_PROCESS, tmp_path / "schools.nc"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("is_nested", [False, True], ids=["at the mode", "through the draws"])
def test_slices_read_a_reordered_result_by_label(is_nested):
    model = eight_schools(True) if is_nested else logistic_model()[0]
    result = fit(model, draws=100)
    backwards = dict.fromkeys(["school"] if is_nested else ["parameter"], slice(None, None, -1))
    figures = [plot_slices(run, model=model) for run in (result, result.isel(backwards))]
    for one, other in zip(*(figure.axes for figure in figures), strict=True):
        assert one.get_title() == other.get_title()
        np.testing.assert_allclose(one.lines[0].get_ydata(), other.lines[0].get_ydata())
