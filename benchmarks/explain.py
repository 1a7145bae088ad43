"""How often `lanewise explain` names a planted fault, and a cause where there is none.

Each case is explained twice: from the two folders alone, and with `run_code="B"`. A case counts if
the causes of its findings are exactly those planted, and the words say what was done.

With `--other-python` and `--checkpoint`, it explains a trained agent under two releases of MuJoCo.
"""

import argparse
import asyncio
import logging
import os
import tempfile
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from pathlib import Path

import anyio

import lanewise

PLANTED = Path(__file__).with_name("planted.py")
CART, PENDULUM, CAR = "CartPole-v1", "Pendulum-v1", "MountainCar-v0"
HOPPER, CHEETAH, CAMERA = "Hopper-v5", "HalfCheetah-v5", "camera"


@dataclass
class Case:
    env: str
    causes: str
    faults: str = ""
    words: str = ""
    agent: str | None = None
    is_served: bool = False
    settings: dict = field(default_factory=dict)

    def __str__(self):
        parts = [self.faults, self.agent, "served" if self.is_served else "", self.settings]
        return f"{self.env}: {', '.join(map(str, filter(None, parts))) or 'the same'}"


FAULTY = [
    Case(CART, "start", "narrow start"),
    Case(CART, "start", "other seeding"),
    Case(PENDULUM, "start", "upright start"),
    Case(HOPPER, "start", "wider start"),
    Case(CHEETAH, "start", "other seeding"),
    Case(CAMERA, "start", "upright start"),
    Case(CART, "physics", "longer pole"),
    Case(CART, "physics", "weaker push"),
    Case(CART, "physics", "other integrator"),
    Case(PENDULUM, "physics", "gravity 9.81"),
    Case(PENDULUM, "physics", "halved actions"),
    Case(CAR, "physics", "steeper hill"),
    Case(HOPPER, "physics", "heavier"),
    Case(HOPPER, "physics", "slippery"),
    Case(HOPPER, "physics", "longer step"),
    Case(CHEETAH, "physics", "stronger motors"),
    Case(CHEETAH, "physics", "last bit of gravity", "last bits"),
    Case(CAMERA, "physics", "gravity 9.81"),
    Case(PENDULUM, "physics", "gravity 9.81", is_served=True),
    Case(CART, "observation", "swapped entries", "reordered"),
    Case(CART, "observation", "degrees", "times 57.296"),
    Case(CART, "observation", "noisy sensor"),
    Case(CAR, "observation", "speed in other units", "times 10"),
    Case(PENDULUM, "observation", "clipped"),
    Case(PENDULUM, "observation", "late", "1 step late"),
    Case(HOPPER, "observation", "other statistics", "rescaled"),
    Case(HOPPER, "observation", "swapped entries", "reordered"),
    Case(HOPPER, "observation", "noisy sensor"),
    Case(CHEETAH, "observation", "single precision", "float32"),
    Case(CAMERA, "observation", "upside down", "flipped top to bottom"),
    Case(CAMERA, "observation", "mirrored", "flipped left to right"),
    Case(CAMERA, "observation", "turned", "180 degrees"),
    Case(CAMERA, "observation", "quarter turn", "90 degrees anticlockwise"),
    Case(CAMERA, "observation", "BGR", "swapped channels"),
    Case(CAMERA, "observation", "mirrored BGR", "left to right and in swapped channels"),
    Case(CAMERA, "observation", "0 to 1", "divided by 255"),
    Case(CAMERA, "observation", "half size", "another scale"),
    Case(CAMERA, "observation", "brighter", "brighter by 70"),
    Case(CAMERA, "observation", "blurred"),
    Case(CAMERA, "observation", "covered"),
    Case(CAMERA, "observation", "other words", "stand upright"),
    Case(CAMERA, "observation", "upside down", "flipped top to bottom", is_served=True),
    Case(PENDULUM, "reward", "scaled reward", "times 0.1"),
    Case(PENDULUM, "reward", "clipped reward"),
    Case(CART, "reward", "strict angle", "ending"),
    Case(HOPPER, "reward", "no bonus for living"),
    Case(CHEETAH, "reward", "scaled reward", "times 0.1"),
    Case(HOPPER, "reward", "dearer control"),
    Case(CART, "agent", agent="other weights"),
    Case(PENDULUM, "agent", agent="samples"),
    Case(HOPPER, "agent", agent="other statistics"),
    Case(CHEETAH, "agent", agent="half precision"),
    Case(CHEETAH, "agent", words="last bits", agent="last bit"),
    Case(CAMERA, "agent", agent="reads BGR"),
    Case(HOPPER, "agent", agent="other weights", is_served=True),
    Case(CART, "agent", agent="other statistics", is_served=True),
    Case(CART, "settings", words="seed", settings={"seed": 1}),
    Case(PENDULUM, "settings", words="max_steps", settings={"max_steps": 50}),
    Case(HOPPER, "settings", words="action_noise", settings={"action_noise": 0.1}),
    Case(CART, "settings", words="success_reward", settings={"success_reward": 50}),
    Case(HOPPER, "agent physics", "heavier", agent="other weights"),
    Case(PENDULUM, "agent reward", "scaled reward", agent="samples"),
    Case(PENDULUM, "agent start", "upright start", agent="other weights", is_served=True),
    Case(CAMERA, "agent observation", "mirrored", "left to right", agent="other weights"),
    Case(CAMERA, "observation physics", "BGR+gravity 9.81", "swapped channels"),
    Case(HOPPER, "observation physics", "swapped entries+heavier", "reordered"),
    Case(CHEETAH, "observation reward", "other statistics+scaled reward", "rescaled"),
]
EQUAL = [
    *(Case(env, "none", settings={"slots": 1}) for env in (CART, PENDULUM, CAR, HOPPER, CAMERA)),
    Case(CHEETAH, "none", settings={"placement": "driver"}),
    Case(CART, "none", settings={"batch_size": 2}),
    Case(HOPPER, "none", settings={"fresh_env": True}),
    Case(PENDULUM, "none", is_served=True),
    Case(PENDULUM, "none", agent="no fault that it has"),
]


