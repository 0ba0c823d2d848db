"""The long-running stress tests in docs/benchmarks.md."""
