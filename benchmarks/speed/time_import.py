"""Time one import in this process: python -m benchmarks.speed.time_import MODULE."""

import sys
from importlib import import_module

from benchmarks.stopwatch import stopwatch

if __name__ == "__main__":
    with stopwatch():
        import_module(sys.argv[1])
