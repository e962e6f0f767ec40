"""Gradients, sparse Jacobians and Hessians, built as more nodes."""
