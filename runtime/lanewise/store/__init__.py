"""The run folder and the files of a sweep: their schemas, and reading and writing them."""
