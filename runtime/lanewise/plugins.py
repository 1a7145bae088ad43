"""All that a plug-in imports. docs/plugins.md has the contract.

A lane in another Python has this module too, but for `WebSocketClient`, which runs in the driver.
"""

from typing import TYPE_CHECKING

from lanewise_lanes.plugins import *  # noqa: F403

if TYPE_CHECKING:
    from lanewise.inference.websocket import WebSocketClient as WebSocketClient
else:

    def __getattr__(name):
        if name != "WebSocketClient":
            raise AttributeError(f"module 'lanewise.plugins' has no attribute {name!r}")
        from lanewise.inference.websocket import WebSocketClient  # it needs an extra

        return WebSocketClient
