"""The speed table: `fit_laplace` beside its peers on the workloads of `benchmarks.workloads`."""
