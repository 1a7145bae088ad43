"""What a lane gives back when another runs low."""

from types import SimpleNamespace

import numpy as np
import pytest

from lanewise_lanes.process.reporter import Reporter


@pytest.mark.parametrize(
    ("steps_taken", "least_work", "returned"),
    [(0, None, [4, 5, 6, 7]), (0, 8, [6, 7]), (9, 8, []), (9, 0, [4, 5, 6, 7]), (10**6, 6, [7])],
)
def test_a_lane_gives_back_only_what_evens_out_the_work(steps_taken, least_work, returned):
    stepper = SimpleNamespace(
        queue=[{"ticket": ticket} for ticket in range(8)],
        playing=dict.fromkeys(range(4)),
        outcomes=[{"steps": 10}],
        groups=SimpleNamespace(
            all=[SimpleNamespace(table=SimpleNamespace(steps=np.full(4, steps_taken)))]
        ),
    )
    (reporter := Reporter(stepper, [], None, None)).give_back(4, least_work)
    assert reporter.returned == returned
    assert [grant["ticket"] for grant in stepper.queue] + returned == list(range(8))
