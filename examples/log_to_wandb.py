"""Send each episode to Weights & Biases as it ends, and the summary after. It needs wandb.

WANDB_MODE=offline python examples/log_to_wandb.py
"""

import wandb
from swing_up import SwingUp

import lanewise

with wandb.init(project="lanewise-example") as run:
    # Episodes end out of order, so they are plotted by number and not by arrival.
    run.define_metric("*", step_metric="episode")

    def log(record):
        if record.status == "done":
            run.log({"episode": record.episode, "total_reward": record.total_reward})

    result = lanewise.run("Pendulum-v1", SwingUp(), on_record=log)
    run.summary.update(result.summary["tasks"])
