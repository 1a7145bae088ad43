"""What is set against what. A contest plays one round, whose first figure is its baseline."""

from dataclasses import replace
from functools import cache, partial

from benchmarks import commands, jax_loops, ours, peers, weiss
from benchmarks.limit import limit, on_each_core
from benchmarks.workloads import WORKLOADS, Accelerator, Workload

LIMIT, UNPROFILED = "The limit", "The limit, with MuJoCo's profiler off"
IN_LANES, IN_DRIVER = "Lanewise, `lane`", "Lanewise, `driver`"
MANY_LANES, NATIVE = "Lanewise, 16 lanes", "Lanewise, `envpool:`"
# The ratios that are wanted beside those to the limit.
PAIRS = {
    (MANY_LANES, IN_LANES),
    (NATIVE, "EnvPool"),
    (IN_LANES, UNPROFILED),
    (IN_DRIVER, UNPROFILED),
}


def best_count(measure, most, also=()):
    """From 16 environments, double or else halve for as long as that helps. Then try `also`."""
    rate, best = cache(measure), min(16, most)
    for factor in (2, 0.5):
        while 2 <= (count := int(best * factor)) <= most and rate(count) > rate(best):
            best = count
    return max([best, *also], key=rate) if also else best


def in_turn(contenders):
    return lambda: {name: measure() for name, measure in contenders.items()}


def stepping(name, scale, wanted_peers):
    workload = WORKLOADS[name]
    workload = replace(workload, episodes=max(2, round(workload.episodes * scale)))
    lanewise = partial(ours.steps_a_second, workload)
    contenders = {LIMIT: partial(limit, workload)}
    if name in ("Hopper", "Cheetah"):  # as Lanewise has it
        contenders[UNPROFILED] = partial(limit, workload, profiles=False)
    is_accelerated = isinstance(workload.policy, Accelerator)
    if not is_accelerated:
        contenders[IN_LANES] = partial(lanewise, placement="lane")
    contenders[IN_DRIVER] = partial(lanewise, placement="driver")
    if is_accelerated:
        contenders["Lanewise, over TCP"] = partial(ours.over_tcp, workload)
    if is_accelerated or name == "Hopper":
        contenders["Lanewise, `driver`, `--any-row`"] = partial(lanewise, any_row=True)
    if name == "Hopper":
        contenders[MANY_LANES] = partial(lanewise, placement="lane", lanes=16)
    others = {peer: run for peer, run in peers.PYTHON_PEERS.items() if peers.is_installed(peer)}
    if workload.native:
        native = f"envpool:{workload.native}"
        contenders[NATIVE] = partial(lanewise, native, placement="lane")
        others["EnvPool"] = peers.envpool
    trial = replace(workload, patience=workload.patience / 2)
    most = min(workload.episodes, workload.policy.batch_size if is_accelerated else 256)
    for peer, measure in others.items():
        if wanted_peers == "none" or (wanted_peers == "quick" and peer in peers.SLOW_TO_START):
            continue
        also = {"rlmesh": [1], "EnvPool": [most]}.get(peer, [])  # which climbing may not reach
        count = best_count(partial(measure, trial), most, also)
        contenders[f"{peer} ({count})"] = partial(measure, workload, count)
    return "Steps a second", in_turn(contenders)


def card_games(scale, wanted_peers):
    loop = partial(weiss.plain_loop, games := max(2, round(1024 * scale)))
    count = best_count(loop, most := min(games, 256), also=[most])
    return "Games a second", in_turn(
        {
            f"A plain loop ({count})": partial(loop, count),
            "Lanewise": partial(weiss.in_lanes, games),
            "That loop in a process on each core": partial(weiss.loop_on_each_core, games, count),
        }
    )


def jax_contenders(loop, lanewise, episodes, wanted_peers):
    contenders = {
        "A jitted step in a Python loop": partial(on_each_core, partial(loop, False), episodes)
    }
    contenders[IN_LANES] = lanewise
    if wanted_peers != "none":
        contenders["Fused with `lax.scan`"] = partial(on_each_core, partial(loop, True), episodes)
    return in_turn(contenders)


def jax_control(name, scale, wanted_peers):
    _, policy, episodes = jax_loops.CONTROL[name]
    workload = Workload(name, policy, episodes := max(2, round(episodes * scale)))
    lanewise = partial(ours.steps_a_second, workload, placement="lane")
    loop = partial(jax_loops.control, name)
    return "Steps a second", jax_contenders(loop, lanewise, episodes, wanted_peers)


def board_games(scale, wanted_peers):
    games, agent = max(2, round(32_768 * scale)), jax_loops.LowestLegal()

    def lanewise():
        settings = {"opponent": agent, "placement": "lane"}
        return games / ours.seconds_of(
            ours.summary_of("pgx:connect_four", agent, games, **settings)
        )

    return "Games a second", jax_contenders(jax_loops.connect_four, lanewise, games, wanted_peers)


def arrays(scale, wanted_peers):
    cart_pole, example = WORKLOADS["CartPole"], "examples/array_slice.py"
    ordinary = replace(cart_pole, episodes=max(2, round(cart_pole.episodes * scale)))
    batched = Workload(f"{example}:CartPoles", f"{example}:Lean", 32 * ordinary.episodes)
    return "Steps a second", in_turn(
        {
            "Gymnasium CartPole's limit": partial(limit, ordinary),
            "Lanewise, an `ArraySlice`": partial(ours.steps_a_second, batched),
        }
    )


def zoo(scale, wanted_peers):
    episodes = max(10, round(100 * scale))
    # Counts that divide the episodes, or the script would play some that it throws away.
    set_ups = [("DummyVecEnv", episodes // each) for each in (1, 2, 4)]
    set_ups += [("SubprocVecEnv", episodes // each) for each in (4, 10)]
    kind, count = max(set_ups, key=lambda s: commands.zoo_with_script(s[0], episodes, s[1]))
    return "Episodes a second", in_turn(
        {
            f"SB3 `{kind}` ({count})": partial(commands.zoo_with_script, kind, episodes, count),
            "`lanewise run`": partial(commands.zoo_with_lanewise, episodes),
        }
    )


def warm(scale, wanted_peers):
    calls = "The first `evaluate`", "The second"
    return "Milliseconds", lambda: dict(zip(calls, commands.first_and_second_call(), strict=True))


CONTESTS = {
    **{name: partial(stepping, name) for name in WORKLOADS},
    "weiss": card_games,
    "arrays": arrays,
    **{name.partition(":")[0]: partial(jax_control, name) for name in jax_loops.CONTROL},
    "pgx": board_games,
    **({"zoo": zoo} if commands.HOPPER.exists() else {}),
    "warm": warm,
}
