"""Make and read CURVE keys, in ZeroMQ's own file format."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterable
from pathlib import Path

import zmq.auth
from zmq.utils import z85

from lanewise_lanes.errors import InputError

CurveKeys = tuple[bytes, bytes, bytes]  # our public and secret, the server's public


def make_keys(name: Path) -> tuple[Path, Path]:
    """Write `name`.key and `name`.key_secret, and return their paths. Neither may exist yet."""
    public, secret = Path(f"{name}.key"), Path(f"{name}.key_secret")
    if public.exists() or secret.exists():
        raise InputError(f"{public if public.exists() else secret} exists; choose another name")
    try:
        secret.parent.mkdir(parents=True, exist_ok=True)
        secret.touch(0o600, exist_ok=False)  # private before it holds anything
        zmq.auth.create_certificates(secret.parent, secret.stem)
    except OSError as error:
        raise InputError(f"cannot write {secret}: {error.strerror}") from None
    return public, secret


def read_pair(path: str) -> tuple[bytes, bytes]:
    public, secret = _read(path)
    if secret is None:
        raise InputError(f"{path} is a public key; --key takes your own .key_secret file")
    return public, secret


def read_client_keys(key: str | None, server_key: str | None) -> CurveKeys | None:
    """Return the keys that a client connects with, or None if neither file is given."""
    if key and server_key:
        return (*read_pair(key), read_public(server_key))
    if key or server_key:
        raise InputError(
            "give both --key, your secret key, and --server-key, the server's public key"
        )
    return None


def read_public(path: str | os.PathLike[str]) -> bytes:
    return _read(path)[0]


def read_allowed(paths: Iterable[str | os.PathLike[str]]) -> set[bytes]:
    """Return the public keys in these files, and in the .key files of these folders."""
    keys: set[bytes] = set()
    for path in map(Path, paths):
        files = sorted(path.glob("*.key")) if path.is_dir() else [path]
        if not files:
            raise InputError(f"--allow: {path} holds no .key file; put clients' public keys there")
        keys.update(map(read_public, files))
    return keys


def _read(path: str | os.PathLike[str]) -> tuple[bytes, bytes | None]:
    try:
        public, secret = zmq.auth.load_certificate(path)
        if all(len(z85.decode(key)) == 32 for key in (public, secret or public)):
            return public, secret
    except OSError:
        raise InputError(f"cannot read the key file {path}; check the path") from None
    except (ValueError, LookupError, struct.error):
        pass
    raise InputError(f"{path} is not a key file; make one with `lanewise keygen`")
