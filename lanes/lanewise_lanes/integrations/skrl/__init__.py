"""skrl: its checkpoints."""
