"""What the user named, resolved once: its files, their digests, and its run folder."""
