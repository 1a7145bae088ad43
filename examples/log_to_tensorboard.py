"""Send each episode to TensorBoard as it ends. It needs tensorboardX.

python examples/log_to_tensorboard.py && tensorboard --logdir runs/tensorboard
"""

from swing_up import SwingUp
from tensorboardX import SummaryWriter

import lanewise

with SummaryWriter("runs/tensorboard") as writer:

    def log(record):
        if record.status == "done":
            writer.add_scalar(f"{record.task}/total_reward", record.total_reward, record.episode)

    lanewise.run("Pendulum-v1", SwingUp(), on_record=log)
