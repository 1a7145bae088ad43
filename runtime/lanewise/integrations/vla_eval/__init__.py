"""The model servers of vla-eval."""
