"""What a report says, before any format has a say in how it looks."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from evalkit.gates.comparison import Comparison
from evalkit.gates.verdict import Verdict, worst
from evalkit.prompts import PROMPTS
from evalkit.runs.run import Run
from evalkit.scores.result import Result
from evalkit.scores.score import Estimate, Score
from evalkit.text import excerpt, printable


@dataclass
class Table:
    title: str
    columns: list[str]
    rows: list[list[str]]

    def __post_init__(self) -> None:
        """Leave out the columns that nothing fills."""
        filled = [i for i in range(len(self.columns)) if any(row[i] for row in self.rows)]
        self.columns = [self.columns[i] for i in filled]
        self.rows = [[printable(row[i]) for i in filled] for row in self.rows]


@dataclass
class Summary:
    status: str
    headline: str
    facts: list[str] = field(default_factory=list)
    # One explanation for each gate that did not pass.
    failures: list[list[str]] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.tables = [table for table in self.tables if table.rows]
        self.facts, self.notes = list(map(printable, self.facts)), list(map(printable, self.notes))
        self.failures = [list(map(printable, lines)) for lines in self.failures]
        self.headline = printable(self.headline)


def summarise(run: Run, hints: Sequence[str] = ()) -> Summary:
    choices = in_prompt_order([result for result in run.results if result.setup.kind == "choices"])
    gated = [verdict for verdict in run.verdicts if verdict.status != "ungated"]
    return Summary(
        run.status,
        _headline(run, gated),
        list(_facts(run)),
        [verdict.explanation for verdict in gated if verdict.blocks],
        [_choices_table(run, choices), _reward_table(run), _gates_table(gated)],
        [*_spread(choices), *_result_notes(run), *run.notes, *hints],
    )


def in_prompt_order(results: Sequence[Result]) -> list[Result]:
    def order(result: Result) -> tuple[str, int]:
        name = result.setup.prompt.partition("+")[0]
        return result.setup.benchmark, PROMPTS.index(name) if name in PROMPTS else len(PROMPTS)

    return sorted(results, key=order)


def percent(estimate: Estimate) -> str:
    return f"{estimate.value * 100:.2f} [{estimate.low * 100:.1f}, {estimate.high * 100:.1f}]"


def change_cells(change: Comparison | None) -> list[str]:
    if change is None:
        return [""] * len(CHANGE_COLUMNS)
    return [
        _number(change.baseline),
        f"{change.delta * 100:+.2f} [{change.low * 100:+.1f}, {change.high * 100:+.1f}]",
        f"{change.lost}/{change.gained}",
        f"{change.p_value:.2g}",
        f"{change.detectable * 100:.1f}",
    ]


CHANGE_COLUMNS = ["baseline", "change", "lost/gained", "p", "detectable"]


def _number(fraction: float | None) -> str:
    return "" if fraction is None else f"{fraction * 100:.2f}"


def _headline(run: Run, gated: list[Verdict]) -> str:
    counts = Counter(verdict.status for verdict in gated)
    parts = [f"{count} {status}" for status, count in sorted(counts.items())]
    if ungated := sum(run.verdict_on(result) == "ungated" for result in run.results):
        parts.append(f"{ungated} ungated")
    if any(result.partial for result in run.results):
        parts.append("some scores are partial")
    if run.status == "ungated":
        parts = ["no floor, baseline or assertion checked any score"]
    elif run.status == "failed" and not any(verdict.blocks for verdict in gated):
        parts.insert(0, "not on a gate; see the errors")
    return f"{run.status.upper()}: {', '.join(parts)}".removesuffix(": ")


def _facts(run: Run) -> Iterator[str]:
    if run.model:
        yield f"Model: {run.model.name} ({run.model.digest[:8]}), {run.model.precision}"
    judges = [
        r.setup.model if r.setup.kind == "preferences" else r.setup.judge for r in run.results
    ]
    for judge in dict.fromkeys(filter(None, judges)):
        yield f"Reward model: {judge.name} ({judge.digest[:8]}), {judge.precision}".rstrip(", ")
    if run.baseline:
        yield f"Baseline: {run.baseline['name']}"
    yield from dict.fromkeys(filter(None, (verdict.precision_change for verdict in run.verdicts)))


def _choices_table(run: Run, results: list[Result]) -> Table:
    several = len({result.setup.model for result in results}) > 1
    rows = []
    for result in results:
        setup, acc = result.setup, Score(result, "acc").so_far
        scores = percent(acc), percent(Score(result, "acc_norm").so_far), _number(acc.chance)
        labels = setup.model.name * several, setup.benchmark, setup.prompt, acc.count
        rows.append([*labels, *scores, run.verdict_on(result)])
    if len({result.setup.benchmark for result in results}) > 1:
        for prompt, group in _full_prompts(results).items():
            partial = "partial" * any(result.partial for result in group)
            means = (_number(_mean(group, column)) for column in ("acc", "acc_norm", "chance"))
            verdict = worst([run.verdict_on(result) for result in group])
            rows.append(["", "overall", prompt, partial, *means, verdict])
    columns = ["model", "benchmark", "prompt", "n", "acc", "acc_norm", "chance", "verdict"]
    return Table("Multiple choice, in % with 95% intervals", columns, rows)


def _full_prompts(results: list[Result]) -> dict[str, list[Result]]:
    """The prompts that one model ran once on every benchmark. Only their means are comparable."""
    by_prompt = defaultdict(list)
    for result in results:
        by_prompt[result.setup.prompt].append(result)
    benchmarks = sorted({result.setup.benchmark for result in results})
    return {
        prompt: group
        for prompt, group in by_prompt.items()
        if [result.setup.benchmark for result in group] == benchmarks
        and len({result.setup.model for result in results}) == 1
    }


def _mean(results: list[Result], column: str) -> float:
    return fmean(result.scored[column].mean() for result in results)


def _spread(results: list[Result]) -> Iterator[str]:
    means = sorted((_mean(group, "acc"), name) for name, group in _full_prompts(results).items())
    partial = " (partial)" * any(result.partial for result in results)
    if len(means) > 1:
        (low, lowest), (high, highest) = means[0], means[-1]
        yield (
            f"Overall acc{partial} is {fmean(mean for mean, _ in means):.2%} over {len(means)} "
            f"prompts, with a spread of {(high - low) * 100:.1f} points: {low:.2%} on {lowest} "
            f"to {high:.2%} on {highest}."
        )


def _reward_table(run: Run) -> Table:
    rows = []
    for result in (result for result in run.results if result.setup.kind != "choices"):
        for score in (Score(result, metric) for metric in result.metrics):
            estimate = score.so_far
            longer = _number(result.scored.longer_acc.mean()) * (score.metric == "acc")
            figures = estimate.count, percent(estimate), _number(estimate.chance), longer
            rows.append([result.setup.benchmark, score.metric, *figures, run.verdict_on(score)])
    columns = ["data", "score", "n", "value", "chance", "pick longer", "verdict"]
    return Table("Reward model and win rate, in % with 95% intervals", columns, rows)


def _gates_table(verdicts: list[Verdict]) -> Table:
    rows = [
        [
            verdict.title,
            _number(verdict.estimate.value) + " (partial)" * verdict.estimate.partial,
            excerpt(verdict.assertion or _number(verdict.floor), 40),
            *change_cells(verdict.comparison),
            verdict.status,
        ]
        for verdict in verdicts
    ]
    return Table("Gates, in points", ["score", "value", "floor", *CHANGE_COLUMNS, "verdict"], rows)


def _result_notes(run: Run) -> Iterator[str]:
    titles = defaultdict(list)
    for result in in_prompt_order(run.results):
        for note in result.notes:
            titles[note].append(result.setup.title)
    for note, where in titles.items():
        yield f"{', '.join(where)}: {note}."
