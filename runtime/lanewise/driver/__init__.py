"""Play a run's tasks: schedule their episodes, count each once, and record it."""
