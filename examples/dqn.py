"""Train DQN on CartPole with a pool and a replay buffer, and evaluate it along the way.

python examples/dqn.py [ROUNDS]
"""

import asyncio
import copy
import sys

import numpy as np
import torch
from torch import nn

import lanewise

torch.manual_seed(1)
torch.set_num_threads(1)


class Player:
    def __init__(self, network, epsilon=0.0):
        self.network, self.epsilon = network, epsilon

    def act(self, batch):
        with torch.no_grad():
            best = self.network(torch.as_tensor(batch.observations)).argmax(1).numpy()
        draws = np.array([rng.random(2) for rng in batch.rngs])
        return np.where(draws[:, 0] < self.epsilon, draws[:, 1] < 0.5, best)


def learn(network, target, optimiser, batch):
    with torch.no_grad():
        future = target(batch.next_states).max(1).values * ~batch.terminated
    chosen = network(batch.states).gather(1, batch.actions[:, None])[:, 0]
    loss = nn.functional.smooth_l1_loss(chosen, batch.rewards + 0.99 * future)
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()


async def main(rounds):
    network = nn.Sequential(
        nn.Linear(4, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 2)
    )
    optimiser = torch.optim.Adam(network.parameters(), 2e-3)
    buffer, explorer = lanewise.ReplayBuffer(100_000), Player(network)
    async with (
        lanewise.Runtime() as runtime,
        runtime.pool("CartPole-v1", size=16, seed=0, preset="train") as pool,
    ):
        for done in range(rounds + 1):
            if done % 20 == 0:
                result = await runtime.evaluate("CartPole-v1", Player(network), episodes=16, seed=1)
                score = result.summary["tasks"]["CartPole-v1"]["total_reward"]["mean"]
                print(f"{len(buffer):,} transitions: {score:.1f}")
            explorer.epsilon = max(0.04, 1 - done / 30)
            buffer.extend(await pool.collect(explorer, 16))
            target = copy.deepcopy(network)
            for _ in range(128):
                learn(network, target, optimiser, buffer.sample(64).to_torch(torch.float32))


asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 200))
