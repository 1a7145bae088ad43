"""Map observations and actions. A lane in another Python imports `lanewise.adapters` from here."""

from lanewise_lanes.adapters.chain import AdapterContext
from lanewise_lanes.adapters.steps import (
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
