"""Features that go around any slice: opponents, success rules, trajectories and video."""
