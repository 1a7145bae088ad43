"""The scheduler and registry, the actors around them, and the lanes that they launch."""
