"""LIBERO's suites, as `libero:spatial`, and their tasks, as `libero:spatial/3`."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, redirect_stdout, suppress
from dataclasses import replace
from functools import partial
from typing import Any, Callable

import gymnasium
import numpy as np

from lanewise_lanes.integrations.libero import physics as libero_mujoco
from lanewise_lanes.integrations.libero.protocols import (
    MAIN_CAMERA,
    defaults_of,
    make_protocol,
    upright,
)
from lanewise_lanes.plugins import InputError, Listing, Request
from lanewise_lanes.simulators.rendering import advice, prefer_headless_gl
from lanewise_lanes.system.faults import user_traceback

TASKS_IN = {"spatial": 10, "object": 10, "goal": 10, "10": 10, "90": 90}
START_STATES = 50

_USUAL_PROTOCOL = "lerobot"
_PROTOCOL_OF_AGENT = {"openpi": "openpi", "gr00t": "gr00t-n1.7", "vla-eval": "vla-eval"}
_STAY_OPEN = [0, 0, 0, 0, 0, 0, -1]
_NO_ASSETS = (
    "LIBERO's meshes and textures are missing ({}). hf-libero fetches them from the Hugging Face "
    "Hub when it first runs; on a machine that cannot reach it, copy ~/.cache/libero/assets from "
    "one that can"
)


def list_tasks(request: Request, server: Mapping[str, Any] | None = None) -> Listing:
    """List the tasks under the protocol of the agent's project, unless the user names another."""
    arguments = request.arguments
    numbers, limit = arguments.pop("task_ids", None), arguments.pop("episode_length", None)
    if limit is not None and not (type(limit) is int and limit > 0):
        raise InputError(f"--env-arg episode_length is {limit!r:.80}; it must be a number of steps")
    usual = _PROTOCOL_OF_AGENT.get(request.agent or "", _USUAL_PROTOCOL)
    if server and request.agent == "gr00t":
        usual = f"gr00t-{server['version']}"
    name = arguments.pop("protocol", usual)
    arguments.pop(libero_mujoco.ARGUMENT, None)  # not the protocol's; it still reaches the lanes
    if name == "vla-eval":
        asked, defaults = (server or {}).get("observation_params", {}), defaults_of(name)
        arguments = {**{key: asked.get(key, each) for key, each in defaults.items()}, **arguments}
        limit = limit or asked.get("max_steps")
    protocol = make_protocol(name, arguments)
    chosen = _chosen(request.name, numbers)
    is_chunked = request.agent in ("openpi", "gr00t")
    shared = {
        "episodes": START_STATES,
        "env_arg": {"protocol": name, **arguments, "task_ids": None, "episode_length": None},
        "execute": protocol.execute if is_chunked else None,
    }
    limits = {
        suite: request.settings.get("max_steps") or limit or protocol.limits[suite]
        for suite, _ in chosen.values()
    }
    listing = Listing(
        {
            key: {"env": f"libero:{suite}/{number}", "max_steps": limits[suite], **shared}
            for key, (suite, number) in chosen.items()
        },
        suite=f"libero_{next(iter(limits))}" if len(limits) == 1 else None,
    )
    if request.agent in ("gr00t", "vla-eval") and server is None:
        note = "LIBERO's protocol and step limits follow from what the server says of itself"
        return replace(listing, notes=[note], for_server=partial(list_tasks, request))
    steps = " and ".join(f"{limits[suite]} steps in {suite}" for suite in limits)
    return replace(listing, notes=[f"LIBERO's protocol is {name}: {steps}, {protocol.describe()}"])


def _chosen(name: str, numbers: Any) -> dict[str, tuple[str, int]]:
    """Return the suite and number of each task that the name and `task_ids` choose, by key."""
    if "/" in name:
        return {"": _task_named(name)}
    suites = [_suite_named(each) for each in name.split(",")]
    numbers = [numbers] if isinstance(numbers, int) else numbers
    if numbers is not None and not (isinstance(numbers, (list, tuple)) and numbers):
        raise InputError(f"--env-arg task_ids is {numbers!r:.80}; it must be a list of numbers")
    return {
        f"{suite}/{number}" if len(suites) > 1 else str(number): _task_named(f"{suite}/{number}")
        for suite in suites
        for number in numbers or range(TASKS_IN[suite])
    }


def _suite_named(name: str) -> str:
    suite = name.strip().lower().removeprefix("libero_")
    if (suite := "10" if suite == "long" else suite) not in TASKS_IN:
        raise InputError(f"LIBERO has no suite {name!r}; use one of {', '.join(TASKS_IN)}")
    return suite


def _task_named(name: str) -> tuple[str, int]:
    given, _, number = name.partition("/")
    suite = _suite_named(given)
    if number not in map(str, range(TASKS_IN[suite])):
        raise InputError(
            f"libero:{name} is not one task; those of that suite are libero:{suite}/0 to "
            f"libero:{suite}/{TASKS_IN[suite] - 1}"
        )
    return suite, int(number)


def find(name: str) -> Callable[..., LiberoEnv]:
    suite, number = _task_named(name)
    prefer_headless_gl()
    try:
        with _explaining_the_renderer():
            import libero.libero.envs  # noqa: F401
    except ModuleNotFoundError as error:
        raise InputError(
            f"LIBERO needs the module {error.name}, which {sys.executable} lacks: pip install "
            "hf-libero, or give --lane-python a Python that has it"
        ) from None
    return partial(LiberoEnv, suite, number)


