"""How often the gates fire, rightly and wrongly. Seeded; 10% of items flip between checkpoints.

python benchmarks/gate_simulations.py
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from evalkit.stats.intervals import Values
from evalkit.stats.paired import Rule, paired_test
from evalkit.stats.sequential import LOOKS, Population, drop_verdict, floor_verdict

FLIPS = 0.10
MMLU = 14_042
# The rows in each cluster. In MuSR, 256 questions share 64 narratives.
SUITE = [[1] * size for size in (2376, 1172, 448, 2985, MMLU, 12_032)] + [[4] * 64 + [1] * 500]
PROMPTS = 5


def changes(random: np.random.Generator, size: int, drop: float, flips: float = FLIPS) -> Values:
    chances = [(flips + drop) / 2, 1 - flips, (flips - drop) / 2]
    return random.choice([-1.0, 0.0, 1.0], size, p=chances)


def passes(differences: Values, clusters: np.ndarray | None = None) -> bool:
    clusters = np.arange(len(differences)) if clusters is None else clusters
    return paired_test(differences, clusters, Rule()).status == "passed"


def power(trials: int, size: int = 4096, drop: float = 0.02) -> float:
    random = np.random.default_rng(0)
    return float(np.mean([not passes(changes(random, size, drop)) for _ in range(trials)]))


def suite_false_alarms(trials: int) -> float:
    """Prompts flip independently, the worst case; a cluster's rows flip together."""
    random = np.random.default_rng(0)
    clusters = [np.repeat(np.arange(len(sizes)), sizes) for sizes in SUITE]
    starts = np.cumsum([0, *map(len, SUITE)])
    pooled = np.concatenate(
        [own + start for own, start in zip(clusters, starts, strict=False)] * PROMPTS
    )
    alarms = 0
    for _ in range(trials):
        gates = [(changes(random, own[-1] + 1, 0)[own], own) for own in clusters * PROMPTS]
        gates.append((np.concatenate([differences for differences, _ in gates]), pooled))
        alarms += not all(passes(*gate) for gate in gates)
    return alarms / trials


def stopped(
    random: np.random.Generator, values: Values, look: Callable[[Values, Population], bool | None]
) -> tuple[bool | None, float]:
    """The early verdict, if there is one, and the share of items scored."""
    turns = np.sort(random.random(len(values)))
    for fraction in LOOKS:
        seen = int(np.searchsorted(turns, fraction))
        if (verdict := look(values[:seen], Population(len(values), len(values), 1))) is not None:
            return verdict, seen / len(values)
    return None, 1.0


def early_stopping(
    trials: int, kind: str, gap: float, size: int = MMLU, flips: float = FLIPS
) -> tuple[int, Values]:
    """Disagreements with the full run, and the share scored in each trial."""
    random = np.random.default_rng(0)
    wrong, shares = 0, []
    for _ in range(trials):
        if kind == "drop":
            values = changes(random, size, gap, flips)
            full, look = passes(values), partial(drop_verdict, rule=Rule())
        else:
            values = (random.random(size) < 0.5 + gap).astype(float)
            full, look = bool(values.mean() >= 0.5), partial(floor_verdict, floor=0.5)
        early, share = stopped(random, values, look)
        wrong += early is not None and early != full
        shares.append(share)
    return wrong, np.array(shares)


def main() -> None:
    print(f"A 2-point drop on 4,096 items fails {power(10_000):.1%} of 10,000 runs.")
    print(f"With no true change, {suite_false_alarms(2000):.1%} of 2,000 suites have a failure.\n")
    print(
        "| 2,000 trials on 14,042 items | Disagreements | Mean share scored | Settled within 10% |"
    )
    print("| --- | --- | --- | --- |")
    cases = [("drop", gap, FLIPS) for gap in (0.1, 0.02, 0.01, 0.008, 0.006, 0)]
    cases += [("drop", 0.1, 0.2), *(("floor", gap, FLIPS) for gap in (0.1, -0.1, 0.005, 0))]
    for kind, gap, flips in cases:
        wrong, shares = early_stopping(2000, kind, gap, flips=flips)
        case = f"{kind} {gap * 100:g} points" + f", {flips:.0%} flips" * (flips != FLIPS)
        print(f"| {case} | {wrong} | {shares.mean():.1%} | {(shares <= 0.1).mean():.1%} |")


if __name__ == "__main__":
    main()
