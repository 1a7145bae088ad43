"""Lanewise, the limit and the peers, taking turns. Each ratio is taken within a round."""

import itertools
import multiprocessing
import os
from pathlib import Path
from statistics import median

import click
import gymnasium
from threadpoolctl import threadpool_limits

from benchmarks.contests import CONTESTS, PAIRS
from lanewise_lanes.system.threads import thread_variables


def spread(values):
    digits = 2 if median(values) >= 0.05 else 3
    middle, least, most = (f"{pick(values):.{digits}f}" for pick in (median, min, max))
    return f"{middle} ({least}\N{EN DASH}{most})"


def print_table(name, unit, rounds):
    baseline = next(iter(rounds[0]))
    print(f"\n| {name} | {unit} | Ratio to the first row |\n|---|---|---|")
    for contender in rounds[0]:
        figure = median(each[contender] for each in rounds)
        ratios = [each[contender] / each[baseline] for each in rounds]
        shown = f"{figure:,.0f}" if figure >= 100 else f"{figure:.3g}"
        print(f"| {contender} | {shown} | {spread(ratios) * (contender != baseline)} |", flush=True)
    for contender, peer in itertools.product(rounds[0], repeat=2):
        if (contender, peer.partition(" (")[0]) in PAIRS:
            ratios = [each[contender] / each[peer] for each in rounds]
            print(f"| {contender}, over {peer} | | {spread(ratios)} |", flush=True)


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(CONTESTS)))
@click.option("--rounds", default=5, show_default=True)
@click.option("--scale", default=1.0, help="For a quick look: this share of the episodes.")
@click.option(
    "--peers",
    type=click.Choice(["all", "quick", "none"]),
    default="all",
    help="quick leaves out those that start a process for each environment, and rlmesh.",
)
@click.option("--chart", type=Path, help="Draw the shares of the limit in this file.")
def main(names, rounds, scale, peers, chart):
    os.environ.update(thread_variables(1))
    threadpool_limits(1)
    gymnasium.logger.min_level = gymnasium.logger.ERROR
    multiprocessing.set_forkserver_preload(["benchmarks.workloads", "stable_baselines3"])
    results = {}
    for name in names or CONTESTS:
        unit, play_round = CONTESTS[name](scale, peers)
        results[name] = [play_round() for _ in range(rounds)]
        print_table(name, unit, results[name])
    if chart:
        from benchmarks.chart import draw

        draw(results, chart)


if __name__ == "__main__":
    main()
