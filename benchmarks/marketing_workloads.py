"""pymc-marketing's stock models, on simulated data."""

import numpy as np
import pandas as pd

CHANNELS = {"tv": (0.4, 4, 3), "radio": (0.2, 3, 2), "online": (0.6, 2, 1.5)}
"""Each one's carry-over, saturation and effect."""
WEEKS, LAGS = 156, 8


def media_table(regions=0, seed=0):
    rng = np.random.default_rng(seed)
    if not regions:
        return _one_region(rng)
    return pd.concat([_one_region(rng).assign(region=f"region {k}") for k in range(regions)], ignore_index=True)


def _one_region(rng):
    table, sales = pd.DataFrame({"date": pd.date_range("2022-01-03", periods=WEEKS, freq="W-MON")}), 2.0
    for name, (carry_over, saturation, effect) in CHANNELS.items():
        spend = rng.random(WEEKS)
        spend = np.where(spend > 0.7, spend, 0) if name == "radio" else np.where(spend > 0.8, spend, spend / 2)
        lags = carry_over ** np.arange(LAGS)
        stock = np.convolve(spend, lags / lags.sum())[:WEEKS]
        table[name], sales = 100 * spend, sales + effect * rng.lognormal(0, 0.1) * np.tanh(saturation * stock / 2)
    return table.assign(sales=1000 * rng.normal(sales, 0.25))


def media_model(table, date_column="date"):
    from pymc_marketing.mmm import MMM, GeometricAdstock, LogisticSaturation

    model = MMM(
        date_column=date_column,
        channel_columns=list(CHANNELS),
        target_column="sales",
        adstock=GeometricAdstock(l_max=LAGS),
        saturation=LogisticSaturation(),
        dims=("region",) if "region" in table else None,
    )
    model.build_model(table.drop(columns="sales"), table["sales"])
    return model


def customer_table(count, seed=0):
    """Purchases at each customer's own rate, with a chance of leaving after each."""
    rng = np.random.default_rng(seed)
    ages, rates, leaving = rng.uniform(27, 39, count), rng.gamma(0.25, 1 / 4.4, count), rng.beta(0.8, 2.4, count)
    chances = rng.poisson(rates * ages)
    frequency = np.minimum(chances, rng.geometric(leaving))
    recency = ages * rng.beta(np.maximum(frequency, 1), chances - frequency + 1) * (frequency > 0)
    purchases = np.maximum(frequency, 1)
    spend = rng.gamma(6.2 * purchases, 1 / (rng.gamma(3.7, 1 / 15, count) * purchases))
    columns = {"frequency": frequency, "recency": recency, "T": ages, "monetary_value": spend}
    return pd.DataFrame({"customer_id": range(count)} | columns)


def customer_model(name, count, seed=0):
    from pymc_marketing import clv

    table, model = customer_table(count, seed), getattr(clv, name)()
    model.build_model(table[table["frequency"] > 0] if name == "GammaGammaModel" else table)
    return model
