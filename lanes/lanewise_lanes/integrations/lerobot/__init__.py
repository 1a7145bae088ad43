"""LeRobot's policies and simulators."""
