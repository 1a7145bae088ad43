"""Each contender's share of the limit, as bars."""

import re
from statistics import median

from matplotlib.figure import Figure

from benchmarks.contests import LIMIT


def draw(results, path):
    shares = {name: _shares(rounds) for name, rounds in results.items() if LIMIT in rounds[0]}
    names = dict.fromkeys(contender for own in shares.values() for contender in own)
    names = sorted(names, key=lambda name: not name.startswith("Lanewise"))
    figure = Figure((2.5 + 1.8 * len(shares), 1 + 0.28 * len(names)), layout="constrained")
    panels = figure.subplots(1, len(shares), sharey=True, squeeze=False)[0]
    for panel, (workload, own) in zip(panels, shares.items(), strict=True):
        for contender, values in own.items():
            middle, place = median(values), names.index(contender)
            whiskers = [[middle - min(values)], [max(values) - middle]]
            colour = "#0072b2" if contender.startswith("Lanewise") else "#aaaaaa"
            bar = panel.barh(place, middle, xerr=whiskers, color=colour, error_kw={"lw": 0.8})
            panel.bar_label(bar, fmt="%.2f", padding=2, fontsize=8)
        panel.axvline(1, color="#666666", linestyle=":", linewidth=1)
        panel.set(title=workload, xlim=(0, 1.3 * max(1, *map(max, own.values()))))
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_yticks(range(len(names)), names)
    panels[0].invert_yaxis()
    figure.supxlabel("Share of the limit: the median, and the least to the most", fontsize=10)
    figure.savefig(path, dpi=110)


def _shares(rounds):
    return {
        re.sub(r"`| \(\d+\)", "", name): [each[name] / each[LIMIT] for each in rounds]
        for name in rounds[0]
        if name != LIMIT
    }
