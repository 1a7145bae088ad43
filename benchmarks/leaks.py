"""Which of Gymnasium's environments play differently once they have been used."""

import sys

import gymnasium

import lanewise
from lanewise_lanes.simulators.gymnasium import LEAKS_STATE

EPISODES, STEPS = 12, 300


def digests(name, fresh):
    settings = {"episodes": EPISODES, "max_steps": STEPS, "lanes": 1, "slots": 1}
    result = lanewise.run(name, "random", fresh_env=fresh, **settings)
    if fault := result.episodes[0].fault:
        raise lanewise.InputError(fault.message)
    return [record.digest for record in result.episodes]


if __name__ == "__main__":
    unknown_leaks = 0
    for name in sys.argv[1:] or list(gymnasium.registry):
        try:
            pairs = zip(digests(name, fresh=True), digests(name, fresh=False), strict=True)
        except lanewise.InputError as error:
            print(f"{name}: cannot be played here: {str(error).splitlines()[-1]:.80}")
            continue
        differing = sum(new != used for new, used in pairs)
        print(f"{name}: {differing} of {EPISODES} episodes differ")
        unknown_leaks += differing and not name.startswith(tuple(LEAKS_STATE))
    sys.exit(bool(unknown_leaks))
