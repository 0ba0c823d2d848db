"""Benchmarks that produce every measured value in the docs."""
