"""All that the driver knows of other projects, a folder for each. Entry points lead here."""
