"""Tables of scores and of gates, with every number in its own metric's unit."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from evalkit.gates.comparison import Comparison
from evalkit.gates.verdict import Verdict
from evalkit.prompts import PROMPTS
from evalkit.results.estimate import Estimate
from evalkit.results.metric import VALUE, Metric
from evalkit.results.result import Result
from evalkit.runs.run import Run
from evalkit.text import excerpt, printable

CHANGE_COLUMNS = ["baseline", "change", "lost/gained", "p", "detectable"]


@dataclass
class Table:
    title: str
    columns: list[str]
    rows: list[list[str]]

    def __post_init__(self) -> None:
        """Leave out the columns that nothing fills."""
        filled = [i for i in range(len(self.columns)) if any(row[i] for row in self.rows)]
        self.columns = [printable(self.columns[i]) for i in filled]
        self.rows = [[printable(row[i]) for i in filled] for row in self.rows]


@dataclass(frozen=True)
class Units:
    """Said once in a table's title if all its scores are plain fractions, and else in each row."""

    metrics: Sequence[Metric]

    @property
    def are_plain(self) -> bool:
        return all(metric.is_fraction and metric.higher_is_better for metric in self.metrics)

    def title(self, heading: str, unit: str = "%") -> str:
        return f"{heading}, in {unit}" if self.are_plain else heading

    def cell(self, metric: Metric) -> str:
        return "" if self.are_plain else metric.caption


def in_prompt_order(results: Sequence[Result]) -> list[Result]:
    def order(result: Result) -> tuple[str, int]:
        name = result.setup.prompt.partition("+")[0]
        return result.setup.benchmark, PROMPTS.index(name) if name in PROMPTS else len(PROMPTS)

    return sorted(results, key=order)


def benchmark_cell(result: Result) -> str:
    name = result.setup.benchmark
    return f"{name} ({result.label})" if result.label else name


def number_cell(metric: Metric, value: float | None) -> str:
    return "" if value is None else metric.number(value)


def value_cell(estimate: Estimate) -> str:
    number = estimate.metric.number(estimate.value)
    return f"{number} (partial)" if estimate.partial else number


def interval_cell(estimate: Estimate) -> str:
    low, high = estimate.metric.ends(estimate.low, estimate.high)
    return f"{estimate.metric.number(estimate.value)} [{low}, {high}]"


def change_cells(change: Comparison | None) -> list[str]:
    if change is None:
        return [""] * len(CHANGE_COLUMNS)
    number = change.metric.number
    low, high = change.metric.ends(change.low, change.high, signed=True)
    return [
        number(change.baseline),
        f"{number(change.delta, signed=True)} [{low}, {high}]",
        f"{change.lost}/{change.gained}",
        f"{change.p_value:.2g}",
        number(change.detectable, brief=True),
    ]


def scores_tables(run: Run) -> Iterator[Table]:
    """One row a score, for the results that form no grid."""
    by_heading = defaultdict(list)
    for result in run.results:
        if not result.setup.kind.grid:
            by_heading[result.setup.kind.heading].append(result)
    for heading, results in by_heading.items():
        yield _scores_table(run, heading, results)


def gates_table(verdicts: Sequence[Verdict]) -> Table:
    units = Units([verdict.estimate.metric for verdict in verdicts])
    rows = []
    for verdict in verdicts:
        metric = verdict.estimate.metric
        floor = excerpt(verdict.assertion or number_cell(metric, verdict.floor), 40)
        figures = value_cell(verdict.estimate), units.cell(metric)
        max_drop = None if verdict.comparison is None else verdict.comparison.max_drop
        limits = floor, number_cell(metric, verdict.ceiling), number_cell(metric, max_drop)
        change = change_cells(verdict.comparison)
        rows.append([verdict.title, *figures, *limits, *change, verdict.status])
    columns = ["score", "value", "unit", "floor", "ceiling", "max_drop", *CHANGE_COLUMNS, "verdict"]
    return Table(units.title("Gates", "points"), columns, rows)


def _scores_table(run: Run, heading: str, results: list[Result]) -> Table:
    units = Units([metric for result in results for metric in result.metrics])
    yardsticks = list(dict.fromkeys(name for r in results for name in r.setup.kind.yardsticks))
    rows = []
    for result in results:
        kind = result.setup.kind
        for score in result.shown_scores:
            metric, estimate = score.metric, score.so_far
            shown = kind.yardsticks if metric == kind.metrics[0] else {}
            rivals = [
                metric.number(result.scored[shown[name]].mean()) if name in shown else ""
                for name in yardsticks
            ]
            prompt = result.setup.prompt if kind.has_prompts else ""
            names = benchmark_cell(result), prompt, "" if metric.name == VALUE else metric.name
            figures = estimate.count, interval_cell(estimate), units.cell(metric)
            chance = number_cell(metric, estimate.chance)
            rows.append([*names, *figures, chance, *rivals, run.verdict_on(score)])
    columns = ["data", "prompt", "score", "n", "value", "unit", "chance", *yardsticks, "verdict"]
    return Table(f"{units.title(heading)} with 95% intervals", columns, rows)
