"""Timings and accuracy studies. Run each module with `python -m benchmarks.NAME`."""
