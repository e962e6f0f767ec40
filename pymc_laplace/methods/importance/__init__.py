"""Importance sampling, from an adaptive mixture or from any other approximation."""
