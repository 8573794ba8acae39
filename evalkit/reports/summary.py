"""What a report says, before any format has a say in how it looks."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from evalkit.gates.verdict import Verdict
from evalkit.reports.grids import Grid
from evalkit.reports.tables import Table, gates_table, in_prompt_order, scores_tables
from evalkit.results.setup import MODEL, REWARD_MODEL
from evalkit.runs.run import Run
from evalkit.text import listed, printable


@dataclass
class Summary:
    status: str
    headline: str
    facts: list[str] = field(default_factory=list)
    # Why it did not pass: an explanation for each gate, and then any other reason.
    failures: list[list[str]] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.tables = [table for table in self.tables if table.rows]
        self.facts, self.notes = list(map(printable, self.facts)), list(map(printable, self.notes))
        self.failures = [list(map(printable, lines)) for lines in self.failures]
        self.headline = printable(self.headline)


def summarise(run: Run, hints: Sequence[str] = ()) -> Summary:
    grids = Grid.all_of(run)
    gated = [verdict for verdict in run.verdicts if verdict.status != "ungated"]
    spreads = [spread for grid in grids if (spread := grid.spread())]
    return Summary(
        run.status,
        _headline(run, gated),
        list(dict.fromkeys(_facts(run))),
        [
            *(verdict.explanation for verdict in gated if verdict.blocks),
            *([r] for r in run.reasons),
        ],
        [*(grid.table() for grid in grids), *scores_tables(run), gates_table(gated)],
        [*spreads, *_result_notes(run), *_not_compared(run.verdicts), *run.notes, *hints],
    )


def _headline(run: Run, gated: list[Verdict]) -> str:
    counts = Counter(verdict.status for verdict in gated)
    parts = [f"{count} {status}" for status, count in sorted(counts.items())]
    if ungated := sum(run.verdict_on(*result.scores) == "ungated" for result in run.results):
        parts.append(f"{ungated} ungated")
    if any(result.partial for result in run.results):
        parts.append("some scores are partial")
    if run.status == "ungated":
        parts = [f"no floor, baseline or assertion checked {'its model' if gated else 'any score'}"]
    elif run.status == "failed" and not any(verdict.blocks for verdict in gated):
        parts.insert(0, "not on a gate")
    return f"{run.status.upper()}: {', '.join(parts)}".removesuffix(": ")


def _facts(run: Run) -> Iterator[str]:
    setups = [result.setup for result in run.results]
    models = [(MODEL, run.model), *((setup.kind.subject, setup.model) for setup in setups)]
    models += [(REWARD_MODEL, setup.judge) for setup in setups]
    yield from sorted(
        (f"{role}: {model}" for role, model in models if model), key=lambda fact: fact[0]
    )
    if run.baseline:
        yield f"Baseline: {run.baseline['name']}"
    yield from filter(None, (verdict.precision_change for verdict in run.verdicts))


def _not_compared(verdicts: list[Verdict]) -> list[str]:
    changes = (verdict.comparison for verdict in verdicts if verdict.comparison is not None)
    edits = dict.fromkeys(edit for change in changes for edit in change.edits)
    notes = [f"Not compared: {edit}" for edit in edits]
    notes += [f"Skipped under --measure. {v.not_compared}." for v in verdicts if v.not_compared]
    notes += [
        f"{verdict.title} passed, but {change.headline}: too few items to tell."
        for verdict in verdicts
        if (change := verdict.comparison) and change.is_large_and_unproven
    ]
    if titles := [verdict.title for verdict in verdicts if verdict.lacks_baseline]:
        notes.append(f"max_drop was not checked, for want of a baseline: {listed(titles)}.")
    return notes


def _result_notes(run: Run) -> Iterator[str]:
    titles = defaultdict(list)
    for result in in_prompt_order(run.results):
        for note in result.notes:
            titles[note].append(result.title)
    for note, where in titles.items():
        yield f"{', '.join(where)}: {note}."
