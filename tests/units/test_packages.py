import sys
from importlib import metadata

import pytest

from lanewise_lanes.loading.packages import installed_versions


@pytest.mark.parametrize(
    ("entry", "file"),
    [
        ("", "Fine.Physics-2.0_rc1.dist-info/METADATA"),
        ("", "fine_physics.egg-info/PKG-INFO"),
        ("", "fine_physics-2.0-py3.9.egg-info"),
        ("fine_physics-2.0-py3.9.egg", "EGG-INFO/PKG-INFO"),
    ],
)
def test_a_version_is_read_however_the_package_was_installed(tmp_path, monkeypatch, entry, file):
    name, hidden = "fine_physics", tmp_path / "later/fine_physics-1.0.dist-info/METADATA"
    for path, version in [(hidden, "1.0"), (tmp_path / "site" / entry / file, "2.0-RC1")]:
        path.parent.mkdir(parents=True)
        path.write_bytes(f"Name: {name}\r\nVersion: {version}\r\n\r\nVersion: 3\r\n".encode())
    folders = tmp_path / "absent", tmp_path / "site" / entry, tmp_path / "later"
    monkeypatch.setattr(sys, "path", [*map(str, folders), *sys.path])
    assert metadata.version(name) == "2.0-RC1"
    assert installed_versions([name, "not-installed"]) == {name: "2.0-RC1"}
