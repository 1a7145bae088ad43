"""Which package to import, to install or to note the version of."""

from __future__ import annotations

# A run notes the versions of these, whether or not it is seen to import them.
VERSIONS_TO_NOTE = (
    "mujoco", "ale-py", "box2d", "minigrid",
    "torch", "jax", "stable-baselines3", "sb3-contrib", "onnxruntime",
    "weiss-sim", "envpool", "pettingzoo", "gym", "mujoco-py", "metaworld", "dm-control",
    "robosuite", "pybullet", "gymnasium-robotics", "gymnax", "pgx", "playground", "mujoco-mjx",
)  # fmt: skip
# The packages of the modules that recipes name.
_PACKAGES = {
    "rl_zoo3": "rl_zoo3",
    "sb3_contrib": "sb3-contrib",
    "stable_baselines3": "stable-baselines3",
    "minigrid": "minigrid",
}
_BULLET = (
    "Ant", "HalfCheetah", "Hopper", "Humanoid", "InvertedDoublePendulum", "InvertedPendulum",
    "InvertedPendulumSwingup", "Reacher", "Walker2D",
)  # fmt: skip
_NO_VELOCITY = (
    "CartPole", "LunarLander", "LunarLanderContinuous", "MountainCar", "MountainCarContinuous",
    "Pendulum",
)  # fmt: skip
# The start of an id, the module that registers it, and the package that holds the module.
_PROVIDERS = [
    (("ALE/", "Pong", "Breakout", "SpaceInvaders", "Seaquest", "Qbert"), "ale_py", "ale-py"),
    (("MiniGrid-", "BabyAI-"), "minigrid", "minigrid"),
    (("Fetch", "Hand", "AntMaze", "PointMaze", "Adroit", "FrankaKitchen"),
     "gymnasium_robotics", "gymnasium-robotics"),
    (("highway-", "merge-", "roundabout-", "parking-"), "highway_env", "highway-env"),
    (("Panda",), "panda_gym", "panda-gym"),
    (tuple(f"{name}BulletEnv" for name in _BULLET), "pybullet_envs_gymnasium",
     "pybullet-envs-gymnasium"),
    (tuple(f"{name}NoVel-" for name in _NO_VELOCITY), "rl_zoo3.import_envs", "rl_zoo3"),
    (("gym_pusht/",), "gym_pusht", "gym-pusht"),
    (("gym_aloha/",), "gym_aloha", "gym-aloha"),
]  # fmt: skip


def package_of(module: str) -> str | None:
    """Return the package to install for a module that is missing."""
    return _PACKAGES.get(module)


def provider_of(env_id: str) -> tuple[str, str] | None:
    """Return the module that registers a Gymnasium id, and the package that holds the module."""
    for prefixes, module, package in _PROVIDERS:
        if env_id.startswith(prefixes) or (module == "ale_py" and "NoFrameskip" in env_id):
            return module, package
    return None
