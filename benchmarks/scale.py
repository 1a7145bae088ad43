"""How the command line's time and memory grow with ten times the episodes."""

import click

from benchmarks.commands import long_run


@click.command(help=__doc__)
@click.option("--episodes", default=100_000, show_default=True, help="Of the shorter run.")
def main(episodes):
    print("| Episodes | Run | Resume | `show` | Peak memory |\n|---|---|---|---|---|")
    runs = []
    for count in (episodes, 10 * episodes):
        runs.append(run := long_run(count))
        times = " | ".join(f"{seconds:.1f} s" for seconds in run[:3])
        print(f"| {count:,} | {times} | {run[3] / 2**20:.0f} MiB |", flush=True)
    (short, _, _, less), (long, resume, show, more) = runs
    print(
        f"\nTime grows {long / short:.1f} times, and memory by {(more - less) / 9 / episodes:.0f} "
        f"bytes an episode. Resuming takes {resume / long:.3f} of the run, and `show` "
        f"{show / long:.3f}."
    )


if __name__ == "__main__":
    main()
