"""What to play: settings, seeds and the experiment. Nothing here starts anything."""
