"""The ways in which projects play LIBERO: their limits, observations and grippers.

docs/robots.md sets them side by side.
"""

from __future__ import annotations

import math
import string
from collections.abc import Mapping
from inspect import signature
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces

from lanewise_lanes.adapters import AdapterContext, Resize
from lanewise_lanes.plugins import InputError, suggest

MAIN_CAMERA, WRIST_CAMERA = "agentview_image", "robot0_eye_in_hand_image"

_LONGEST_SIDE = 4096
_TEXT = spaces.Text(4096, min_length=0, charset=string.printable)


class Protocol:
    """What most projects share. The arguments of a subclass are the protocol's `--env-arg`s."""

    limits: ClassVar[Mapping[str, int]] = {
        "spatial": 220, "object": 280, "goal": 300, "10": 520, "90": 400,
    }  # fmt: skip
    execute: int | None = None  # how many actions of a server's chunk are played
    height = width = 256
    has_start_states = True
    settling_steps = 10
    is_absolute = False
    loads_before_reset = 1  # how often the project has loaded the scene before its first episode
    gripper = "passed on"
    action_space: spaces.Space[Any] = spaces.Box(-1, 1, (7,), np.float32)

    def observation(self, raw: Mapping[str, Any], prompt: str, controller: Any) -> dict[str, Any]:
        """Return what the project's agents see of LIBERO's observation."""
        raise NotImplementedError

    def action(self, action: Any) -> Any:
        """Return the seven numbers for LIBERO, whose gripper opens at -1 and closes at 1."""
        return action

    def observation_space(self) -> spaces.Space[Any]:
        raise NotImplementedError

    def describe(self) -> str:
        start = "start state k % 50" if self.has_start_states else "a random start"
        return (
            f"{start}, {self.settling_steps} settling steps, images of {self.height}x{self.width}, "
            f"{'absolute' if self.is_absolute else 'relative'} actions, gripper {self.gripper}"
        )

    def _image_space(self) -> spaces.Space[Any]:
        return spaces.Box(0, 255, (self.height, self.width, 3), np.uint8)


class LeRobotProtocol(Protocol):
    """As `lerobot-eval` plays it. The arguments are named as in LeRobot's configuration."""

    limits: ClassVar[Mapping[str, int]] = {**Protocol.limits, "spatial": 280}
    loads_before_reset = 2

    def __init__(
        self,
        observation_height: int = 360,
        observation_width: int = 360,
        control_mode: str = "relative",
        camera_name_mapping: Mapping[str, str] | None = None,
        init_states: bool = True,
    ) -> None:
        if control_mode not in ("relative", "absolute"):
            raise InputError(f"control_mode is {control_mode!r}; it must be relative or absolute")
        if not all(0 < side <= _LONGEST_SIDE for side in (observation_height, observation_width)):
            raise InputError(f"observation_height and _width must be 1 to {_LONGEST_SIDE}")
        names = camera_name_mapping or {MAIN_CAMERA: "image", WRIST_CAMERA: "image2"}
        if not isinstance(names, Mapping) or set(names) != {MAIN_CAMERA, WRIST_CAMERA}:
            raise InputError(f"camera_name_mapping must name {MAIN_CAMERA} and {WRIST_CAMERA}")
        self.height, self.width = observation_height, observation_width
        self.is_absolute, self.has_start_states = control_mode == "absolute", init_states
        self._cameras = {f"observation.images.{names[c]}": c for c in (MAIN_CAMERA, WRIST_CAMERA)}

    def observation(self, raw: Mapping[str, Any], prompt: str, controller: Any) -> dict[str, Any]:
        # LeRobot works the angle out in float32, which changes its last bits.
        quaternion = np.asarray(raw["robot0_eef_quat"], np.float32)
        w = np.clip(quaternion[3:], -1, 1)
        sine = np.sqrt(1 - w * w)
        rotation = quaternion[:3] * (2 * np.arccos(w) / sine) if sine[0] else np.zeros(3)
        return {
            **{key: upright(raw[camera]) for key, camera in self._cameras.items()},
            "observation.state": _state(raw, rotation).astype(np.float32),
            "task": prompt,
            "env_type": "libero",
        }

    def observation_space(self) -> spaces.Space[Any]:
        images = {key: self._image_space() for key in self._cameras}
        state = _numbers(8, np.float32)
        return _dict({**images, "observation.state": state, "task": _TEXT, "env_type": _TEXT})


