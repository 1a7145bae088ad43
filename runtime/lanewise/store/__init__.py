"""The files of a run folder and of a sweep: their schemas, and how they are read."""
