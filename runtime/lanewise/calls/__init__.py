"""The work behind the public calls other than a single evaluation. Each is imported on use."""
