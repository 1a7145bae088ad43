"""A lane's process: its life, its loop for one task, and its talk with the driver."""
