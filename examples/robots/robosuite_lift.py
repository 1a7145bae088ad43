"""robosuite's tasks as a Gymnasium environment, with the front camera's images.

lanewise run --env examples/robots/robosuite_lift.py:Robosuite --agent random --max-steps 20
"""

import gymnasium
import numpy as np
import robosuite


class Robosuite(gymnasium.Env):
    def __init__(self, task="Lift", robot="Panda", side=84):
        self.env = robosuite.make(
            task,
            robots=robot,
            camera_names="agentview",
            camera_heights=side,
            camera_widths=side,
            reward_shaping=True,
        )
        self.observation_space = gymnasium.spaces.Box(0, 255, (side, side, 3), np.uint8)
        self.action_space = gymnasium.spaces.Box(*np.float32(self.env.action_spec))

    def reset(self, *, seed=None, options=None):
        np.random.seed(seed)  # noqa: NPY002 (robosuite 1.4 draws from this one)
        if hasattr(self.env, "rng"):  # later releases share this one with their samplers
            self.env.rng.bit_generator.state = np.random.default_rng(seed).bit_generator.state
        return self.env.reset()["agentview_image"][::-1], {}

    def step(self, action):
        observation, reward, is_out_of_time, _ = self.env.step(action)
        info = {"success": bool(self.env._check_success())}
        return observation["agentview_image"][::-1], reward, info["success"], is_out_of_time, info

    def close(self):
        self.env.close()
