"""Serve a follower's page on loopback, to whoever has the random token in its address.

No path of a request is ever looked up on the disk.
"""

from __future__ import annotations

import json
import re
import secrets
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from typing import Any

from lanewise.reports.watch.follower import Follower

ADDRESS = "127.0.0.1"

# A page of another site can reach loopback under that site's own name. Any port is allowed, since
# an SSH tunnel may change it.
_OWN_HOST = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:[0-9]+)?", re.IGNORECASE)
_VIDEO = re.compile(r"/videos/([0-9]{1,9})/episode-([0-9]{1,18})\.mp4")
_RANGE = re.compile(r"bytes=([0-9]{1,18})-([0-9]{0,18})")
_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class Server(ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True

    def __init__(self, follower: Follower, port: int) -> None:
        """Listen on the port, or on a free one if it is 0."""
        self.follower = follower
        # It is in the path, as a cookie would go to every other port of this machine too.
        self.token = secrets.token_hex(24)
        super().__init__((ADDRESS, port), _Handler)

    @property
    def url(self) -> str:
        return f"http://{ADDRESS}:{self.server_address[1]}/{self.token}/"


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 60

    def handle(self) -> None:
        with suppress(ConnectionError):  # a browser hangs up whenever it likes
            super().handle()

    def do_GET(self) -> None:
        follower = self.server.follower
        token, slash, rest = self.path.partition("?")[0].removeprefix("/").partition("/")
        path = slash + rest
        if not _OWN_HOST.fullmatch(self.headers.get("Host", "")):
            self.send_error(HTTPStatus.FORBIDDEN, "Address the request to localhost or 127.0.0.1")
        elif not secrets.compare_digest(token.encode(), self.server.token.encode()):
            self.send_error(HTTPStatus.FORBIDDEN, "Open the whole address that watch has printed")
        elif not path:  # the page's links are relative, and so need the last slash
            self._begin(HTTPStatus.FOUND, "text/plain", 0, {"Location": f"/{token}/"})
        elif path == "/":
            self._send("text/html; charset=utf-8", follower.page().encode(errors="replace"))
        elif path == "/news":
            self._send("application/json", json.dumps(follower.news()).encode())
        elif (found := _VIDEO.fullmatch(path)) and (
            video := follower.video(int(found[1]), int(found[2]))
        ):
            self._send_video(video)
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _send_video(self, path: Path) -> None:
        """Send the file, or the part of it that a player asks for in order to seek."""
        try:
            size, file = path.stat().st_size, path.open("rb")
        except OSError:
            return self.send_error(HTTPStatus.NOT_FOUND)
        with file:
            start, end, status, headers = 0, size, HTTPStatus.OK, {"Accept-Ranges": "bytes"}
            if part := _RANGE.fullmatch(self.headers.get("Range", "")):
                start, end = int(part[1]), min(int(part[2] or size) + 1, size)
                if start >= end:
                    return self.send_error(HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE)
                status = HTTPStatus.PARTIAL_CONTENT
                headers["Content-Range"] = f"bytes {start}-{end - 1}/{size}"
            self._begin(status, "video/mp4", end - start, headers)
            self.connection.sendfile(file, start, end - start or None)

    def _send(self, kind: str, body: bytes) -> None:
        self._begin(HTTPStatus.OK, kind, len(body), {})
        self.wfile.write(body)

    def _begin(self, status: HTTPStatus, kind: str, length: int, more: dict[str, str]) -> None:
        self.send_response(status)
        own = {"Content-Type": kind, "Content-Length": str(length)}
        for name, value in {**_HEADERS, **own, **more}.items():
            self.send_header(name, value)
        self.end_headers()
