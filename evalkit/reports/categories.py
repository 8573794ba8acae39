"""A result's scores by category, with the baseline's beside them."""

import numpy as np

from evalkit.reports.items import changes
from evalkit.reports.tables import Table
from evalkit.results.metric import Metric
from evalkit.results.result import Result
from evalkit.runs.run import BEFORE


def categories_table(result: Result, lead: Metric) -> Table:
    """With a baseline, the category that fell most comes first."""
    table = result.categories_so_far
    metrics = [score.metric for score in result.shown_scores if score.metric.name in table]
    compared = _compared(result, lead)
    names = sorted(table.index, key=lambda name: compared[name][0] if name in compared else 0)
    rows = [
        [
            name or "(none)",
            f"{int(table.n[name]):,}",
            *(metric.number(table[metric.name][name]) for metric in metrics),
            *(compared[name][1] if name in compared else [""] * 3),
        ]
        for name in names
    ]
    columns = [f"{m.name} ({m.caption})" if m.caption else m.name for m in metrics]
    columns += [f"baseline {lead.name}", "change", "lost/gained"]
    title = f"{result.title} (partial)" if result.partial else result.title
    return Table(title, ["category", "n", *columns], rows)


def _compared(result: Result, metric: Metric) -> dict[str, tuple[float, list[str]]]:
    """Each category's gain and its cells, on the items that both runs have."""
    moves = changes(result, metric)
    if moves is None or metric.from_all_items:
        return {}
    now, before = (metric.sample(result.scored, prefix) for prefix in ("", BEFORE))
    found = {}
    for name, own in result.scored.groupby("category").indices.items():
        if len(rows := own[~np.isnan(before.values[own])]):
            delta = now[rows].score - before[rows].score
            flips = f"{(moves[rows] < 0).sum()}/{(moves[rows] > 0).sum()}"
            cells = [metric.number(before[rows].score), metric.number(delta, signed=True), flips]
            found[name] = metric.sign * delta, cells
    return found
