"""The speed benchmarks in docs/benchmarks.md."""
