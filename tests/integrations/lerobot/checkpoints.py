"""Save small untrained checkpoints with LeRobot's own code, as `lerobot-train` lays them out.

Run it in LeRobot's Python: `python tests/integrations/lerobot/checkpoints.py FOLDER act pusht`
makes `FOLDER/checkpoints/last`. Importing LeRobot takes many seconds, so call `save` where you can.
"""

import sys
from pathlib import Path

import torch
from lerobot import envs, policies, processor
from lerobot.common import train_utils
from lerobot.configs import FeatureType, PolicyFeature
from lerobot.configs.default import DatasetConfig
from lerobot.configs.train import TrainPipelineConfig

SMALL = {
    "act": {
        "chunk_size": 10, "n_action_steps": 10, "dim_model": 32, "dim_feedforward": 64,
        "n_heads": 2, "n_encoder_layers": 1, "n_vae_encoder_layers": 1,
    },
    "diffusion": {
        "horizon": 8, "n_action_steps": 4, "down_dims": (16, 32), "diffusion_step_embed_dim": 16,
        "num_train_timesteps": 4, "spatial_softmax_num_keypoints": 4,
    },
    "vqbet": {
        "gpt_n_layer": 1, "gpt_n_head": 2, "gpt_input_dim": 32, "gpt_output_dim": 32,
        "gpt_hidden_dim": 32, "bet_softmax_temperature": 1.0,
    },
}  # fmt: skip

# Each feature's shape, and the middle and the half-width of its values.
FEATURES = {
    "pusht": {
        "observation.image": ((3, 96, 96), 0.5, 0.5),
        "observation.state": ((2,), 256, 256),
        "action": ((2,), 256, 200),
    },
    "libero": {
        "observation.images.image": ((3, 256, 256), 0.5, 0.5),
        "observation.images.image2": ((3, 256, 256), 0.5, 0.5),
        "observation.state": ((8,), 0, 1),
        "action": ((7,), 0, 1),
    },
}


def save(folder, kind="act", env="pusht", *, step=1, features=None, env_options=None, **options):
    """Save a checkpoint whose weights follow from `step`, and return its `last` link.

    With `relative=True`, its actions are offsets from the state at which their chunk was predicted.
    """
    is_relative = options.pop("relative", False)
    features = features or FEATURES[env]
    typed = {name: PolicyFeature(_type_of(name), each[0]) for name, each in features.items()}
    config = policies.make_policy_config(
        kind,
        output_features={"action": typed.pop("action")},
        input_features=typed,
        device="cpu",
        push_to_hub=False,
        **{**SMALL.get(kind, {}), **options},
    )
    if hasattr(config, "pretrained_backbone_weights"):
        config.pretrained_backbone_weights = None  # which would be downloaded
    torch.manual_seed(step)
    policy = policies.get_policy_class(kind)(config)
    statistics = {name: _statistics(*each) for name, each in features.items()}
    before, after = policies.make_pre_post_processors(config, dataset_stats=statistics)
    if is_relative:
        before.steps = [anchor := processor.RelativeActionsProcessorStep(True), *before.steps]
        after.steps = [*after.steps, processor.AbsoluteActionsProcessorStep(True, anchor)]
    training = TrainPipelineConfig(
        dataset=DatasetConfig(repo_id="none/none"),
        env=envs.make_env_config(env, **(env_options or {})),
        policy=config,
    )
    checkpoint = Path(folder, "checkpoints", f"{step:06}")
    optimizer = torch.optim.SGD(policy.parameters())
    train_utils.save_checkpoint(checkpoint, step, training, policy, optimizer, None, before, after)
    train_utils.update_last_checkpoint(checkpoint)
    return checkpoint.with_name("last")


def _type_of(name):
    known = {"action": FeatureType.ACTION, "observation.environment_state": FeatureType.ENV}
    return known.get(name, FeatureType.VISUAL if "image" in name else FeatureType.STATE)


def _statistics(shape, middle, half):
    shape = (3, 1, 1) if len(shape) == 3 else shape
    values = {"mean": middle, "std": half, "min": middle - half, "max": middle + half}
    return {name: torch.full(shape, float(value)) for name, value in values.items()}


if __name__ == "__main__":
    print(save(*sys.argv[1:]))
