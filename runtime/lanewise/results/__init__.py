"""Records, the run folder and the statistics drawn from them."""
