"""PyTensor graphs as batched NumPy programs, which run at once and show their structure.

`lower` turns a graph into a few primitives with known shapes, folding everything that depends on data alone.
Derivative rules for scalar and opaque Ops come from PyTensor.

Two conventions hold throughout. Axes are stored in reverse, so that the long row axis of a (rows, categories)
array is contiguous. At run time every array has an extra leading batch axis, of length 1 where it is shared.
"""
