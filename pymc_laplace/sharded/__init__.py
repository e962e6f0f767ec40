"""Fits whose rows are Dask collections, and stay with their workers."""
