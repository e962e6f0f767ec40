"""pymc-marketing's stock models beside their own `fit`: python -m benchmarks.marketing, with a Python that has it."""

import time
import warnings

from benchmarks.markdown import header, number, row
from benchmarks.marketing_workloads import customer_model, media_model, media_table
from pymc_laplace import fit_laplace, validate

QUIET = {"progressbar": False, "random_seed": 1}


def media(regions):
    table = media_table(regions, seed=1)
    model = media_model(table)
    return model, lambda: model.fit(table.drop(columns="sales"), table["sales"], chains=4, **QUIET)


def customers():
    model = customer_model("BetaGeoModel", 2_000, seed=1)
    return model, lambda: model.fit(chains=4, **QUIET)


WORKLOADS = {
    "BG/NBD, 2,000 customers": customers,
    "media mix": lambda: media(0),
    "media mix, ten regions": lambda: media(10),
}


def timed(call, *arguments, **options):
    started = time.perf_counter()
    return call(*arguments, **options), time.perf_counter() - started


def main():
    warnings.simplefilter("ignore")
    print(header(["Model", "Method", "Seconds", "Its own `fit`", "Speed-up", "Against that run"]))
    for name, build in WORKLOADS.items():
        model, own_fit = build()
        result, ours = timed(fit_laplace, model, **QUIET)
        reference, theirs = timed(own_fit)
        verdicts = ", ".join(
            f"{n} {verdict}" for verdict, n in validate(result, reference)["verdict"].value_counts().items()
        )
        method = result["laplace"].attrs["method"]
        print(row([name, method, number(ours), number(theirs), f"{theirs / ours:.1f}×", verdicts]), flush=True)


if __name__ == "__main__":
    main()
