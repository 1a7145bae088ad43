"""Simulators in JAX: gymnax, Pgx and MuJoCo Playground."""
