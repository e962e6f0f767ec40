"""The rows of the speed tables, with their targets."""

from typing import NamedTuple

from benchmarks.discrete_workloads import DISCRETE
from benchmarks.engines import OURS
from benchmarks.workloads import MIDDLE_SHAPES, REGRESSIONS

IMPORT = "import"


class Row(NamedTuple):
    workload: str
    ours: str  # an engine; in the import row, a module
    peer: str
    target: str


GENERAL = [
    Row(IMPORT, "pymc_laplace", "pymc", "at most 0.3 s more"),
    Row("pima", "gaussian", "pymc-extras", "20× cold, 5× warm"),
    Row("pima", OURS, "pymc-extras", "20× cold, 5× warm"),
    Row("logistic_200000x100", "gaussian", "pymc-extras", "25× cold, 15× warm, no more memory"),
    Row("logistic_200000x100", OURS, "pymc-extras", "12×, no more memory"),
    Row("logistic_10000x1000", "gaussian", "NumPy", "0.5×"),
    Row("logistic_2000x200", OURS, "nutpie", "20×"),
    *(Row(f"{family}_small", "gaussian", "pymc-extras", "5× warm") for family in REGRESSIONS),
    *(Row(f"{family}_tall", "gaussian", "pymc-extras", "10×") for family in REGRESSIONS),
    Row("sparse_horseshoe", OURS, "pm.sample", "0.8×"),
    Row("cbpp", OURS, "nutpie", "5×"),
    Row("verbagg", OURS, "nutpie", "20×"),
    Row("verbagg", OURS, "glmmTMB", "1×"),
    Row("insteval", OURS, "nutpie", "none"),
    Row("insteval", OURS, "glmmTMB", "2×, under 1.5 GB"),
    Row("grouped_binary_100k", OURS, "glmmTMB", "2×"),
    Row("grouped_binary_1m", OURS, "glmmTMB", "2×"),
    *(Row(name, OURS, *peer) for name in DISCRETE for peer in (("pm.sample", "10× warm"), ("marginalize", "5× warm"))),
]
SIZES = [
    *(
        Row(f"{family}_{rows}", OURS, "pymc-extras", "10×")
        for family in ("logistic", *REGRESSIONS)
        for rows, _ in MIDDLE_SHAPES
    ),
    *(Row(f"{family}_tall", OURS, "pymc-extras", "15×") for family in REGRESSIONS),
    Row("logistic_200000x100", OURS, "glum", "2×"),
    Row("crossed_500", OURS, "GPBoost", "0.33×"),
    Row("crossed_5000_summary", OURS, "GPBoost", "0.33×"),
    Row("crossed_5000", OURS, "GPBoost", "0.067×"),
    Row("insteval", OURS, "lmer", "1×"),
    Row("icar_100x100", OURS, "nutpie", "20×"),
    Row("walk_by_cumsum", OURS, "ours on walk", "1×"),
    Row("grouped_binary_1m", OURS, "ours on grouped_binary_100k", "0.091×"),
    *(Row("rational_curve", f"{backend}, with lp", "with lp", "above 1×") for backend in ("numba", "jax")),
]
TABLES = {"general": GENERAL, "sizes": SIZES}
