"""Write a user's files, and see that a refused run leaves its folder alone."""

import pytest

import lanewise


def write(folder, **files):
    """`model_py="..."` writes model.py."""
    folder.mkdir(exist_ok=True)
    for name, text in files.items():
        (folder / ".".join(name.rsplit("_", 1))).write_text(text)
    return folder


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


async def refused(runtime, message, env, agent, **settings):
    before = contents(settings["out"])
    with pytest.raises(lanewise.InputError, match=message):
        await runtime.evaluate(env, agent, **settings)
    assert contents(settings["out"]) == before
