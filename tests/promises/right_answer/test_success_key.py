"""A `--success-key` that never turns up names the keys that did."""

import pytest

from tests.kit.scripted import scripted


@pytest.mark.parametrize(
    ("key", "said"),
    [
        ("is_sucess", "had the keys is_success, rare, word. Did you mean is_success?"),
        ("word", "never gave 'word' of --success-key as true, false or a number"),
        ("rare", None),
    ],
)
async def test_the_keys_that_were_seen_are_named(runtime, key, said):
    info = {"is_success": True, "word": "yes"}
    env = scripted(lambda seed, *_: (0, True, {**info, **({"rare": 1} if seed == 39 else {})}))
    result = await runtime.evaluate(env, "random", seeds="0-39", success_key=key)
    texts = [text for text in result.summary["warnings"] if "--success-key" in text]
    assert [said in text for text in texts] == [True] * bool(said)
