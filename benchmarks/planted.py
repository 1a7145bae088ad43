"""Environments and agents with a fault of your choice, for `benchmarks.explain`.

A fault's name says nothing to Lanewise: only what it does to the steps can give it away.
"""

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import DelayObservation, TransformAction, TransformReward


class Seen(gym.ObservationWrapper):
    def __init__(self, env, change, key=None):
        super().__init__(env)
        self._change, self._key = change, key
        self._noise = np.random.default_rng(0)
        space = env.observation_space if key is None else env.observation_space[key]
        seen = np.asarray(change(np.zeros(space.shape, space.dtype), self._noise))
        low, high = (0, 255) if seen.dtype == np.uint8 else (-np.inf, np.inf)
        space = gym.spaces.Box(low, high, seen.shape, seen.dtype)
        whole = space if key is None else gym.spaces.Dict({**env.observation_space, key: space})
        self.observation_space = whole

    def reset(self, *, seed=None, options=None):
        self._noise = np.random.default_rng(seed)
        return super().reset(seed=seed, options=options)

    def observation(self, seen):
        if self._key is None:
            return self._change(seen, self._noise)
        return {**seen, self._key: np.array(self._change(seen[self._key], self._noise))}


class Filmed(gym.ObservationWrapper):
    """Pendulum as Gymnasium draws it, on a tinted ground, with its speed and an instruction."""

    def __init__(self, env):
        super().__init__(env)
        self.instruction = "swing up"
        rows, columns = np.mgrid[:64, :64]
        self._tint = np.stack([0.8 - rows / 200, 0.7 - columns / 300, 0.5 + 0 * rows], -1)
        self.observation_space = gym.spaces.Dict(
            camera=gym.spaces.Box(0, 255, (64, 64, 3), np.uint8),
            speed=gym.spaces.Box(-8, 8, (1,)),
            instruction=gym.spaces.Text(40, charset="abcdefghijklmnopqrstuvwxyz "),
        )
        env.unwrapped.screen_dim = 64

    def observation(self, state):
        camera = (self.env.render() * self._tint).astype(np.uint8)
        return {"camera": camera, "speed": state[2:], "instruction": self.instruction}


class Starts(gym.Wrapper):
    def __init__(self, env, options=None, seed_shift=0):
        super().__init__(env)
        self._options, self._shift = options, seed_shift

    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=seed + self._shift, options=self._options)


def setting(**values):
    def change(env):
        for name, value in values.items():
            assert env.set_wrapper_attr(name, value, force=False)
        return env

    return change


def model(name, factor):
    def change(env):
        owner = env.unwrapped.model
        owner = owner if hasattr(owner, name) else owner.opt
        setattr(owner, name, getattr(owner, name) * factor)
        return env

    return change


def seen(change, key=None):
    return lambda env: Seen(env, lambda value, _: change(value), key)


def camera(change):
    return seen(change, "camera")


def _noisy(value, noise):
    return (value + 0.02 * noise.standard_normal(value.shape)).astype(value.dtype)


