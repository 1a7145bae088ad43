"""mjlab: batched MuJoCo tasks for legged and dexterous robots."""
