"""Lanes that the caller steps by hand."""