class OpenpiProtocol(Protocol):
    """As openpi's `examples/libero/main.py` plays it."""

    execute = 5
    _SIDE = 224

    def __init__(self) -> None:
        self._resize: Resize | None = None  # it needs Pillow, which the driver may lack

    def observation(self, raw: Mapping[str, Any], prompt: str, controller: Any) -> dict[str, Any]:
        self._resize = self._resize or Resize(self._SIDE, self._SIDE, pad=True)
        observation = {
            "observation/image": upright(raw[MAIN_CAMERA]),
            "observation/wrist_image": upright(raw[WRIST_CAMERA]),
            "observation/state": _state(raw, _axis_angle(raw["robot0_eef_quat"])),
            "prompt": prompt,
        }
        return dict(self._resize.observation(observation, AdapterContext("", 0)))

    def action(self, action: Any) -> Any:
        return np.asarray(action).tolist()

    def observation_space(self) -> spaces.Space[Any]:
        image = spaces.Box(0, 255, (self._SIDE, self._SIDE, 3), np.uint8)
        images = {"observation/image": image, "observation/wrist_image": image}
        return _dict({**images, "observation/state": _numbers(8), "prompt": _TEXT})

    def describe(self) -> str:
        return f"{super().describe()}; images are sent as {self._SIDE}x{self._SIDE}"


_GR00T_PARTS = ("x", "y", "z", "roll", "pitch", "yaw", "gripper")
_GR00T_PROMPT = "annotation.human.action.task_description"


class Gr00tProtocol(Protocol):
    """As `gr00t/eval/sim/LIBERO` of GR00T N1.6 and N1.7 plays it, with its README's flags."""

    limits: ClassVar[Mapping[str, int]] = dict.fromkeys(Protocol.limits, 720)
    execute = 8
    has_start_states = False
    settling_steps = 0
    gripper = "closed below 0.5 and open above"
    action_space = spaces.Dict(
        [(f"action.{part}", spaces.Box(-1, 1, (1,), np.float32)) for part in _GR00T_PARTS]
    )
    _prompt_space: spaces.Space[Any] = _TEXT

    def observation(self, raw: Mapping[str, Any], prompt: str, controller: Any) -> dict[str, Any]:
        state = _state(raw, _axis_angle(raw["robot0_eef_quat"]))
        parts = np.split(state, range(1, len(_GR00T_PARTS)))
        return {
            "video.image": upright(raw[MAIN_CAMERA]),
            "video.wrist_image": upright(raw[WRIST_CAMERA]),
            **{f"state.{name}": part for name, part in zip(_GR00T_PARTS, parts)},
            _GR00T_PROMPT: prompt,
        }

    def action(self, action: Any) -> Any:
        joined = np.concatenate([action[f"action.{part}"] for part in _GR00T_PARTS])
        joined[-1] = np.sign(1 - 2 * joined[-1])
        return joined

    def observation_space(self) -> spaces.Space[Any]:
        images = {key: self._image_space() for key in ("video.image", "video.wrist_image")}
        state = {f"state.{part}": _numbers(1 + (part == "gripper")) for part in _GR00T_PARTS}
        return _dict({**images, **state, _GR00T_PROMPT: self._prompt_space})


class Gr00tN15Protocol(Gr00tProtocol):
    """As `examples/Libero/eval` of GR00T N1.5 plays it."""

    limits: ClassVar[Mapping[str, int]] = {**Protocol.limits, "goal": 600, "10": 1000}
    execute = 1
    has_start_states = True
    settling_steps = 10
    _prompt_space = spaces.Sequence(_TEXT)

    def observation(self, raw: Mapping[str, Any], prompt: str, controller: Any) -> dict[str, Any]:
        return {**super().observation(raw, prompt, controller), _GR00T_PROMPT: [prompt]}

    def action(self, action: Any) -> Any:
        return super().action(action).astype(np.float32).tolist()


