"""Use lanes on other machines: those that connect by themselves, and those that Ray starts."""
