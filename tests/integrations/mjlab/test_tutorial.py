"""The tutorial's commands, from mjlab's own training to a video, with less of everything."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.kit.needs import ROOT, needs_python

pytestmark = needs_python("LANEWISE_MJLAB", "mjlab")

FLAGS = "--gpu-ids None --agent.logger tensorboard --env.scene.num-envs 4 --agent.max-iterations 2"


@pytest.mark.timeout(900)
def test_a_training_folder_leads_to_the_best_checkpoint_and_its_video(tmp_path):
    python = Path(os.environ["LANEWISE_MJLAB"])
    environment = {**os.environ, "PYTHONPATH": f"{ROOT}/runtime:{ROOT}/lanes"}

    def call(*words):
        done = subprocess.run(words, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    text = (ROOT / "docs/tutorial.md").read_text().partition("## From an mjlab")[2]
    train, run, replay = re.findall(r"(?m)^\$ ((?:train|lanewise) .*)", text.replace("\\\n", ""))[
        :3
    ]
    call(python.with_name("train"), *f"{train} {FLAGS}".split()[1:])
    (folder,) = (tmp_path / "logs/rsl_rl/cartpole").iterdir()
    run = run.replace("DATE_TIME", folder.name)
    call(python, "-m", *f"{run} --wave 4 --episodes 4 --max-steps 5 --lanes 1".split())
    best = json.loads((tmp_path / "runs/cartpole/best.json").read_text())["best"]
    assert (folder / f"{best}.pt").is_file()
    call(python, "-m", *replay.replace("model_499", best).split())
    (video,) = (tmp_path / "runs/cartpole" / best).rglob("*.mp4")
    assert video.read_bytes()[4:8] == b"ftyp"
