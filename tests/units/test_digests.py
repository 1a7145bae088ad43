"""Digests that are hashed many steps at a time, against the bytes that the manual specifies."""

import hashlib

import numpy as np
import pytest

from lanewise_lanes.batch.digest import Digests


@pytest.mark.parametrize(("shape", "dtype"), [((), np.int64), ((2, 3), np.float32)])
def test_rows_may_start_end_fail_and_sit_out_at_any_step(shape, dtype):
    rng, wide = np.random.default_rng(0), "<f8" if shape else "<i8"
    digests, size, expected = Digests(4), 4, {}
    for step in range(600):
        if step == 250:
            digests.grow(size := 8)
        for row in set(range(size)) - expected.keys():
            digests.begin(row, expected.setdefault(row, rng.bytes(3)))
        rows = rng.permutation(size)[: size if step % 7 else rng.integers(1, size)]
        actions, rewards = rng.uniform(0, 9, (len(rows), *shape)).astype(dtype), rng.random(size)
        digests.add_actions(rows, list(actions) if step % 50 == 9 else actions)
        digests.add_rewards(rows[::-1], rewards[rows[::-1]])
        for row, action in zip(rows.tolist(), actions, strict=True):
            expected[row] += action.astype(wide).tobytes() + rewards[row].tobytes()
        if step % 31 == 0:
            whole = hashlib.blake2b(expected.pop(row := step % size) + b"last", digest_size=16)
            if step % 5:  # the others fail
                assert digests.end(row, b"last") == whole.hexdigest()
            digests.drop(row)
