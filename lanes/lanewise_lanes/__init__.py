"""What may run in a lane. Internal: programs import `lanewise`."""
