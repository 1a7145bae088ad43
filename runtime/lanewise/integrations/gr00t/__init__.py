"""Isaac-GR00T's policy servers."""
