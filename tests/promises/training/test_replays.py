import pytest

import lanewise
from lanewise import Choice

SIM = """
from tests.kit import envs

class Windy(envs.Faulty):
    wind = 0

    def step(self, action):
        self.place += self.wind
        return super().step(action)
"""


def episodes_in(folder):
    return sorted(int(path.stem.split("-")[1]) for path in folder.iterdir())


async def test_a_seeded_share_is_saved_whatever_the_lanes(runtime, tmp_path):
    for lanes in (1, 2):
        folder = tmp_path / str(lanes)
        async with runtime.pool(
            "CartPole-v1", lanes=lanes, replay_share=0.25, replay_folder=folder
        ) as pool:
            await pool.reset()
            ended = sum([len((await pool.step([0] * 16)).records) for _ in range(120)])
    assert episodes_in(tmp_path / "1") == episodes_in(folder)
    assert len(episodes_in(folder)) / ended == pytest.approx(0.25, abs=0.08)
    with pytest.raises(lanewise.InputError, match="already holds replays"):
        runtime.pool("CartPole-v1", replay_share=1, replay_folder=folder)


@pytest.mark.parametrize(("kind", "status"), [("exception", 1), ("os._exit", 3)])
def test_replays_play_to_the_end_or_the_fault_with_their_curriculum(cli, kind, status):
    (cli.folder / "sim.py").write_text(SIM)
    settings = {"replay_share": 1, "replay_folder": cli.folder / "r", "env_arg": {"kind": kind}}
    with lanewise.Pool(
        f"{cli.folder}/sim.py:Windy", size=2, lanes=2, preset="train", **settings
    ) as pool:
        pool.set("wind", 0.5)
        pool.reset(seeds=[2, 3])
        pool.step(Choice.uniform())
        pool.set("wind", -2)
        for _ in range(12):
            pool.step(Choice.uniform())
    assert "The digest matches" in cli("replay r --episode 0").stdout
    failed = cli.in_own_process("replay r --episode 1", status)
    assert ("The fault matches" in failed.stdout) == (
        kind == "exception"
    )  # else it exits, as it did
    assert "only a sample" in cli("replay r --episode 99", 2).stderr
    (cli.folder / "r/episode-0.replay").write_bytes(b"\x01" * 9)
    assert "damaged" in cli("replay r --episode 0", 2).stderr
