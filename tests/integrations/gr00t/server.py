"""Serve a tiny model through Isaac-GR00T's own server and policy classes, from a checkout.

    python -m tests.integrations.gr00t.server CHECKOUT KIND

It prints its address. KIND is `nested`, `flat`, `history` (flat, and sees two steps) or
`undeclared` (it has no modality config). Only the network is ours: the codec, the server's loop and
the checks of observations and actions are the checkout's.
"""

import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import zmq

TEXT_KEY = "annotation.human.action.task_description"
CHUNK = 4
# These serve only the real network and its training, and need many more packages.
NOT_IMPORTED = (
    "gr00t.data.interfaces",
    "gr00t.data.schema",
    "gr00t.data.transform",
    "gr00t.data.transform.base",
    "gr00t.model.gr00t_n1",
    "gr00t.utils.video",
    "huggingface_hub",
    "huggingface_hub.errors",
    "transformers",
)


def chunk_for(frames, states, text):
    """One row's actions, which every input changes. No operation here depends on the CPU."""
    ramp = np.arange(CHUNK * 2).reshape(CHUNK, 2) / 64
    seen = int(frames[0, 0, 1, 2]) + 2 * int(frames[-1, 1, 0, 0]) + len(text)
    return (ramp - states[0] / 4 - states[-1] / 2 + seen / 1024).astype(np.float32)


def actions_for(videos, states, texts, prefix=""):
    chunks = np.stack(list(map(chunk_for, videos, states, texts)))
    return {f"{prefix}x": chunks[..., :1], f"{prefix}y": chunks[..., 1:]}


def modalities(config_class, kind, prefixed):
    steps = [-2, 0] if kind == "history" else [0]

    def config(name, keys, indices):
        keys = [f"{name}.{key}" for key in keys] if prefixed and name != "language" else keys
        return name, config_class(delta_indices=indices, modality_keys=keys)

    return dict(
        [
            config("video", ["front"], steps),
            config("state", ["arm"], steps),
            config("action", ["x", "y"], list(range(CHUNK))),
            config("language", [TEXT_KEY], [0]),
        ]
    )


def n15_server(kind):
    from gr00t.data.dataset import ModalityConfig
    from gr00t.eval.robot import RobotInferenceServer
    from gr00t.model.policy import Gr00tPolicy

    def network(seen):
        assert seen["video.front"].ndim == 5
        texts = seen[TEXT_KEY].ravel()
        return actions_for(seen["video.front"], seen["state.arm"], texts, "action.")

    policy = object.__new__(Gr00tPolicy)
    policy._modality_config = {} if kind == "undeclared" else modalities(ModalityConfig, kind, True)
    policy.apply_transforms = policy._get_unnormalized_action = lambda value: value
    policy._get_action_from_normalized_input = network
    return RobotInferenceServer(policy, host="127.0.0.1", port="*")


def later_server(kind):
    from gr00t.data.types import ModalityConfig
    from gr00t.policy.gr00t_policy import Gr00tPolicy, Gr00tSimPolicyWrapper
    from gr00t.policy.server_client import PolicyServer

    def network(observation, options=None):
        texts = [text for (text,) in observation["language"][TEXT_KEY]]
        return actions_for(observation["video"]["front"], observation["state"]["arm"], texts), {}

    policy = object.__new__(Gr00tPolicy)
    policy.strict, policy.language_key, policy._get_action = True, TEXT_KEY, network
    policy.modality_configs = modalities(ModalityConfig, kind, False)
    if kind != "nested":
        policy = Gr00tSimPolicyWrapper(policy)
    if kind == "undeclared":
        policy = SimpleNamespace(get_action=policy.get_action, reset=policy.reset)
    return PolicyServer(policy, host="127.0.0.1", port="*")


if __name__ == "__main__":
    checkout, kind = Path(sys.argv[1]), sys.argv[2]
    sys.path.insert(0, str(checkout))
    sys.modules.update({name: MagicMock() for name in NOT_IMPORTED})
    server = (later_server if (checkout / "gr00t" / "policy").is_dir() else n15_server)(kind)
    print(server.socket.getsockopt_string(zmq.LAST_ENDPOINT), flush=True)
    server.run()
