"""Limits on memory, and an installation that cannot be written to."""

import runpy
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import psutil
import pytest

import pymc_laplace
from pymc_laplace import LaplaceError, predict
from pymc_laplace.analysis.prediction import summaries
from pymc_laplace.linalg import ldl
from pymc_laplace.support import memory
from tests.helpers import fit, logistic_model

VERSION_1 = "5:cpu,cpuacct:/other\n4:memory:/slurm/job\n0::/\n"
CAPPED = f"""
import mmap, resource, sys, threading, types, llvmlite, psutil
sys.modules["pymc_laplace"] = package = types.ModuleType("pymc_laplace")  # without PyMC, which is slow to import
package.__path__ = [{{folder!r}}]
from {memory.__name__} import explaining_memory_errors
threading.stack_size(2**26)
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**24,) * 2)
with explaining_memory_errors():
    {{work}}
"""


@pytest.mark.parametrize(
    ("membership", "files", "rooms"),
    [
        ("0::/\n", {"memory.max": "1000\n"}, [990]),
        ("0::/\n", {"memory.max": "max\n"}, []),
        (
            "0::/user/job/step\n",
            {
                "user/job/step/memory.max": "max\n",
                "user/job/memory.max": "1000\n",
                "user/job/memory.stat": "anon 100\nfile 850\nshmem 50\n",
                "user/memory.max": "5000\n",
                "user/memory.stat": "anon 4800\n",
                "other/memory.max": "1\n",
            },
            [850, 200],
        ),
        (
            VERSION_1,
            {
                "memory/slurm/job/memory.limit_in_bytes": "1000\n",
                "memory/slurm/job/memory.stat": "rss 5\ntotal_cache 600\ntotal_rss 300\n",
                "memory/other/memory.limit_in_bytes": "1\n",
            },
            [700],
        ),
        (VERSION_1, {"memory/memory.limit_in_bytes": "1000\n"}, [990]),
        (None, {}, []),
    ],
    ids=["container", "unlimited", "nested", "version 1", "version 1 in a container", "no cgroups"],
)
def test_cgroup_limits(tmp_path, membership, files, rooms):
    for name, text in (files | ({"cgroup": membership} if membership else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(memory.cgroup_rooms(tmp_path / "cgroup", tmp_path, resident=10)) == rooms


@pytest.mark.skipif(sys.platform != "linux", reason="the limits are Linux's")
def test_the_tightest_limit_refuses_the_work(monkeypatch):
    monkeypatch.setattr(memory, "cgroup_rooms", lambda *_: [10**12, 2 * 10**8])
    with pytest.raises(LaplaceError, match=r"0\.8 GB, and 0\.2 GB are free"):
        memory.require_memory(1e8, "The draws", "")
    limits = {psutil.RLIMIT_DATA: 1, psutil.RLIMIT_AS: psutil.RLIM_INFINITY}
    monkeypatch.setattr(psutil.Process, "rlimit", lambda _, resource: (limits[resource],) * 2)
    assert memory.free_bytes() == 0


def test_an_allocation_that_fails_is_explained(monkeypatch):
    model = logistic_model()[0]
    result = fit(model, draws=5)
    monkeypatch.setattr(summaries, "in_blocks", lambda *_: np.empty(2**58))
    with pytest.raises(LaplaceError, match=r"not enough memory \(Unable to allocate.*fewer rows"):
        predict(result, "y", model=model)


@pytest.mark.skipif(sys.platform != "linux", reason="the limits are Linux's")
@pytest.mark.parametrize("work", ["import llvmlite.binding", "threading.Thread().start()", "mmap.mmap(-1, 2**30)"])
def test_a_real_cap_is_explained_whatever_error_it_causes(work):
    script = CAPPED.format(folder=str(Path(pymc_laplace.__file__).parent), work=work)
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "TooLargeError: There is not enough memory" in done.stderr.splitlines()[-1]


def test_other_errors_are_left_alone():
    with pytest.raises(OSError, match="No such file"), memory.explaining_memory_errors():
        Path("absent").read_text()


def test_loops_compile_where_no_cache_can_be_written(tmp_path, monkeypatch):
    """Files stand where the cache's folders would go, since permissions do not stop root."""
    for name in ("__pycache__", "home"):
        (tmp_path / name).touch()
    for variable in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    (tmp_path / "loops.py").write_text("def double(x):\n    return 2 * x\n")
    double = runpy.run_path(str(tmp_path / "loops.py"))["double"]
    assert ldl._compiled(double, "int64(int64)")(21) == 42
