"""Two hosts on this machine, and a link between them that can be cut."""

import os
import shutil
import signal
import subprocess
from contextlib import contextmanager, suppress


def _ip(words, check=True):
    return subprocess.run(["ip", *words.split()], check=check, capture_output=True).returncode


class TwoHosts:
    """They are 192.0.2.1 and 192.0.2.2, and reach each other and nothing else."""

    def __init__(self):
        self.names = [f"lanewise-{os.getpid()}-{side}" for side in "ab"]
        self.prefixes = [["ip", "netns", "exec", name] for name in self.names]

    def kill(self, host):
        """Every process on it, as a power cut would."""
        while pids := subprocess.check_output(["ip", "netns", "pids", self.names[host]]).split():
            for pid in pids:
                with suppress(ProcessLookupError):
                    os.kill(int(pid), signal.SIGKILL)

    def set_link(self, state):
        for name in self.names:
            _ip(f"-n {name} link set wire {state}")


@contextmanager
def joined_namespaces():
    """Yields None where they cannot be made."""
    hosts = TwoHosts()
    one, two = hosts.names
    if not shutil.which("ip") or _ip(f"netns add {one}", check=False):
        yield None
        return
    try:
        _ip(f"netns add {two}")
        _ip(f"-n {one} link add wire type veth peer name wire netns {two}")
        for number, name in enumerate(hosts.names, 1):
            _ip(f"-n {name} address add 192.0.2.{number}/24 dev wire")
            _ip(f"-n {name} link set lo up")
        hosts.set_link("up")
        yield hosts
    finally:
        for name in hosts.names:
            _ip(f"netns delete {name}", check=False)
