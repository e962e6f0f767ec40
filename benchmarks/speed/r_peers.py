"""The multilevel workloads as R's glmmTMB and lmer fit them, on the same data. They give point estimates only."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import pandas as pd

from benchmarks import workloads

R_ENGINES = ("glmmTMB", "lmer")


class MixedModel(NamedTuple):
    data: Callable[[], pd.DataFrame]  # with the outcome in the column y
    fixed: str
    groups: str
    family: str


MIXED_MODELS = {
    "verbagg": MixedModel(workloads.verbagg_data, " + ".join(workloads.VERBAGG_PREDICTORS), "id,item", "binomial"),
    "insteval": MixedModel(workloads.insteval_data, "service", "s,d", "gaussian"),
    **{
        name: MixedModel(partial(workloads.grouped_binary_data, rows), "x1 + x2 + x3", "group", "binomial")
        for name, rows in workloads.GROUPED_ROWS.items()
    },
}


@contextmanager
def r_command(rscript: str, workload: str, engine: str) -> Iterator[list[str]]:
    """The command that times one fit, valid while the context keeps its data on disk."""
    data, *specification = MIXED_MODELS[workload]
    with TemporaryDirectory() as folder:
        csv = Path(folder, "data.csv")
        data().to_csv(csv, index=False)
        yield [rscript, str(Path(__file__).with_name("time_fit.R")), engine, str(csv), *specification]
