"""The code that runs in a lane. It is internal: programs import `lanewise`."""
