"""Programs for Lanewise's developers."""
