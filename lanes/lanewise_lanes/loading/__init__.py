"""Load the user's code and data by name, as they were when the run started."""
