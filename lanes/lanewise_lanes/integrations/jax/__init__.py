"""Simulators in JAX: gymnax, Pgx and MuJoCo Playground."""

import os

import jax

# JAX reads both of these as it makes its first array, which importing a simulator may do.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # lanes may share a device
# A lane needs each result at once, so handing the work to another thread would only add a wait.
jax.config.update("jax_cpu_enable_async_dispatch", False)  # type: ignore[no-untyped-call]