class Bench:
    """Plays cases on one warm runtime. An environment's run A serves all its cases."""

    def __init__(self, runtime, folder):
        self._runtime, self._folder = runtime, Path(folder)
        self._baselines, self._numbers = {}, count()

    async def explained(self, case):
        """Return the explanation from the folders alone, and that with experiments."""
        if case.env not in self._baselines:
            self._baselines[case.env] = await self._play(case.env, (), f"{PLANTED}:Linear")
        async with AsyncExitStack() as stack:
            agent, settings = f"{PLANTED}:Linear", {"agent_arg": {"fault": case.agent}}
            if case.is_served:
                tasks = await stack.enter_async_context(anyio.create_task_group())
                stack.callback(tasks.cancel_scope.cancel)
                serve = partial(lanewise.serve, agent, "tcp://127.0.0.1:0", **settings)
                agent = await tasks.start(serve)
            settings = {**(settings if case.agent and not case.is_served else {}), **case.settings}
            faults = case.faults.split("+") if case.faults else ()
            runs = self._baselines[case.env], await self._play(case.env, faults, agent, **settings)
            return [await self._runtime.explain(*runs, run_code=whose) for whose in (None, "B")]

    async def _play(self, env, faults, agent, **settings):
        out = self._folder / str(next(self._numbers))
        arguments = {"name": env, "faults": list(faults)}
        settings = {"episodes": 4, "self_check": False, **settings}
        await self._runtime.evaluate(
            f"{PLANTED}:make", agent, env_arg=arguments, out=out, **settings
        )
        return out


def is_right(case, found):
    named = {each.cause for each in found.findings}
    named = {found.cause} if found.cause not in named else named
    return named == set(case.causes.split()) and case.words in found.sentence


async def planted(words, verbose):
    scores = {"planted": [], "equal": []}
    with tempfile.TemporaryDirectory() as folder:
        async with lanewise.Runtime(1) as runtime:
            bench = Bench(runtime, folder)
            for kind, cases in (("planted", FAULTY), ("equal", EQUAL)):
                for case in (each for each in cases if any(word in str(each) for word in words)):
                    both = await bench.explained(case)
                    scores[kind].append([is_right(case, found) for found in both])
                    print(*("right" if each else "WRONG" for each in scores[kind][-1]), case)
                    for found, right in zip(both, scores[kind][-1], strict=True):
                        if verbose or not right:
                            print(f"            {found.sentence}")
    for kind, own in scores.items():
        alone, with_code = (sum(each[index] for each in own) for index in (0, 1))
        print(f"{len(own)} {kind}: {alone} right from the folders, {with_code} with experiments")


def real(python, checkpoint, episodes):
    os.environ["OMP_NUM_THREADS"] = "1"  # for the agent here, as the command would set it
    with tempfile.TemporaryDirectory() as folder:
        play = partial(lanewise.run, None, checkpoint, episodes=episodes, placement="driver")
        runs = play(out=f"{folder}/a", lane_python=python), play(out=f"{folder}/b")
        print(lanewise.explain(*runs, run_code="B"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""], help="only cases with one of these")
    parser.add_argument("--verbose", action="store_true")
    parser.add_argument("--other-python", help="one with another release of MuJoCo")
    parser.add_argument("--checkpoint", help="one that names its environment, as the Zoo's do")
    parser.add_argument("--episodes", type=int, default=20)
    given = parser.parse_args()
    logging.getLogger("lanewise").setLevel(logging.ERROR)
    if given.other_python:
        real(given.other_python, given.checkpoint, given.episodes)
    else:
        asyncio.run(planted(given.words, given.verbose))
