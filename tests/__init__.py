"""A regular package, so that no installed package's `tests` takes its name in a lane."""
