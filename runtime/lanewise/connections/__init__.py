"""Ways to reach an agent outside a lane, and the server that offers one."""