class VlaEvalProtocol(Protocol):
    """As vla-eval's `LIBEROBenchmark` plays it. The arguments are those that its servers set."""

    gripper = "open below 0 and closed otherwise"

    def __init__(
        self,
        send_wrist_image: bool = False,
        send_state: bool = False,
        absolute_action: bool = False,
        quat_no_antipodal: bool = False,
        num_steps_wait: int = 10,
    ) -> None:
        self.is_absolute, self.settling_steps = absolute_action, num_steps_wait
        self._cameras = {"agentview": MAIN_CAMERA}
        if send_wrist_image:
            self._cameras["wrist"] = WRIST_CAMERA
        self._sends_state = send_state
        self._rotation = _axis_angle if quat_no_antipodal else _shortest_axis_angle

    def observation(self, raw: Mapping[str, Any], prompt: str, controller: Any) -> dict[str, Any]:
        images = {key: upright(raw[camera]) for key, camera in self._cameras.items()}
        observation: dict[str, Any] = {"images": images, "task_description": prompt}
        if self._sends_state:
            from scipy.spatial.transform import Rotation  # robosuite needs it too

            rotation = self._rotation(raw["robot0_eef_quat"]).astype(np.float32)
            observation["states"] = _state(raw, rotation)
            aimed = Rotation.from_matrix(controller.ee_ori_mat).as_rotvec()
            parts = controller.ee_pos, aimed, raw["robot0_gripper_qpos"]
            observation["controller_states"] = np.concatenate(parts).astype(np.float32)
        return observation

    def action(self, action: Any) -> Any:
        *arm, gripper = np.asarray(action).tolist()
        return [*arm, -1.0 if gripper < 0 else 1.0]

    def observation_space(self) -> spaces.Space[Any]:
        images = _dict({key: self._image_space() for key in self._cameras})
        states = {"states": _numbers(8), "controller_states": _numbers(8, np.float32)}
        parts = {"images": images, "task_description": _TEXT}
        return _dict({**parts, **states} if self._sends_state else parts)

    def describe(self) -> str:
        seen = [*self._cameras, *["the state"] * self._sends_state]
        return f"{super().describe()}; the agent sees {' and '.join(seen)}"


PROTOCOLS: dict[str, type[Protocol]] = {
    "lerobot": LeRobotProtocol,
    "openpi": OpenpiProtocol,
    "gr00t-n1.5": Gr00tN15Protocol,
    "gr00t-n1.6": Gr00tProtocol,
    "gr00t-n1.7": Gr00tProtocol,
    "vla-eval": VlaEvalProtocol,
}


def defaults_of(name: Any) -> dict[str, Any]:
    """Return the arguments that the protocol takes, with their defaults."""
    if not (isinstance(name, str) and name in PROTOCOLS):
        raise InputError(f"there is no LIBERO protocol {name!r}; use one of {', '.join(PROTOCOLS)}")
    return {key: each.default for key, each in signature(PROTOCOLS[name]).parameters.items()}


def make_protocol(name: Any, arguments: Mapping[str, Any]) -> Protocol:
    defaults = defaults_of(name)
    for key, value in arguments.items():
        if key not in defaults:
            hint = suggest(key, defaults) or f" It takes {', '.join(['protocol', *defaults])}."
            raise InputError(f"LIBERO's protocol {name} has no argument {key!r}.{hint}")
        kind = type(defaults[key])
        if kind in (bool, int) and (type(value) is not kind or value < 0):
            wanted = "true or false" if kind is bool else "a whole number"
            raise InputError(f"--env-arg {key} is {value!r:.80}; it must be {wanted}")
    return PROTOCOLS[name](**arguments)


def upright(image: Any) -> Any:
    """Turn a camera's image by 180 degrees, as in the data that policies are trained on."""
    return np.ascontiguousarray(image[::-1, ::-1])


def _state(raw: Mapping[str, Any], rotation: Any) -> Any:
    return np.concatenate([raw["robot0_eef_pos"], rotation, raw["robot0_gripper_qpos"]])


def _axis_angle(quaternion: Any) -> Any:
    """Return an xyzw quaternion's rotation vector. Its length, up to 2π, keeps the sign of w."""
    w = min(max(quaternion[3], -1.0), 1.0)
    sine = np.sqrt(1.0 - w * w)
    return quaternion[:3] * 2.0 * math.acos(w) / sine if sine else np.zeros(3)


def _shortest_axis_angle(quaternion: Any) -> Any:
    return _axis_angle(-quaternion if quaternion[3] < 0 else quaternion)


def _numbers(count: int, dtype: Any = np.float64) -> spaces.Space[Any]:
    return spaces.Box(-np.inf, np.inf, (count,), dtype)


def _dict(parts: Mapping[str, spaces.Space[Any]]) -> spaces.Space[Any]:
    return spaces.Dict(list(parts.items()))  # given a dict, it would sort the keys
