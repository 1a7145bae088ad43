"""A small benchmark and model, written as vla-eval's users write them."""

import numpy as np
from vla_eval.benchmarks.base import StepBenchmark, StepResult
from vla_eval.model_servers.predict import PredictModelServer
from vla_eval.specs import GRIPPER_CLOSE_POS, POSITION_DELTA

GOALS = {"near": 1.0, "far": 2.2}


class Reach(StepBenchmark):
    def __init__(self, seed=0, send_state=False, speed=1.0, log=None):
        super().__init__()
        self.seed, self.send_state, self.speed, self.log = seed, send_state, speed, log

    def get_tasks(self):
        return [{"name": name, "suite": "reaching", "goal": goal} for name, goal in GOALS.items()]

    def reset(self, task):
        if self.log and not hasattr(self, "at"):
            with open(self.log, "a") as file:
                print("first reset", file=file)
        self.goal = task["goal"]
        self.at = np.random.default_rng(self.seed + task["episode_idx"]).uniform(-1, 1)
        return self.at

    def step(self, action):
        self.at += self.speed * float(action["actions"][0])
        return StepResult(self.at, 0.0, self.at >= self.goal, {})

    def make_obs(self, raw_obs, task):
        seen = {
            "images": {"front": np.zeros((4, 4, 3), np.uint8)},
            "task_description": task["name"],
        }
        return {**seen, "states": np.array([raw_obs])} if self.send_state else seen

    def get_step_result(self, step_result):
        return {"success": step_result.done, "distance": self.goal - self.at}

    def get_metric_keys(self):
        return {"success": "mean", "distance": "mean"}

    def get_metadata(self):
        return {"max_steps": 4, "max_episodes_per_task": 5}

    def get_action_spec(self):
        return {"position": POSITION_DELTA, "gripper": GRIPPER_CLOSE_POS}


class Model(PredictModelServer):
    """It needs the state, which the benchmark sends only when asked."""

    def get_observation_params(self):
        return {"send_state": True}

    def get_observation_spec(self):
        return {}

    def get_action_spec(self):
        return Reach().get_action_spec()

    def predict(self, obs, ctx):
        return {"actions": np.array([0.5 + obs["states"][0] / 8, 0, 0, 0], np.float32)}
