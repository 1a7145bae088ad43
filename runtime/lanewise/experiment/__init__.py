"""What the user named: each name resolved once, with its files, their digests and copies."""
