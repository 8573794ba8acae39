"""A training run's track, as a summary."""

from evalkit.reports.summary import Summary
from evalkit.reports.tables import Table, Units
from evalkit.runs.tracking import Curve, Track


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
