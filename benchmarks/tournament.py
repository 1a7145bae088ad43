"""Whether a tournament's ratings, intervals and picks are right. Name the parts to run, or none.

coverage  simulated tournaments, in which the planted ratings are known
choix     the same games, fitted by the library choix
bots      OpenSpiel's search bot at four budgets, played for real
picking   `--pick-best` against a full round, simulated for 32 agents
nim       `--pick-best` played for real, by 32 agents whose skill is known
"""

import argparse
import tempfile
import time
from itertools import combinations

import numpy as np
from gymnasium import spaces

import lanewise
from lanewise.statistics.pairings import full_round, picking_rounds
from lanewise.statistics.ratings import cycles_in, point_ratings, ratings_of

SEEDS, BUDGETS = 50, (8, 32, 128, 512)


class Field:
    """Agents with planted ratings, in a game with draws, a first mover's advantage and luck.

    A seed suits some agents, in all their pairs, so its games are not independent. None of this
    changes a pair's expected score, which is that of the Elo formula.
    """

    def __init__(self, ratings, rng, most_seeds=SEEDS, draws=0.3, first=0.3, luck=0.35):
        self.ratings, self.rng, self.draws, self.first = ratings, rng, draws, first
        self.suits = luck * rng.choice([-1, 1], (len(ratings), most_seeds))

    def play(self, a, b, start, stop):
        even = 1 / (1 + 10 ** ((self.ratings[b] - self.ratings[a]) / 400))
        shift = (self.suits[a] - self.suits[b])[start:stop, None] + [self.first, -self.first]
        score = even + shift * min(even, 1 - even)
        half_of_draws = self.draws * np.minimum(score, 1 - score)
        drawn = self.rng.random(score.shape)
        return (1.0 * (drawn < score - half_of_draws) + (drawn < score + half_of_draws)) / 2

    def after(self, rounds, scores):
        for each in rounds:
            for pair, seeds in each.items():
                held = scores.get(pair, np.zeros((0, 2)))
                scores[pair] = np.concatenate([held, self.play(*pair, len(held), seeds)])
        return scores


def planted(rng, agents, spread=150):
    ratings = rng.normal(0, spread, agents)
    return ratings - ratings.mean()


def covered(tournaments, agents, seeds, **game):
    """Return the shares of planted ratings in their intervals, and of tournaments with a cycle."""
    rng, hits, cycles = np.random.default_rng(0), [], 0
    for _ in range(tournaments):
        field = Field(planted(rng, agents), rng, seeds, **game)
        scores = field.after([full_round(agents, seeds)], {})
        fit = ratings_of(agents, scores)
        hits.append(np.abs(fit.values - field.ratings) <= fit.margins)
        cycles += bool(cycles_in(agents, scores))
    return np.mean(hits), cycles / tournaments


def coverage():
    plain = {"draws": 0, "first": 0, "luck": 0}
    for agents, seeds, game in [(8, 50, {}), (8, 50, plain), (3, 50, {}), (8, 10, {})]:
        share, cycles = covered(500, agents, seeds, **game)
        kind = "independent wins and losses" if game else "draws, seats and luck"
        print(f"{agents} agents, {seeds} seeds, {kind}: {share:.1%} covered, {cycles:.1%} cycles")


def gap_from_choix(rng, agents):
    """Return the largest difference in Elo. To choix, a win is two wins, and a draw one each."""
    import choix

    scores = Field(planted(rng, agents), rng).after([full_round(agents, SEEDS)], {})
    wins = np.zeros((agents, agents))
    for (a, b), own in scores.items():
        wins[a, b], wins[b, a] = 2 * own.sum(), 2 * (1 - own).sum()
    theirs = choix.ilsr_pairwise_dense(wins, tol=1e-12) * 400 / np.log(10)
    return np.abs(point_ratings(agents, scores) - theirs).max()


