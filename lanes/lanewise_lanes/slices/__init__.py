"""A lane's environments, behind one interface."""
