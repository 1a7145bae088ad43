"""Steps for `--adapter`, which maps an environment's observations and actions to a policy's.

An adapter is one step or a list of them. Observations go through the list in order, and actions in
reverse. A step has `observation(value, context)`, `action(value, context)` or both; a plain
function maps observations. examples/adapter.py has an example.
"""

from lanewise_lanes.adapters import (
    AdapterContext,
    AddText,
    ChannelsFirst,
    ClipActions,
    FrameStack,
    JoinActions,
    Pick,
    Rename,
    Resize,
    ReverseChannels,
    ScaleActions,
)

__all__ = [
    "AdapterContext",
    "AddText",
    "ChannelsFirst",
    "ClipActions",
    "FrameStack",
    "JoinActions",
    "Pick",
    "Rename",
    "Resize",
    "ReverseChannels",
    "ScaleActions",
]
