"""Named runs in one table, each against the first."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from evalkit.errors import EvalkitError
from evalkit.gates.comparison import Comparison, compare_scored
from evalkit.gates.criteria import Criteria
from evalkit.gates.pairing import paired
from evalkit.reports.summary import Summary
from evalkit.reports.tables import (
    CHANGE_COLUMNS,
    Table,
    Units,
    change_cells,
    in_prompt_order,
    value_cell,
)
from evalkit.results.score import Score
from evalkit.runs.run import Run

_NOT_COMPARABLE = "not comparable"


@dataclass
class _Line:
    """One score: the first run's, and by name each other run's with its change."""

    lead: Score
    first: Score | None = None
    others: dict[str, tuple[Score, Comparison | None]] = field(default_factory=dict)


def side_by_side(runs: Mapping[str, Run]) -> Summary:
    for name, run in runs.items():
        if not run.results:
            raise EvalkitError(" ".join([f"{name} has no scores to compare.", *run.reasons[:1]]))
    (base_name, base), *others = runs.items()
    lines = {score.title: _Line(score, score) for score in _scores(base)}
    notes: list[str] = []
    for name, run in others:
        scores = _scores(run)
        for score in scores:
            title, change, remarks = _against(base, score, len(scores))
            lines.setdefault(title, _Line(score)).others[name] = score, change
            notes += [f"{name}: {remark}" for remark in remarks]
    names = [name for name, _ in others]
    for title, line in lines.items():
        lacking = [name for name in names if name not in line.others]
        if not line.others:
            notes.append(f"Only {base_name} has {title}.")
        elif lacking and line.first is not None:
            notes.append(f"{title} is missing from {', '.join(lacking)}.")
    compared = [
        name for name in names if any(_change(own, name) is not None for own in lines.values())
    ]
    changes = [own for line in lines.values() for _, own in line.others.values() if own is not None]
    worse = sum(not change.passed for change in changes)
    fallen = [name for name in names if any(_has_fallen(line, name) for line in lines.values())]
    table = _pair_table if len(others) == 1 else _wide_table
    return Summary(
        "failed" if worse else "passed" if changes else "ungated",
        f"{worse} of {len(changes)} comparable scores got worse from the baseline, {base_name}, "
        f"to {', '.join(fallen or compared or names)}",
        [f"{name}: {run.model}" for name, run in runs.items() if run.model],
        tables=[table(list(lines.values()), base_name, names)],
        notes=list(dict.fromkeys(notes)),
    )


def _change(line: _Line, name: str) -> Comparison | None:
    return line.others[name][1] if name in line.others else None


def _has_fallen(line: _Line, name: str) -> bool:
    change = _change(line, name)
    return change is not None and not change.passed


def _scores(run: Run) -> list[Score]:
    return [
        *(s for result in in_prompt_order(run.results) for s in result.shown_scores),
        *run.pools,
    ]


def _against(base: Run, score: Score, gates: int) -> tuple[str, Comparison | None, list[str]]:
    """What the first run calls it, its change, and what a reader should know."""
    try:
        counterparts = base.as_baseline.counterparts(score)
        score.result.advance(1.0)
        change = compare_scored(score, paired(score, counterparts), Criteria(gates=gates))
    except EvalkitError as error:
        return score.title, None, [str(error)]
    fallen = [f"In {score.title}, {category}." for category in change.fallen_categories]
    title = score.title if score.is_pooled else counterparts[0].title
    return title, change, [*change.edits, *fallen]


def _pair_table(lines: list[_Line], base_name: str, names: list[str]) -> Table:
    (name,) = names
    units = Units([line.lead.metric for line in lines])
    rows = []
    for line in (line for line in lines if line.others):
        score, change = line.others[name]
        earlier, *cells = change_cells(change)
        values = earlier, value_cell(score.so_far), units.cell(score.metric)
        status = _NOT_COMPARABLE if change is None else change.status
        rows.append([score.title, *values, *cells, status])
    columns = ["score", base_name, name, "unit", *CHANGE_COLUMNS[1:], "verdict"]
    return Table(units.title(f"{name} against {base_name}", "points"), columns, rows)


def _wide_table(lines: list[_Line], base_name: str, names: list[str]) -> Table:
    units = Units([line.lead.metric for line in lines])
    rows = [
        [
            line.lead.title,
            units.cell(line.lead.metric),
            value_cell(line.first.so_far) if line.first is not None else "",
            *(_cell(*line.others[name]) if name in line.others else "" for name in names),
        ]
        for line in lines
    ]
    title = f"{units.title('Scores')}, and their changes from {base_name} with 95% intervals"
    return Table(title, ["score", "unit", base_name, *names], rows)


def _cell(score: Score, change: Comparison | None) -> str:
    if change is None:
        return f"{value_cell(score.so_far)} ({_NOT_COMPARABLE})"
    verdict = "" if change.passed else f" {change.status}"
    return f"{value_cell(score.so_far)} ({change_cells(change)[1]}){verdict}"
