"""Summaries of change: two runs side by side, and a training run's track."""

from evalkit.errors import EvalkitError
from evalkit.gates.comparison import aligned, compare_scored
from evalkit.reports.summary import CHANGE_COLUMNS, Summary, Table, change_cells, in_prompt_order
from evalkit.runs.run import Run
from evalkit.runs.tracking import Curve, Track
from evalkit.scores.score import Score
from evalkit.stats.paired import Rule


def side_by_side(a: Run, b: Run) -> Summary:
    rows, notes = [], []
    for result in in_prompt_order(b.results):
        for score in (Score(result, metric) for metric in result.metrics):
            change = None
            try:
                before = aligned(score, a.as_baseline.counterpart(score))
                result.advance(1.0)
                change = compare_scored(score, before, Rule())
            except EvalkitError as error:
                notes.append(str(error))
            earlier, *cells = change_cells(change)
            value = f"{score.so_far.value * 100:.2f}" + " (partial)" * result.partial
            status = "not comparable" if change is None else change.status
            rows.append([score.title, earlier, value, *cells, status])
    only_in_a = {r.setup.title for r in a.results} - {r.setup.title for r in b.results}
    notes += [f"Only A has {title}." for title in sorted(only_in_a)]
    dropped = sum(row[-1] in ("failed", "inconclusive") for row in rows)
    compared = sum(row[-1] != "not comparable" for row in rows)
    facts = [
        f"{side}: {run.model.name}, {run.model.precision}"
        for side, run in (("A", a), ("B", b))
        if run.model
    ]
    columns = ["score", "A", "B", *CHANGE_COLUMNS[1:], "verdict"]
    return Summary(
        "failed" if dropped else "passed" if compared else "ungated",
        f"{dropped} of {compared} comparable scores dropped from A to B",
        facts,
        tables=[Table("B against A, in points", columns, rows)],
        notes=notes,
    )


def summarise_track(track: Track) -> Summary:
    lead = track.curves[0]
    rows = [
        [curve.title, *(_marked(curve, at) for at in range(len(track.steps)))]
        for curve in track.curves
    ]
    tied = ", ".join(str(track.steps[at]) for at in lead.tied)
    degradations = [
        f"{curve.title} degrades from step {track.steps[curve.degrades_at]}."
        for curve in track.curves
        if curve.degrades_at is not None
    ]
    return Summary(
        "inconclusive" if degradations or track.warnings else "passed",
        f"Best on {lead.title}: step {track.steps[lead.best]} ({track.names[lead.best]}). "
        + (f"Statistically tied with it: {tied}." if tied else "No other step is tied with it."),
        tables=[
            Table(
                "Scores by step, in % (* best, = tied with it, ! degradation begins)",
                ["score", *map(str, track.steps)],
                rows,
            )
        ],
        notes=[*track.warnings, *degradations],
    )


def _marked(curve: Curve, at: int) -> str:
    mark = "*" * (at == curve.best) + "=" * (at in curve.tied) + "!" * (at == curve.degrades_at)
    return f"{curve.scores[at] * 100:.2f}{mark}"