def _blurred(image):
    return ((image.astype(int) + np.roll(image, 1, 0) + np.roll(image, 1, 1)) // 3).astype(np.uint8)


def _covered(image):
    image = image.copy()
    image[10:30, 10:30] = 0
    return image


FAULTS = {
    "narrow start": lambda env: Starts(env, {"low": -0.02, "high": 0.02}),
    "upright start": lambda env: Starts(env, {"x_init": 0.5, "y_init": 0.5}),
    "other seeding": lambda env: Starts(env, seed_shift=1),
    "wider start": setting(_reset_noise_scale=0.02),
    "longer pole": setting(length=0.55),
    "weaker push": setting(force_mag=9.0),
    "other integrator": setting(kinematics_integrator="semi-implicit"),
    "gravity 9.81": setting(g=9.81),
    "steeper hill": setting(gravity=0.0026),
    "heavier": model("body_mass", 1.02),
    "slippery": model("geom_friction", 0.3),
    "stronger motors": model("actuator_gear", 1.1),
    "longer step": model("timestep", 1.25),
    "last bit of gravity": model("gravity", 1 + 2**-50),
    "halved actions": lambda env: TransformAction(env, lambda a: a / 2, env.action_space),
    "swapped entries": seen(lambda v: v[[1, 0, *range(2, len(v))]]),
    "degrees": seen(lambda v: v * np.array([1, 1, 57.29578, 57.29578], v.dtype)),
    "other statistics": seen(lambda v: (v - 0.1) / np.linspace(0.5, 2, len(v), dtype=v.dtype)),
    "speed in other units": seen(lambda v: v * np.array([1, 10], v.dtype)),
    "clipped": seen(lambda v: v.clip(-0.9, 0.9)),
    "single precision": seen(lambda v: v.astype(np.float32)),
    "noisy sensor": lambda env: Seen(env, _noisy),
    "late": lambda env: DelayObservation(env, 1),
    "upside down": camera(lambda v: v[::-1]),
    "mirrored": camera(lambda v: v[:, ::-1]),
    "turned": camera(lambda v: v[::-1, ::-1]),
    "quarter turn": camera(np.rot90),
    "BGR": camera(lambda v: v[..., ::-1]),
    "mirrored BGR": camera(lambda v: v[:, ::-1, ::-1]),
    "0 to 1": camera(lambda v: v.astype(np.float32) / 255),
    "half size": camera(lambda v: v[::2, ::2]),
    "brighter": camera(lambda v: (v.astype(int) + 70).clip(0, 255).astype(np.uint8)),
    "blurred": camera(_blurred),
    "covered": camera(_covered),
    "other words": setting(instruction="stand upright"),
    "scaled reward": lambda env: TransformReward(env, lambda reward: reward / 10),
    "clipped reward": lambda env: TransformReward(env, lambda reward: max(reward, -2)),
    "no bonus for living": setting(_healthy_reward=0.0),
    "dearer control": setting(_ctrl_cost_weight=0.1),
    "strict angle": setting(theta_threshold_radians=0.03),
}


def make(name, faults=()):
    if name == "camera":
        env = Filmed(gym.make("Pendulum-v1", render_mode="rgb_array", max_episode_steps=15))
    else:
        env = gym.make(name, max_episode_steps=100)
    for fault in faults:
        env = FAULTS[fault](env)
    return env


class Linear:
    """Acts on what it sees, through fixed weights, so that any fault changes its later actions."""

    def __init__(self, fault=None):
        self._fault = fault

    def setup(self, observation_space, action_space):
        self._space = action_space

    def act(self, batch):
        seen, fault = batch.observations, self._fault
        if isinstance(seen, dict):
            image = seen["camera"][..., ::-1] if fault == "reads BGR" else seen["camera"]
            left = image[:, :, : image.shape[2] // 2, 0].mean((1, 2)) / 100
            seen = np.column_stack([left, seen["speed"]])
        seen = (seen - 0.02) * 1.5 if fault == "other statistics" else seen
        if isinstance(self._space, gym.spaces.Discrete):
            lean = seen[:, -2] * (seen.shape[1] > 2) + seen[:, -1]
            right = lean > (0.1 if fault == "other weights" else 0)
            return right * (self._space.n - 1)
        weights = np.random.default_rng(0).normal(0, 0.3, (seen.shape[1], *self._space.shape))
        weights *= 1.01 if fault == "other weights" else 1
        actions = np.tanh((seen[:, :, None] * weights).sum(1)).astype(np.float32)
        if fault == "samples":
            actions += np.array([rng.normal(0, 0.1, actions.shape[1:]) for rng in batch.rngs])
        if fault == "half precision":
            actions = actions.astype(np.float16).astype(np.float32)
        return np.nextafter(actions, 0) if fault == "last bit" else actions.clip(-1, 1)
