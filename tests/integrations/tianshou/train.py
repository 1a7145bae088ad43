"""Train small policies with Tianshou, and save what its `compute_action` does with them.

    python -m tests.integrations.tianshou.train

`trained/` was made with Tianshou 2.1.0. The files are saved as its examples save theirs.
"""

from pathlib import Path

import torch
from tianshou.algorithm import DQN, PPO, SAC, TD3
from tianshou.algorithm.modelfree.ddpg import ContinuousDeterministicPolicy
from tianshou.algorithm.modelfree.dqn import DiscreteQLearningPolicy
from tianshou.algorithm.modelfree.reinforce import DiscreteActorPolicy, ProbabilisticActorPolicy
from tianshou.algorithm.modelfree.sac import SACPolicy
from tianshou.algorithm.optim import AdamOptimizerFactory
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv, VectorEnvNormObs
from tianshou.trainer import OffPolicyTrainerParams, OnPolicyTrainerParams
from tianshou.utils.net import continuous, discrete
from tianshou.utils.net.common import Net

from tests.kit.trained import ACTIONS, Puck, record

TRAINED = Path(__file__).with_name("trained")
BOX, CHOICES = ACTIONS["box"], ACTIONS["discrete"]
ADAM = AdamOptimizerFactory(lr=3e-3)


def net(**more):
    return Net(state_shape=4, hidden_sizes=[8, 6], **more)


def two_critics():
    def critic():
        return continuous.ContinuousCritic(preprocess_net=net(action_shape=2, concat=True))

    return {"critic": critic(), "critic2": critic(), "critic_optim": ADAM, "critic2_optim": ADAM}


def ppo():
    actor = continuous.ContinuousActorProbabilistic(
        preprocess_net=net(activation=torch.nn.Tanh),
        action_shape=2,
        hidden_sizes=[5],
        unbounded=True,
    )
    policy = ProbabilisticActorPolicy(
        actor=actor,
        dist_fn=lambda given: torch.distributions.Independent(
            torch.distributions.Normal(*given), 1
        ),
        deterministic_eval=True,
        action_space=BOX,
    )
    return PPO(policy=policy, critic=continuous.ContinuousCritic(preprocess_net=net()), optim=ADAM)


def ppo_discrete():
    # This Net ends in a dense layer, with no activation after it.
    actor = discrete.DiscreteActor(
        preprocess_net=net(action_shape=5), action_shape=3, softmax_output=False
    )
    policy = DiscreteActorPolicy(actor=actor, deterministic_eval=True, action_space=CHOICES)
    return PPO(policy=policy, critic=discrete.DiscreteCritic(preprocess_net=net()), optim=ADAM)


def sac():
    actor = continuous.ContinuousActorProbabilistic(
        preprocess_net=net(), action_shape=2, unbounded=True, conditioned_sigma=True
    )
    return SAC(policy=SACPolicy(actor=actor, action_space=BOX), policy_optim=ADAM, **two_critics())


def td3():
    actor = continuous.ContinuousActorDeterministic(
        preprocess_net=net(), action_shape=2, max_action=2.0
    )
    policy = ContinuousDeterministicPolicy(actor=actor, action_space=BOX)
    return TD3(policy=policy, policy_optim=ADAM, **two_critics())


def dqn():
    model = net(action_shape=3)
    policy = DiscreteQLearningPolicy(model=model, action_space=CHOICES, eps_training=0.5)
    return DQN(policy=policy, optim=ADAM, target_update_freq=10)


def train(build):
    torch.manual_seed(0)
    algorithm, name = build(), build.__name__
    actions = "box" if algorithm.policy.action_space is BOX else "discrete"
    envs = DummyVectorEnv([lambda: Puck(actions)] * 2)
    envs = VectorEnvNormObs(envs) if "ppo" in name else envs
    envs.seed(0)
    parameters = OnPolicyTrainerParams if "ppo" in name else OffPolicyTrainerParams
    algorithm.run_training(
        parameters(
            training_collector=Collector(algorithm, envs, VectorReplayBuffer(500, 2)),
            max_epochs=1,
            epoch_num_steps=96,
            collection_step_num_env_steps=24,
            batch_size=12,
            show_progress=False,
        )
    )
    (folder := TRAINED / name).mkdir(parents=True, exist_ok=True)
    saved, statistics = algorithm.state_dict(), None
    if "ppo" in name:
        saved = {"model": saved, "obs_rms": (statistics := envs.get_obs_rms())}
    torch.save(saved, folder / "policy.pth")
    algorithm.eval()

    def play(seen):
        return algorithm.policy.compute_action(statistics.norm(seen) if statistics else seen)

    record(folder, "policy.pth", lambda: play, actions=actions)


if __name__ == "__main__":
    for each in (ppo, ppo_discrete, sac, td3, dqn):
        train(each)
