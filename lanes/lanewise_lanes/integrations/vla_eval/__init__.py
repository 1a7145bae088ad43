"""The benchmarks of vla-eval."""
