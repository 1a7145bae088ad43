"""Skip a test that needs what is not there. With LANEWISE_ALL_EXTRAS set, it fails instead."""

import importlib.util
import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
ZOO = ROOT.parent / "shared" / "zoo"

needs_zoo = pytest.mark.skipif(not ZOO.is_dir(), reason="the zoo is not in ../shared")
makes_namespaces = pytest.mark.skipif(
    not os.environ.get("LANEWISE_ALL_EXTRAS"),
    reason="makes network namespaces; set LANEWISE_ALL_EXTRAS to allow that",
)


def needs(*modules):
    missing = [name for name in modules if importlib.util.find_spec(name) is None]
    may_skip = not os.environ.get("LANEWISE_ALL_EXTRAS")
    return pytest.mark.skipif(bool(missing) and may_skip, reason=f"needs {', '.join(missing)}")


def needs_python(variable, module="numpy"):
    """One of the simulators' own virtual environments, which .ci/run builds."""
    python = os.environ.get(variable)
    has_it = python and any(Path(python).parent.parent.glob(f"lib/*/site-packages/{module}"))
    may_skip = not (has_it or os.environ.get("LANEWISE_ALL_EXTRAS"))
    return pytest.mark.skipif(may_skip, reason=f"needs {variable}, a Python that has {module}")
