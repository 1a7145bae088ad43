"""What the tests of trainers' checkpoints share: a small task, and what a trainer's player did."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

from lanewise import InputError
from tests.kit.needs import ROOT

PUCK = f"{__name__}:Puck"
SEEDS, STEPS = [0, 1, 2], 12
ACTIONS = {
    "box": Box(np.float32([-2, 0]), np.float32([2, 0.5])),
    "discrete": Discrete(3),
    "multi": MultiDiscrete([3, 2]),
}


class Puck(gymnasium.Env):
    """Push a puck to the middle. Observations are far from 0, so a normaliser matters."""

    def __init__(self, actions="box", groups=False):
        self.action_space, self._groups = ACTIONS[actions], groups
        part, whole = (Box(-np.inf, np.inf, (size,)) for size in (2, 4))
        self.observation_space = Dict(place=part, speed=part, critic=whole) if groups else whole

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.steps = self.np_random.normal(size=(2, 2)), 0
        return self.shown(self._observe()), {}

    def step(self, action):
        self.state[1] += 0.2 * (np.asarray(action, float) - 0.5)
        self.state[0] += 0.3 * self.state[1]
        self.steps += 1
        reward = -float(np.abs(self.state[0]).sum())
        return self.shown(self._observe()), reward, False, self.steps == STEPS, {}

    def _observe(self):
        seen = self.state.ravel() * [3, 1, 0.1, 1] + [2, -1, 0, 1]
        if self.steps == 5 and self.np_random_seed == SEEDS[0]:
            seen[0] = 100  # beyond where a normaliser clips
        return np.float32(seen)

    def shown(self, seen):
        return {"place": seen[:2], "speed": seen[2:], "critic": -seen} if self._groups else seen


def record(folder, checkpoint, new_policy, **arguments):
    """Save what the trainer's own player does. `new_policy()` starts an episode."""
    env, episodes = Puck(**arguments), []
    for seed in SEEDS:
        policy, (seen, _) = new_policy(), env.reset(seed=seed)
        episodes.append(episode := {"observations": [], "actions": [], "reward": 0.0})
        for _ in range(STEPS):
            action = np.asarray(policy(seen)).reshape(env.action_space.shape)
            episode["observations"].append(env._observe().tolist())
            episode["actions"].append(action.tolist())
            seen, reward, *_ = env.step(action)
            episode["reward"] += reward
    played = {"checkpoint": str(checkpoint), "env_arg": arguments, "episodes": episodes}
    Path(folder, "played.json").write_text(json.dumps(played) + "\n")


class Recorded(Puck):
    """Shows the player's observations again. The reward is the distance from its action."""

    def __init__(self, played):
        played = json.loads(Path(played).read_text())
        super().__init__(**played["env_arg"])
        self._episodes = played["episodes"]

    def reset(self, *, seed=None, options=None):
        self._episode, self.steps = self._episodes[seed], 0
        return self.shown(self._observe()), {}

    def step(self, action):
        distance = float(np.abs(action - np.array(self._episode["actions"][self.steps])).max())
        self.steps += 1
        return self.shown(self._observe()), distance, False, self.steps == STEPS, {}

    def _observe(self):
        return np.float32(self._episode["observations"][self.steps % STEPS])


async def refusal(runtime, path, env=PUCK, **settings):
    with pytest.raises(InputError) as caught:
        await runtime.evaluate(env, path, episodes=1, placement="driver", **settings)
    return str(caught.value)


def published(name):
    """A checkpoint from another project's repository. Skips the test if it is not in ../shared."""
    path = ROOT.parent / "shared" / "trainers" / name
    return path if path.exists() else pytest.skip(f"{name} is not in ../shared")


async def assert_plays_as_recorded(runtime, folder, checkpoint=None, **settings):
    """Check each action on the player's own observations, and then the score."""
    played = json.loads((folder / "played.json").read_text())
    path = checkpoint or folder / played["checkpoint"]
    settings = {"seeds": SEEDS, "batch_size": 2, "placement": "driver", **settings}
    again = {"played": str(folder / "played.json")}
    apart = await runtime.evaluate(f"{__name__}:Recorded", path, env_arg=again, **settings)
    assert [(e.steps, e.total_reward) for e in apart.episodes] == [
        (STEPS, pytest.approx(0, abs=1e-5)) for _ in SEEDS
    ]
    scored = await runtime.evaluate(PUCK, path, env_arg=played["env_arg"], **settings)
    assert [each.total_reward for each in scored.episodes] == pytest.approx(
        [each["reward"] for each in played["episodes"]], rel=1e-5
    )
