"""Check an observation against the inputs that a vla-eval server declares in its `hello`.

Most of its models put black images, a zero state or an empty prompt in place of what is missing,
and answer as usual. The declared names are not the observation's keys: cameras are read from
`images`, mostly by their order, the prompt from `task_description`, and the state from `states`
or `state`.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np

from lanewise.experiment.names import stored
from lanewise.inference import foreign
from lanewise.inference.wanted_inputs import Wanted, as_numbers, described, require
from lanewise_lanes.wire.codec import WireError

_IMAGE, _LANGUAGE = "rgb_hwc_uint8", "language"
_BUILT_BY_SERVER = "rot6d_interleaved_proprio_20d"  # X-VLA makes it of a state of any size
_STATE_KEYS = ("states", "state", "controller_states")
_CHECKED_PARAMS = ("send_state", "send_wrist_image")


class _Spec(msgspec.Struct):
    name: str = ""
    dims: int = 0
    format: str = "raw"
    accepts: list[str] | None = None


class DeclaredInputs(msgspec.Struct):
    """The part of a `hello` that says what the model takes and gives."""

    observation_spec: dict[str, _Spec] = {}
    observation_params: dict[str, Any] = {}
    action_spec: dict[str, _Spec] = {}

    @classmethod
    def read(cls, hello: dict[Any, Any]) -> DeclaredInputs:
        try:
            return msgspec.convert({k: v for k, v in hello.items() if v and type(k) is str}, cls)
        except msgspec.ValidationError as error:
            raise WireError(f"its hello is malformed: {error}") from None

    def for_benchmarks(self) -> dict[str, Any]:
        """Return the parts by which a benchmark is set up, as JSON holds them."""
        parts = {"observation_params": self.observation_params, "action_spec": self.action_spec}
        return msgspec.json.decode(msgspec.json.encode(parts, enc_hook=stored))  # type: ignore[no-any-return]

    def check(self, server: str, observation: Any, env_arguments: Mapping[str, Any]) -> list[str]:
        """Raise `InputError` if the observation lacks an input. Return the doubts that remain."""
        sent, specs = foreign.as_map(observation), dict(self.observation_spec)
        if env_arguments.get("send_state") is False:  # some declare a state that they never use
            specs = dict(each for each in specs.items() if not _is_state(each))
        cameras = [key for key, spec in specs.items() if spec.format == _IMAGE]
        if self.observation_params.get("send_wrist_image") and len(cameras) < 2:
            first = cameras[0] if cameras else "image"
            cameras = [first, "wrist"] if first != "wrist" else ["image", first]
        if self.observation_params.get("send_state") and not any(map(_is_state, specs.items())):
            specs["state"] = _Spec()
        images = sent["images"] if isinstance(sent.get("images"), Mapping) else {}
        wanted = _cameras(cameras, images)
        for key, spec in specs.items():
            if spec.format == _LANGUAGE:
                wanted.append(_prompt(sent.get("task_description")))
            elif spec.format != _IMAGE:
                keys = (*_STATE_KEYS, key) if _is_state((key, spec)) else (key,)
                wanted.append(_numbers(next((k for k in keys if k in sent), key), spec, sent))
        require(server, wanted, observation)
        return self._doubts(cameras, list(map(str, images)), env_arguments)

    def _doubts(
        self, cameras: list[str], given: list[str], applied: Mapping[str, Any]
    ) -> list[str]:
        doubts = []
        if cameras and len(given) > 1 and _is_on_wrist(given[0]) and not _is_on_wrist(cameras[0]):
            doubts.append(
                f"the first of the images is {given[0]!r}, and most vla-eval models take the first "
                "as the main camera; put them in the model's order with an adapter"
            )
        asked = {
            key: value
            for key, value in self.observation_params.items()
            if key not in _CHECKED_PARAMS and stored(value) != stored(applied.get(key))
        }
        if asked:
            doubts.append(
                f"the vla-eval server asks its benchmark for {asked!r:.300}, which is not among "
                "the environment's arguments; check that it is set up in that way"
            )
        return doubts


def _is_state(entry: tuple[str, _Spec]) -> bool:
    key, spec = entry
    return key in _STATE_KEYS or spec.name == "state"


def _is_on_wrist(camera: str) -> bool:
    return "wrist" in camera or "in_hand" in camera


def _cameras(cameras: list[str], images: Mapping[Any, Any]) -> list[Wanted]:
    """Pair each camera with the image of its name, or else with the next of another name."""
    others = (key for key in images if key not in cameras)
    wanted = []
    for camera in cameras:
        key = camera if camera in images else next(others, camera)
        image, problem = images.get(key), None
        if image is None:
            problem = "is missing; it is an RGB image, uint8 [height, width, 3]"
        elif not (
            isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.shape[2:] == (3,)
        ):
            problem = f"is {described(image)}, not uint8 [height, width, 3]"
        wanted.append(Wanted(("images", key), "image", problem))
    return wanted


def _prompt(text: Any) -> Wanted:
    problem = None
    if not (isinstance(text, str) and text.strip()):
        problem = f"is {'missing' if text is None else described(text)}; it is the prompt, as text"
    return Wanted(("task_description",), "text", problem)


def _numbers(key: str, spec: _Spec, sent: dict[Any, Any]) -> Wanted:
    value, problem = sent.get(key), None
    size = 0 if spec.accepts or spec.format == _BUILT_BY_SERVER else spec.dims
    form = f"{size} numbers" if size else "numbers"
    form += f" ({spec.format})" if spec.format != "raw" else ""
    array = as_numbers(value)
    if key not in sent:
        problem = f"is missing; it holds {form}, or None for a model that was trained without it"
    elif value is not None and size and (array is None or array.size != size):
        problem = f"is {described(value)}, not {form}"
    return Wanted((key,), "numbers", problem)
