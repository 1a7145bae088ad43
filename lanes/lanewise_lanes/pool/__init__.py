"""The lane's side of a pool, in which the caller is the agent."""
