"""Every item of a run, as the data that the page's script shows.

It goes by columns, and questions are stored once however many prompts asked them.
"""

import json
from collections.abc import Callable, Iterator
from itertools import zip_longest

import numpy as np
import pandas as pd

from evalkit.reports.tables import in_prompt_order
from evalkit.results.metric import Metric
from evalkit.results.outcomes import LABELS
from evalkit.results.result import Result
from evalkit.runs.encoding import Json, columns_json
from evalkit.runs.run import BEFORE, BEST, Run

# These are shown in places of their own.
_PLACED = (*LABELS, "remark", "truncated", "hit_limit", "chance")


def items_json(run: Run) -> str:
    """Fit to stand inside a script element."""
    questions: list[Json] = []
    results = []
    for result in in_prompt_order(run.results):
        choices = [] if result.setup.kind.has_own_name else ["choices"]
        asked = columns_json(result.scored.filter(["id", "category", "question", *choices]))
        if asked not in questions:
            questions.append(asked)
        results.append(_outcomes(run, result) | {"questions": questions.index(asked)})
    document = {"questions": questions, "results": results}
    return json.dumps(document, separators=(",", ":")).replace("<", "\\u003c")


def has_earlier_answers(run: Run) -> bool:
    return any(BEFORE + "truncated" in result.scored for result in run.results)


def changes(result: Result, metric: Metric) -> np.ndarray | None:
    """For each item: 1 if it gained, -1 if it was lost, 0, or NaN if the baseline lacks it."""
    if BEFORE + metric.name not in result.scored:
        return None
    now, before = (metric.sample(result.scored, prefix).by_item for prefix in ("", BEFORE))
    return np.where(metric.is_unchanged(now, before), 0, np.sign(metric.sign * (now - before)))


def _outcomes(run: Run, result: Result) -> Json:
    metric, rows = run.lead_metric(result), result.scored
    values = metric.sample(rows).by_item
    best = metric.high if metric.higher_is_better else metric.low
    moves = changes(result, metric)
    cuts = rows.filter(["hit_limit", "truncated"]).astype(float)
    # A user's own grader can mean anything by a column's name.
    is_built_in = not result.setup.kind.has_own_name
    if is_built_in and "cut" in rows:
        cuts["cut"] = rows.cut
    flags = {
        "lost": [] if moves is None else moves < 0,
        "gained": [] if moves is None else moves > 0,
        "wrong": values != best if metric.is_fraction else [],
        "cut": cuts.sum(axis=1) > 0,
    }
    has_options = is_built_in and "loglikelihoods" in rows
    return {
        "title": result.title,
        "failed": run.has_failed(result),
        "metric": metric.name,
        "flags": {name: np.flatnonzero(own).tolist() for name, own in flags.items()},
        "values": _both(rows, lambda prefix: _amounts(metric, rows, prefix), metric.name),
        "shares": _shares(rows) if has_options else None,
        **(columns_json(rows.filter(["answer"])) if has_options else {}),
        "texts": dict(_texts(result)),
    }


def _both(rows: pd.DataFrame, make: Callable[[str], object], column: str) -> list[object]:
    """Now, and in the baseline if that has it."""
    return [make(prefix) for prefix in ("", BEFORE) if prefix + column in rows]


def _amounts(metric: Metric, rows: pd.DataFrame, prefix: str) -> list[str | None]:
    values = metric.sample(rows, prefix).by_item.tolist()
    texts = {value: metric.amount(value) for value in set(values) if not np.isnan(value)}
    return [texts.get(value) for value in values]


def _shares(rows: pd.DataFrame) -> Json:
    """Each option's share of the probability, in thousandths. A baseline file has the gold's."""

    def of_options(prefix: str) -> list[list[int] | None]:
        cells = rows[prefix + "loglikelihoods"]
        known = [own if isinstance(own, list) else [] for own in cells]
        sums = (
            np.array(list(zip_longest(*known, fillvalue=np.nan)), float).reshape(-1, len(known)).T
        )
        weights = np.nan_to_num(np.exp(sums - np.nanmax(sums, 1, keepdims=True, initial=-np.inf)))
        shares = np.rint(1000 * weights / np.maximum(weights.sum(1, keepdims=True), 1)).astype(int)
        return [row[: len(own)] or None for row, own in zip(shares.tolist(), known, strict=True)]

    golds = (rows.filter([f"{BEFORE}gold_probability"]).astype(float) * 1000).round()
    return {
        "options": _both(rows, of_options, "loglikelihoods"),
        "gold_before": next(iter(columns_json(golds).values()), None),
    }


def _texts(result: Result) -> Iterator[tuple[str, list[object]]]:
    rows, kind = result.scored, result.setup.kind
    captions = kind.texts
    if kind.has_own_name:
        taken = [*_PLACED, *(column for metric in kind.metrics for column in metric.columns)]
        captions = {own: own for own in rows if own not in taken}
    for column, caption in captions.items():
        if column in rows and not column.startswith((BEFORE, BEST)):
            yield caption, list(columns_json(rows.filter([column, BEFORE + column])).values())
