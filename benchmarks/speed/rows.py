"""The rows of the speed table, with their targets."""

from typing import NamedTuple

from benchmarks.discrete_workloads import DISCRETE
from benchmarks.engines import OURS
from benchmarks.workloads import REGRESSIONS

IMPORT = "import"


class Row(NamedTuple):
    workload: str
    ours: str  # an engine; in the import row, a module
    peer: str
    target: str


ROWS = [
    Row(IMPORT, "pymc_laplace", "pymc", "at most 0.3 s more"),
    Row("pima", "gaussian", "pymc-extras", "20× cold, 5× warm"),
    Row("pima", OURS, "pymc-extras", "20× cold, 5× warm"),
    Row("logistic_200000x100", "gaussian", "pymc-extras", "25× cold, 15× warm, no more memory"),
    Row("logistic_200000x100", OURS, "pymc-extras", "12×, no more memory"),
    Row("logistic_10000x1000", "gaussian", "NumPy", "0.5×"),
    Row("logistic_2000x200", OURS, "nutpie", "20×"),
    *(Row(f"{family}_small", "gaussian", "pymc-extras", "5× warm") for family in REGRESSIONS),
    *(Row(f"{family}_tall", call, "pymc-extras", "10×") for family in REGRESSIONS for call in ("gaussian", OURS)),
    Row("sparse_horseshoe", OURS, "pm.sample", "0.8×"),
    Row("cbpp", OURS, "nutpie", "5×"),
    Row("verbagg", OURS, "nutpie", "20×"),
    Row("verbagg", OURS, "glmmTMB", "1×"),
    Row("insteval", OURS, "nutpie", "none"),
    Row("insteval", OURS, "glmmTMB", "2×, under 1.5 GB"),
    Row("insteval", OURS, "lmer", "near 1×"),
    Row("grouped_binary_100k", OURS, "glmmTMB", "2×"),
    Row("grouped_binary_1m", OURS, "glmmTMB", "2×, at most 10 times the time and memory of a tenth"),
    Row("icar_100x100", OURS, "nutpie", "20×"),
    *(Row(name, OURS, *peer) for name in DISCRETE for peer in (("pm.sample", "10× warm"), ("marginalize", "5× warm"))),
]
