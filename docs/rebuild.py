"""Run the notebooks and store their outputs. An error, or a comparison that fails, ends the run."""

import argparse
import os
import sys
import time
from pathlib import Path

import nbformat
from nbclient import NotebookClient

NOTEBOOKS = Path(__file__).parent / "notebooks"
THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS")


def execute(path: Path) -> nbformat.NotebookNode:
    notebook = nbformat.read(path, as_version=4)
    resources = {"metadata": {"path": str(NOTEBOOKS)}}
    return NotebookClient(
        notebook, timeout=600, record_timing=False, coalesce_streams=True, resources=resources
    ).execute()


def move_stderr_to_console(notebook: nbformat.NotebookNode) -> None:
    """Warnings hold local paths, so they go to whoever rebuilds and are not stored."""
    for cell in notebook.cells:
        for output in [output for output in cell.get("outputs", []) if output.get("name") == "stderr"]:
            sys.stderr.write(output.text)
            cell.outputs.remove(output)


def main() -> None:
    known = sorted(path.stem for path in NOTEBOOKS.glob("*.ipynb"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=known, help="the notebooks to run; by default, all")
    parser.add_argument("--quick", action="store_true", help="run at a reduced size, and save nothing")
    arguments = parser.parse_args()
    os.environ |= dict.fromkeys(THREAD_LIMITS, "1") | {"QUICK_NOTEBOOKS": "1" if arguments.quick else "0"}
    os.environ.pop("MPLBACKEND", None)  # any but the kernel's own would drop the pictures
    for name in arguments.names or known:
        path, started = NOTEBOOKS / f"{name}.ipynb", time.perf_counter()
        notebook = execute(path)
        move_stderr_to_console(notebook)
        if not arguments.quick:
            notebook.metadata.pop("widgets", None)
            nbformat.write(notebook, path)
        print(f"{name}: {time.perf_counter() - started:.0f} s", flush=True)


if __name__ == "__main__":
    main()
