"""What to play: tasks, suites and the identity of an experiment. Nothing here starts a lane."""
