"""Networks exported from Torch."""