class LiberoEnv(gymnasium.Env[Any, Any]):
    """One LIBERO task. It ends at its first success, and has no step limit of its own.

    Episode `k` starts from state `k % 50`, unless the reset option `start_state` names another.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012
    lanewise_episode = 0

    def __init__(
        self,
        suite: str,
        number: int,
        /,
        protocol: str = _USUAL_PROTOCOL,
        render_mode: str | None = None,
        any_mujoco: bool = False,
        **arguments: Any,
    ) -> None:
        from libero.libero import benchmark, config_file, get_libero_path

        libero_mujoco.check_mujoco(any_mujoco)
        self.render_mode = render_mode
        self._protocol = make_protocol(protocol, arguments)
        self.observation_space = self._protocol.observation_space()
        self.action_space = self._protocol.action_space
        with redirect_stdout(None):  # it prints the order of its tasks
            tasks = benchmark.get_benchmark_dict()[f"libero_{suite}"]()
        task = tasks.get_task(number)
        scene = os.path.join(get_libero_path("bddl_files"), task.problem_folder, task.bddl_file)
        if not os.path.exists(scene):
            raise InputError(
                f"LIBERO's settings in {config_file} lead to {scene}, which is missing; delete "
                "that file of settings, and LIBERO will write it again"
            )
        self._prompt = task.language
        self._start_states = tasks.get_task_init_states(number)
        self._simulator = _build(scene, self._protocol.height, self._protocol.width)
        self._samplers = list(self._simulator.env.object_property_initializers)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        simulator, protocol = self._simulator, self._protocol
        if seed is not None:
            simulator.seed(seed % 2**32)  # it places the fixtures, which no start state holds
        # Each reset adds the samplers of drawers and knobs again. They would use up more of the
        # seed's numbers, and so move the fixtures, the more episodes this simulator had played.
        simulator.env.object_property_initializers[:] = self._samplers * protocol.loads_before_reset
        info: dict[str, Any] = {"is_success": False}
        if protocol.has_start_states:
            info["start_state"] = self._start_state(options)
        # Only the last observation is kept, and drawing is much of the cost of the others.
        with _without_drawing() if protocol.settling_steps else nullcontext():
            # The outer `reset` swallows every error, and tries again for ever.
            raw = _until_placed(simulator.env.reset)
            if protocol.has_start_states:
                raw = simulator.set_init_state(self._start_states[info["start_state"]])
            for _ in range(protocol.settling_steps - 1):
                simulator.step(_STAY_OPEN)
        if protocol.settling_steps:
            raw = simulator.step(_STAY_OPEN)[0]
        for robot in simulator.robots:
            robot.controller.use_delta = not protocol.is_absolute
        return self._observation(raw), info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        raw, reward, is_success, _ = self._simulator.step(self._protocol.action(action))
        is_success = bool(is_success)
        return self._observation(raw), reward, is_success, False, {"is_success": is_success}

    def render(self) -> Any:
        return upright(self._frame)

    def close(self) -> None:
        if hasattr(self._simulator, "env"):  # closing removes it
            self._simulator.close()

    def _start_state(self, options: Any) -> int:
        count = len(self._start_states)
        number = (options or {}).get("start_state", self.lanewise_episode % count)
        if not (isinstance(number, (int, np.integer)) and 0 <= number < count):
            raise InputError(f"start_state is {number!r:.80}; it must be 0 to {count - 1}")
        return int(number)

    def _observation(self, raw: Mapping[str, Any]) -> dict[str, Any]:
        self._frame = raw[MAIN_CAMERA]
        return self._protocol.observation(raw, self._prompt, self._simulator.robots[0].controller)


def _build(scene: str, height: int, width: int) -> Any:
    from libero.libero.envs import OffScreenRenderEnv

    build = partial(
        OffScreenRenderEnv,
        bddl_file_name=scene,
        camera_heights=height,
        camera_widths=width,
        ignore_done=True,  # or robosuite raises after 1,000 steps, the settling ones included
    )
    with _explaining_the_renderer(), _without_drawing():
        try:
            return _until_placed(build)
        except (FileNotFoundError, ValueError) as error:  # MuJoCo raises the second
            if "assets" not in str(error):
                raise
            raise InputError(_NO_ASSETS.format(" ".join(str(error).split()))) from None


def _until_placed(place: Callable[[], Any]) -> Any:
    """Call `place` until it finds room for the scene's objects."""
    from robosuite.utils.errors import RandomizationError

    while True:
        with suppress(RandomizationError):
            return place()


@contextmanager
def _without_drawing() -> Iterator[None]:
    """Give all cameras black images. The class is changed, as a reset makes a new instance."""
    from robosuite.utils.binding_utils import MjSim

    draw = MjSim.render
    MjSim.render = lambda _, width, height, **__: np.zeros((height, width, 3), np.uint8)
    try:
        yield
    finally:
        MjSim.render = draw


@contextmanager
def _explaining_the_renderer() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) or "GL" not in user_traceback(error):
            raise
        hint = advice("mujoco GL")  # which the traceback of a failed import need not name
        raise InputError(f"LIBERO cannot render here ({error}).{hint}") from None
