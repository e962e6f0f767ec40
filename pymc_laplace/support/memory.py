"""Refusing work that cannot fit in memory, before it starts."""

import contextlib
import os
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pymc_laplace.errors import LaplaceError

_ALWAYS_FITS = 2**26
"""Bytes that are not worth a look at the system. Under a cap as tight as that, `explaining_memory_errors` steps in."""
_SIGNS_OF_SHORTAGE = (
    "Cannot allocate memory",
    "failed to map segment",
    "cannot map zero-fill",
    "can't start new thread",
)
"""What the system says, with no MemoryError, when a cap leaves no room for a mapping, a library or a thread."""


_SMALL_BLOCK, _KEPT_HEAP = 100_000, 120_000_000
"""In bytes: a block that glibc takes from its heap, and what a pass over Dask's blocks needs of that."""
_heap = threading.local()


class TooLargeError(LaplaceError):
    """The arrays that a step needs exceed the free memory."""


def free_bytes() -> int:
    import psutil  # only large fits need it

    rooms = [psutil.virtual_memory().available]
    if sys.platform == "linux":
        process = psutil.Process()
        used = process.memory_info()
        for resource, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (cap := process.rlimit(resource)[0]) != psutil.RLIM_INFINITY:
                rooms.append(cap - taken)
        rooms += cgroup_rooms(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"), used.rss)
    return max(0, min(rooms))


def cgroup_rooms(membership: Path, mount: Path, resident: int) -> Iterator[int]:
    """The bytes left under the limit of the process's cgroup, and under that of each cgroup above it."""
    for line in _read(membership).splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers:
            root, limit_file, unreclaimable = mount, "memory.max", ("anon", "shmem")
        elif "memory" in controllers.split(","):  # version 1
            root, limit_file, unreclaimable = mount / "memory", "memory.limit_in_bytes", ("total_rss", "total_shmem")
        else:
            continue
        # A container may have its own cgroup mounted as the root, so some of these folders need not exist.
        own = Path(group.lstrip("/"))
        for folder in (root / path for path in (own, *own.parents)):
            if (limit := _read(folder / limit_file).strip()).isdigit():
                usage = dict(row.split() for row in _read(folder / "memory.stat").splitlines())
                yield int(limit) - max(resident, sum(int(usage.get(kind, 0)) for kind in unreclaimable))


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def keep_freed_memory() -> None:
    """Once glibc has freed a block this large it reuses smaller ones, which halves the time of array arithmetic."""
    with contextlib.suppress(MemoryError):
        np.empty(2**25 - 2**16, np.uint8)
        if "MALLOC_TRIM_THRESHOLD_" in os.environ and not hasattr(_heap, "top"):
            # Dask's workers turn that off. A free stretch of the heap below a block in use is still reused.
            _heap.top = [np.empty(_SMALL_BLOCK, np.uint8) for _ in range(_KEPT_HEAP // _SMALL_BLOCK)][-1]


@contextlib.contextmanager
def explaining_memory_errors(
    remedy: str = "Ask for fewer `draws`, or leave large variables out of `var_names`.",
) -> Iterator[None]:
    """For the allocations that `require_memory` did not foresee. It also serves as a decorator."""
    try:
        yield
    except Exception as error:
        if (shortage := _shortage_behind(error)) is None:
            raise
        detail = f" ({shortage})" if str(shortage) else ""
        raise TooLargeError(f"There is not enough memory{detail}. {remedy}") from error


def _shortage_behind(error: BaseException | None) -> BaseException | None:
    """Libraries wrap a failed allocation in errors of their own, which name other causes."""
    while error and not isinstance(error, TooLargeError):
        if isinstance(error, MemoryError) or any(sign in str(error) for sign in _SIGNS_OF_SHORTAGE):
            return error
        error = error.__context__
    return None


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
