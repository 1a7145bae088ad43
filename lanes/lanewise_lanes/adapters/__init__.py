"""Map observations to what a policy expects, and its actions back."""
