import tracemalloc
from contextlib import suppress

import msgpack
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from lanewise_lanes.wire.codec import WireError, decode, encode

DTYPES = st.sampled_from(["?", "i1", "u1", "i4", "i8", "u8", "f2", "f4", "f8", "c8"]).map(np.dtype)
FINITE = {"allow_nan": False}
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**64 - 1)
    | st.floats(**FINITE)
    | st.text(st.characters(), max_size=5)
    | st.binary(max_size=5)
    | DTYPES.flatmap(lambda dtype: arrays.from_dtype(dtype, **FINITE))
    | arrays.arrays(DTYPES, arrays.array_shapes(min_dims=0, min_side=0), elements=FINITE),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.lists(inner, max_size=3).map(tuple)
        | st.dictionaries(st.text(max_size=3) | st.integers(0, 9), inner, max_size=3)
    ),
    max_leaves=8,
)


def over_the_wire(frames):
    return [bytes(frame) for frame in frames]


def array_message(dtype, shape, frame=1, data=bytes(8)):
    return [msgpack.packb(msgpack.ExtType(1, msgpack.packb([dtype, shape, frame]))), data]


@given(VALUES)
def test_a_value_comes_back_with_its_types(value):
    assert data_equivalence(decode(over_the_wire(encode(value))), value, exact=True)
    local = decode(over_the_wire(encode(value, local=True)), local=True)
    assert data_equivalence(local, value, exact=True)


def test_only_a_local_message_holds_its_small_arrays_in_the_header():
    frames = encode([np.ones(3), np.ones(3000)], local=True)
    assert len(frames) == 2
    assert decode(frames, local=True)[0].flags.writeable
    with pytest.raises(WireError, match="unknown extension"):
        decode(frames)


@pytest.mark.parametrize(
    "arrange", [np.asfortranarray, np.transpose, lambda a: a[::-1, ::2], lambda a: a.astype(">f4")]
)
@pytest.mark.parametrize("local", [False, True])
def test_an_array_keeps_its_values_in_any_memory_order(arrange, local):
    array = arrange(np.arange(12, dtype="f4").reshape(3, 4))
    assert decode(over_the_wire(encode(array, local)), local).tolist() == array.tolist()


def test_a_large_array_is_not_copied():
    image = np.zeros((512, 512, 3), np.uint8)
    assert np.shares_memory(decode(encode({"image": image}))["image"], image)


@pytest.mark.parametrize("value", [np.array([object()]), {1, 2}, 2**64])
def test_what_only_a_pickle_could_carry_is_not_sent(value):
    with pytest.raises(WireError, match="cannot be sent"):
        encode(value)


def test_nesting_is_allowed_to_its_limit():
    assert str(decode([b"\x91" * 32 + b"\x00"])).count("[") == 32


@pytest.mark.parametrize(
    ("frames", "message"),
    [
        (array_message("|O", [1]), "dtype '|O' is refused"),
        (array_message("<U2", [1]), "dtype '<U2' is refused"),
        (array_message("<f8", [2**40]), "has 8 bytes"),
        (array_message("<f8", [-1]), "list of sizes"),
        (array_message("<f8", [1], frame=0), "missing or already used"),
        ([b"\x91" * 33 + b"\x00"], "32 levels"),
        ([b"\xdd\x00\xff\xff\xff"], "malformed"),
        ([b"\xdd\x01\x00\x00\x00" + b"\x90" * 2**24], "16 MiB"),
        ([b"\x00", *[memoryview(bytes(2**20))] * 1024], "1 GiB"),
        ([b"\x80\x04\x95pickle"], "malformed"),
        ([], "empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_message_is_refused_before_memory_is_spent(frames, message):
    tracemalloc.start()
    try:
        with pytest.raises(WireError, match=message.replace("|", r"\|")):
            decode(frames)
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


@settings(max_examples=400)
@given(VALUES, st.lists(st.tuples(st.integers(0, 200), st.integers(0, 2), st.binary(max_size=3))))
def test_a_mangled_message_decodes_or_is_refused(value, edits):
    header, *buffers = over_the_wire(encode(value))
    for place, removed, inserted in edits:
        place %= len(header) + 1
        header = header[:place] + inserted + header[place + removed :]
    decoded = None
    with suppress(WireError):
        decoded = decode([header, *buffers])
    assert "dtype=object" not in repr(decoded)
