"""A controller for Pendulum-v1, as a batched agent.

lanewise run --env Pendulum-v1 --agent examples/swing_up.py:SwingUp
"""

import numpy as np


class SwingUp:
    """Pumps energy into the pendulum until it nears the top, and then holds it there."""

    def __init__(self, stiffness=10.0, damping=2.0):
        self.stiffness, self.damping = stiffness, damping

    def act(self, batch):
        return self.torques(batch.observations)

    def torques(self, observations):
        cosine, sine, speed = observations.T
        missing_energy = 15 * (1 - cosine) - speed**2 / 2
        pump = missing_energy * np.where(speed < 0, -1.0, 1.0)
        hold = -self.stiffness * np.arctan2(sine, cosine) - self.damping * speed
        return np.clip(np.where(cosine > 0.85, hold, pump), -2, 2)[:, np.newaxis]
