"""Handle addresses, keys and message checks, for agent servers and remote lanes alike."""