def choix():
    rng = np.random.default_rng(0)
    gap = max(gap_from_choix(rng, agents) for agents in (2, 4, 8, 32) for _ in range(25))
    print(f"over 100 tournaments, a rating differs from choix's by at most {gap:.1e} Elo")


def bots():
    agents = {str(n): f"openspiel:mcts(max_simulations={n})" for n in BUDGETS}
    with tempfile.TemporaryDirectory() as folder:
        result = lanewise.tournament("openspiel:connect_four", agents, out=folder)
    for name, own in result.ratings.items():
        print(
            "{} simulations: {:+.0f} ({:+.0f} to {:+.0f})".format(name, own["rating"], *own["ci95"])
        )
    print(f"the first mover's score: {result.first_seat}")


def picked(tournaments, ratings_from, agents=32):
    """Return, for a pick and a full round: how often each found the best, its loss, its games."""
    rng, found = np.random.default_rng(0), {"--pick-best": [], "a full round": []}
    for _ in range(tournaments):
        field, scores = Field(ratings_from(rng, agents), rng, most_seeds=4000), {}
        few = field.after(picking_rounds(agents, SEEDS, 4000, scores), scores)
        every = field.after([full_round(agents, SEEDS)], {})
        for results, own in zip(found.values(), (few, every), strict=True):
            loss = field.ratings.max() - field.ratings[point_ratings(agents, own).argmax()]
            results.append((loss == 0, loss, sum(each.size for each in own.values())))
    return {name: np.mean(results, 0) for name, results in found.items()}


def levelling_off(rng, agents):
    """Return the ratings of a training's checkpoints, the last of which are close."""
    return 800 * (1 - np.exp(-np.arange(agents) / 8)) + rng.normal(0, 20, agents)


def picking():
    for field, ratings_from in [("spread out", planted), ("levelling off", levelling_off)]:
        for name, (share, loss, games) in picked(500, ratings_from).items():
            print(f"{field}, {name}: {share:.1%} found, {loss:.2f} Elo lost, {games:,.0f} games")


class Nim(lanewise.Slice):
    """Take 1 to 3 of 13 to 20 stones. Whoever takes the last wins."""

    observation_space, action_space, seats = spaces.Discrete(21), spaces.Discrete(3, start=1), 2

    def __init__(self, slots):
        self.games = [None] * slots

    def reset(self, slot, seed, options):
        self.games[slot] = stones, seat = 13 + seed % 8, 0
        return stones, {"seat": seat}

    def step(self, slots, actions):
        return list(map(self.take, slots, actions))

    def take(self, slot, action):
        stones, seat = self.games[slot]
        self.games[slot] = stones, other = max(stones - action, 0), 1 - seat
        rewards = [float(not stones and each == seat) for each in (0, 1)]
        return stones, rewards[seat], not stones, False, {"seat": other, "rewards": rewards}


class NimPlayer:
    """Plays the right move with the chance `skill`, and else any."""

    placement = "lane"

    def __init__(self, skill):
        self.skill = skill

    def act(self, batch):
        return [
            stones % 4 if stones % 4 and rng.random() < self.skill else rng.integers(1, 4)
            for stones, rng in zip(batch.observations, batch.rngs, strict=True)
        ]


def nim():
    for seed in range(3):
        skills = np.random.default_rng(seed).permutation(np.linspace(0.18, 0.8, 32))
        agents = {f"player{n}": NimPlayer(skill) for n, skill in enumerate(skills)}
        with tempfile.TemporaryDirectory() as folder:
            started = time.perf_counter()
            result = lanewise.tournament(Nim, agents, pick_best=True, seed=seed, out=folder)
        games = sum(pair["wins"] + pair["draws"] + pair["losses"] for pair in result.pairs)
        print(
            f"picked {result.best}, and the best is player{skills.argmax()}: {games:,} games of "
            f"{len(list(combinations(agents, 2))) * 2 * SEEDS:,}, in "
            f"{time.perf_counter() - started:.0f} s"
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (coverage, choix, bots, picking, nim)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART")
    for name in parser.parse_args().parts or parts:
        parts[name]()
