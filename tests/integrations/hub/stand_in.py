"""A stand-in for the Hugging Face Hub on loopback, with as much as a download needs."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class Hub(ThreadingHTTPServer):
    """Serves what `push` was given. `variables` point a new process's `huggingface_hub` at it."""

    def __init__(self, cache):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.repositories, self.downloads = {}, []
        self.gated, self.is_down = set(), False
        self.variables = {
            "HF_ENDPOINT": f"http://127.0.0.1:{self.server_port}",
            "HF_HOME": str(cache),
            "HF_HUB_CACHE": str(cache / "hub"),
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def push(self, repository, files, branch="main"):
        """Make the files, given as bytes by name, the branch's content. Return the commit."""
        commit = hashlib.sha1(repr(sorted(files.items())).encode()).hexdigest()
        revisions = self.repositories.setdefault(repository, {})
        revisions[branch] = revisions[commit] = commit, files
        return commit

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        route = r"(?:/api/models)?/([^/]+/[^/]+)(?:/(revision|tree|resolve)/([^/]+)/?(.*))?"
        match = re.fullmatch(route, urlsplit(self.path).path)
        if self.server.is_down:
            return self._send(507, {})  # the library would retry a 503 for half a minute
        if not match or match[1] not in self.server.repositories:
            return self._send(404, {"X-Error-Code": "RepoNotFound"})
        revisions, revision = self.server.repositories[match[1]], unquote(match[3] or "main")
        if revision not in revisions:
            return self._send(404, {"X-Error-Code": "RevisionNotFound"})
        commit, files = revisions[revision]
        digests = {name: hashlib.sha1(content).hexdigest() for name, content in files.items()}
        if match[2] == "resolve" and match[1] in self.server.gated:  # its list of files is public
            return self._send(401, {"X-Error-Code": "GatedRepo"})
        if match[2] == "resolve":
            name = unquote(match[4])
            self.server.downloads += [name] * (self.command == "GET")
            return self._send(200, {"X-Repo-Commit": commit, "ETag": digests[name]}, files[name])
        tree = [
            {"type": "file", "path": n, "size": len(files[n]), "oid": digests[n]} for n in files
        ]
        about = {"id": match[1], "sha": commit, "siblings": [{"rfilename": n} for n in files]}
        self._send(200, {}, json.dumps(tree if match[2] == "tree" else about).encode())

    do_HEAD = do_GET

    def _send(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def log_message(self, *_):
        pass
