"""Self-contained pages: inline SVG, no scripts, and nothing fetched."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from evalkit.reports.changes import summarise_track
from evalkit.reports.summary import Table, in_prompt_order, summarise
from evalkit.runs.run import Run
from evalkit.runs.tracking import Track
from evalkit.scores.result import Result
from evalkit.scores.score import Score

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
        low, high = min(values := list(values)), max(values)
        steps = [unit * 10.0**power for power in range(-3, 12) for unit in (1, 2, 5)]
        step = next(step for step in steps if step * 5 >= high - low)
        first, last = int(np.floor(low / step)), int(np.ceil(high / step))
        return cls([n * step for n in range(first - (first == last), last + 1)], start, stop)

    def __call__(self, value: float) -> float:
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self.start + share * (self.stop - self.start), 1)


def run_page(run: Run) -> str:
    choices = in_prompt_order([result for result in run.results if result.setup.kind == "choices"])
    changes = [verdict for verdict in run.verdicts if verdict.comparison is not None]
    return _PAGES.get_template("run.html").render(
        summary=summarise(run),
        run=run,
        Axis=Axis,
        changes=changes,
        choices=[(result.setup, Score(result, "acc").so_far) for result in choices],
        categories=[
            table for result in run.results if len((table := _categories(result)).rows) > 1
        ],
    )


def track_page(track: Track) -> str:
    return _PAGES.get_template("track.html").render(
        summary=summarise_track(track), track=track, Axis=Axis
    )


def _categories(result: Result) -> Table:
    groups = result.scored.groupby("category")
    rows = [
        [name or "(none)", f"{size:,}", *(f"{mean * 100:.2f}" for mean in means)]
        for (name, *means), size in zip(
            groups[result.metrics].mean().itertuples(), groups.size(), strict=True
        )
    ]
    title = result.setup.title + " (partial)" * result.partial
    return Table(title, ["category", "n", *result.metrics], rows)
