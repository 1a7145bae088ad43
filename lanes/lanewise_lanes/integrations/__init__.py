"""All that a lane knows of other projects, a folder for each. Entry points lead here."""
