"""openpi: its policy servers."""
