"""pymc-marketing pins PyMC 6.3, so these run among the lowest versions."""

import numpy as np
import pandas as pd
import pytensor
import pytest

from benchmarks.marketing_workloads import customer_model, media_model, media_table
from pymc_laplace import LaplaceError, report
from tests.helpers import fit

marketing = pytest.importorskip("pymc_marketing")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning", "ignore::DeprecationWarning")


@pytest.fixture(scope="module")
def media():
    """The rows come shuffled, and the dates under another name."""
    table = media_table().sample(frac=1, random_state=0).rename(columns={"date": "week"})
    model = media_model(table, date_column="week")
    model.add_original_scale_contribution_variable(["channel_contribution"])
    result = fit(model)
    assert model.idata is None
    model.idata = result
    return model, table


def test_a_media_mix_model_saves_and_loads(media, tmp_path):
    model, table = media
    stored = model.idata["fit_data"].to_dataset().to_dataframe()
    pd.testing.assert_frame_equal(
        stored, table.set_index("week").sort_index(), check_freq=False, check_index_type=False
    )
    model.save(tmp_path / "media.nc")
    loaded = type(model).load(tmp_path / "media.nc")
    assert loaded.idata["posterior"].to_dataset().equals(model.idata["posterior"].to_dataset())
    assert "Passed" in report(loaded.idata)
    np.testing.assert_allclose(
        loaded.idata["posterior"]["adstock_alpha"].mean(["chain", "draw"]), [0.4, 0.2, 0.6], atol=0.1
    )


def test_its_plots_and_budget_optimiser(media):
    model, table = media
    pytest.importorskip("matplotlib").use("agg")
    assert model.plot.waterfall_components_decomposition()[1].patches
    start = table["week"].max() + pd.Timedelta(weeks=1)
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        optimiser = model.budget_optimizer(start, start + pd.Timedelta(weeks=3))
        budgets = optimiser.allocate_budget(total_budget=100).budgets
    assert float(budgets.sum()) == pytest.approx(100)
    assert float(budgets.sel(channel="tv")) > float(budgets.sel(channel="radio"))


@pytest.mark.parametrize(
    ("name", "customers", "expectation"),
    [
        ("BetaGeoModel", 2000, lambda model: model.expected_purchases(future_t=10)),
        ("ParetoNBDModel", 60, lambda model: model.expected_probability_alive()),
        ("GammaGammaModel", 2000, lambda model: model.expected_customer_spend(model.data)),
    ],
)
def test_customer_models(name, customers, expectation, tmp_path):
    model = customer_model(name, customers)
    model.idata = fit(model, draws=25)
    model.save(tmp_path / "customers.nc")
    expected, again = expectation(model), expectation(type(model).load(tmp_path / "customers.nc"))
    assert expected.sizes["customer_id"] == len(model.data)
    assert (expected >= 0).all()
    np.testing.assert_allclose(again, expected)


def test_a_model_without_data_is_refused():
    with pytest.raises(LaplaceError, match="Call its `build_model` first"):
        fit(marketing.clv.BetaGeoModel())
