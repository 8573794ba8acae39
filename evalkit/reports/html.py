"""Self-contained pages: inline SVG, one script known by its hash, and nothing fetched."""

import base64
import hashlib
import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.resources import files
from typing import Self

from jinja2 import Environment, PackageLoader, StrictUndefined

from evalkit.gates.verdict import Verdict
from evalkit.reports.categories import categories_table
from evalkit.reports.curves import summarise_track
from evalkit.reports.grids import Grid
from evalkit.reports.items import has_earlier_answers, items_json
from evalkit.reports.summary import Summary, summarise
from evalkit.results.metric import Metric
from evalkit.runs.run import Run
from evalkit.runs.tracking import Track

_PAGES = Environment(
    loader=PackageLoader("evalkit.reports"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


@dataclass(frozen=True)
class Axis:
    """Maps values to pixels, between round ticks."""

    ticks: list[float]
    start: float
    stop: float

    @classmethod
    def over(cls, values: Iterable[float], start: float, stop: float) -> Self:
        finite = list(filter(math.isfinite, values))
        low, high = min(finite), max(finite)
        width = high - low or abs(high) / 10 or 0.005
        power = 10.0 ** math.floor(math.log10(width / 5))
        step = next(power * unit for unit in (1, 2, 5, 10) if power * unit * 5 >= width * 0.999)
        first, last = math.floor(low / step), math.ceil(high / step)
        return cls([n * step for n in range(min(first, last - 1), last + 1)], start, stop)

    def __call__(self, value: float) -> float:
        """An endless interval runs to the edge."""
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self.start + min(max(share, 0), 1) * (self.stop - self.start), 1)


def run_page(run: Run) -> str:
    changes = [verdict for verdict in run.verdicts if verdict.comparison is not None]
    script = (files("evalkit.reports") / "templates/items.js").read_text("utf-8")
    tables = [(own, categories_table(own, run.lead_metric(own))) for own in run.results]
    return _PAGES.get_template("run.html").render(
        summary=summarise(run),
        run=run,
        Axis=Axis,
        tick_label=_tick_label,
        changes=changes,
        plots=_by_axis(changes),
        grids=Grid.all_of(run),
        categories=[(table, run.has_failed(own)) for own, table in tables if len(table.rows) > 1],
        items=items_json(run),
        lacks_earlier_answers=run.baseline and not has_earlier_answers(run),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def summary_page(summary: Summary) -> str:
    return _PAGES.get_template("page.html").render(summary=summary)


def track_page(track: Track) -> str:
    return _PAGES.get_template("track.html").render(
        summary=summarise_track(track), track=track, Axis=Axis, tick_label=_tick_label
    )


def _by_axis(changes: list[Verdict]) -> list[list[Verdict]]:
    """Fractions of one direction share a plot. Any other score has its own."""
    plots: dict[object, list[Verdict]] = defaultdict(list)
    for verdict in changes:
        metric = verdict.estimate.metric
        plots[metric.sign if metric.is_fraction else verdict.title].append(verdict)
    return list(plots.values())


def _tick_label(metric: Metric, tick: float, sign: str = "") -> str:
    return f"{tick * 100 if metric.is_fraction else tick:{sign}g}" if tick else "0"
