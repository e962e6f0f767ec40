"""Refusing work that cannot fit in memory, before it starts."""

import contextlib
import sys

import numpy as np

from pymc_laplace.errors import LaplaceError

_ALWAYS_FITS = 2**26


class TooLargeError(LaplaceError):
    """The arrays that a step needs exceed the free memory."""


def free_bytes() -> int:
    import psutil  # only large fits need it

    free = psutil.virtual_memory().available
    if sys.platform == "linux":
        process = psutil.Process()
        if (cap := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            free = min(free, cap - process.memory_info().vms)
        with contextlib.suppress(OSError, ValueError), open("/sys/fs/cgroup/memory.max") as limit:
            free = min(free, int(limit.read()) - process.memory_info().rss)
    return free


def keep_freed_memory() -> None:
    """Once glibc has freed a block this large it reuses smaller ones, which halves the time of array arithmetic."""
    np.empty(2**25 - 2**16, np.uint8)


def require_memory(numbers: float, what: str, remedy: str) -> None:
    """Raise unless that many float64 numbers fit."""
    if 8 * numbers > _ALWAYS_FITS and 8 * numbers > (free := free_bytes()):
        raise TooLargeError(f"{what} would take {8 * numbers / 1e9:.1f} GB, and {free / 1e9:.1f} GB are free. {remedy}")


def require_dense_block(entries: int, parameters: int) -> None:
    """Assembling and factorising a Hessian takes several arrays as long as its entries."""
    remedy = "Use fewer parameters, a sparse form of the term that couples them, or `pm.sample`."
    require_memory(8 * entries, f"The dense Hessian of {parameters:,} parameters", remedy)


def require_draws(count: int, parameters: int) -> None:
    require_memory(1.2 * count * parameters, f"{count:,} draws of {parameters:,} parameters", "Ask for fewer `draws`.")
