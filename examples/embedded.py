"""Evaluate from an async program: tune a controller on warm lanes, then watch it play.

python examples/embedded.py
"""

import asyncio

from swing_up import SwingUp

import lanewise


async def main():
    async with lanewise.Runtime() as runtime:
        scores = {}
        for damping in (0.0, 0.5, 2.0):
            # Every candidate meets the same 32 start states.
            result = await runtime.evaluate("Pendulum-v1", SwingUp(damping=damping), episodes=32)
            scores[damping] = result.summary["tasks"]["Pendulum-v1"]["total_reward"]["mean"]
            print(f"damping {damping}: {scores[damping]:.1f}")

        best = SwingUp(damping=max(scores, key=scores.get))
        async with runtime.stream("Pendulum-v1", best, episodes=1000, seed=1) as records:
            async for record in records:
                if record.total_reward < -300:
                    print(f"seed {record.seed} is a hard one: {record.total_reward:.1f}")
                    break  # this stops the rest


asyncio.run(main())
