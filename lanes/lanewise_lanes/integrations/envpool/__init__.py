"""EnvPool's native environments."""
