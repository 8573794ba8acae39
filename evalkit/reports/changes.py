"""Summaries of change: two runs side by side, and a training run's track."""

from evalkit.errors import EvalkitError
from evalkit.gates.comparison import compare_scored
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
from evalkit.runs.run import Run
from evalkit.runs.tracking import Curve, Track


def side_by_side(a: Run, b: Run) -> Summary:
    scores = [score for result in in_prompt_order(b.results) for score in result.shown_scores]
    scores += b.pools
    units = Units([score.metric for score in scores])
    rows, notes, matched = [], [], set()
    for score in scores:
        change = None
        try:
            counterparts = a.as_baseline.counterparts(score)
            matched.add(counterparts[0].result)
            score.result.advance(1.0)
            change = compare_scored(score, paired(score, counterparts), Criteria(gates=len(scores)))
            notes += change.edits
            notes += [f"In {score.title}, {category}." for category in change.fallen_categories]
        except EvalkitError as error:
            notes.append(str(error))
        earlier, *cells = change_cells(change)
        status = "not comparable" if change is None else change.status
        values = earlier, value_cell(score.so_far), units.cell(score.metric)
        rows.append([score.title, *values, *cells, status])
    notes += [f"Only A has {result.title}." for result in a.results if result not in matched]
    dropped = sum(row[-1] in ("failed", "inconclusive") for row in rows)
    compared = sum(row[-1] != "not comparable" for row in rows)
    facts = [f"{side}: {run.model}" for side, run in (("A", a), ("B", b)) if run.model]
    columns = ["score", "A", "B", "unit", *CHANGE_COLUMNS[1:], "verdict"]
    return Summary(
        "failed" if dropped else "passed" if compared else "ungated",
        f"{dropped} of {compared} comparable scores got worse from A to B",
        facts,
        tables=[Table(units.title("B against A", "points"), columns, rows)],
        notes=list(dict.fromkeys(notes)),
    )


def summarise_track(track: Track) -> Summary:
    lead = track.curves[0]
    units = Units([curve.metric for curve in track.curves])
    rows = [
        [
            curve.title,
            units.cell(curve.metric),
            *(_marked(curve, at) for at in range(len(track.steps))),
        ]
        for curve in track.curves
    ]
    tied = ", ".join(str(track.steps[at]) for at in lead.tied)
    degradations = [
        f"{curve.title} degrades from step {track.steps[curve.degrades_at]}."
        for curve in track.curves
        if curve.degrades_at is not None
    ]
    title = f"{units.title('Scores by step')} (* best, = tied with it, ! degradation begins)"
    return Summary(
        "inconclusive" if degradations or track.warnings else "passed",
        f"Best on {lead.title}: step {track.steps[lead.best]} ({track.names[lead.best]}). "
        + (f"Statistically tied with it: {tied}." if tied else "No other step is tied with it."),
        tables=[Table(title, ["score", "unit", *map(str, track.steps)], rows)],
        notes=[*track.warnings, *degradations],
    )


def _marked(curve: Curve, at: int) -> str:
    marks = {"*": at == curve.best, "=": at in curve.tied, "!": at == curve.degrades_at}
    number = curve.metric.number(float(curve.scores[at]))
    return number + "".join(mark for mark, applies in marks.items() if applies)
