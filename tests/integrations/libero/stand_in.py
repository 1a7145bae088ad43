"""LIBERO's interface with no physics, for tests that need hundreds of resets.

The arm's position shows the start state, the count of steps, and the gripper's last command. A
step succeeds if its first number is over 0.9.
"""

import sys
from types import ModuleType, SimpleNamespace

import numpy as np

PROMPT = "put the bowl on the plate"


class MjSim:
    def render(self, width, height, camera_name):
        ramp = np.arange(height * width * 3).reshape(height, width, 3)
        return ((ramp * len(camera_name) + ramp // 1000) % 251).astype(np.uint8)


class Simulator:
    def __init__(self, bddl_file_name, camera_heights, camera_widths, ignore_done=False):
        self.size, self.env, self.object_property_initializers = (
            (camera_widths, camera_heights),
            self,
            [],
        )
        turned = np.array([[0.0, 0.6, 0.8], [1.0, 0.0, 0.0], [0.0, 0.8, -0.6]])
        self.robots = [
            SimpleNamespace(controller=SimpleNamespace(ee_pos=np.ones(3), ee_ori_mat=turned))
        ]

    def seed(self, seed):
        pass

    def reset(self):
        self.start, self.steps, self.gripper = -1, 0, 0
        self.robots[0].controller.use_delta = True
        return self.observe()

    def set_init_state(self, state):
        self.start = state
        return self.observe()

    def step(self, action):
        self.steps, self.gripper = self.steps + 1, action[6]
        return self.observe(), float(action[0] > 0.9), action[0] > 0.9, {}

    def observe(self):
        cameras = ("agentview", "robot0_eye_in_hand")
        return {
            **{f"{name}_image": MjSim().render(*self.size, camera_name=name) for name in cameras},
            "robot0_eef_pos": np.array([self.start, self.steps, self.gripper], float),
            "robot0_eef_quat": np.array([0.8, 0.0, 0.0, -0.6]),
            "robot0_gripper_qpos": np.array([0.04, self.robots[0].controller.use_delta]),
        }

    def close(self):
        pass


class Suite:
    n_tasks = 10

    def get_task(self, number):
        return SimpleNamespace(language=PROMPT, problem_folder="", bddl_file="")

    def get_task_init_states(self, number):
        return range(50)


def modules():
    suites = dict.fromkeys(("libero_spatial", "libero_goal"), Suite)
    benchmark = SimpleNamespace(get_benchmark_dict=lambda: suites)
    contents = {
        "libero.libero": {
            "benchmark": benchmark,
            "config_file": "",
            "get_libero_path": lambda _: ".",
        },
        "libero.libero.envs": {"OffScreenRenderEnv": Simulator},
        "robosuite.utils.errors": {"RandomizationError": LookupError},
        "robosuite.utils.binding_utils": {"MjSim": MjSim},
    }
    made = {name: ModuleType(name) for name in contents}
    for name, module in made.items():
        vars(module).update(contents[name])
    return made


def install():
    sys.modules.update(modules())
