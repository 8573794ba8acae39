"""Results and verdicts as JSON, for files and for the way from an xdist worker."""

import math
from dataclasses import asdict, fields, replace
from typing import Any

import numpy as np
import pandas as pd

from evalkit.gates.comparison import Comparison
from evalkit.gates.verdict import Verdict
from evalkit.identity.models import ModelInfo
from evalkit.results.estimate import Estimate
from evalkit.results.metric import Metric
from evalkit.results.outcomes import LABELS
from evalkit.results.result import Result
from evalkit.results.setup import Kind, Setup

type Json = dict[str, Any]
# JSON has no infinity, which an unbounded score's interval can reach. It is stored as text.
_NOT_FINITE = ("inf", "-inf", "nan")


def model_json(model: ModelInfo | None) -> Json | None:
    stored = [field.name for field in fields(ModelInfo) if field.compare]
    return {name: getattr(model, name) for name in stored} if model else None


def model_from(data: Json | None) -> ModelInfo | None:
    return ModelInfo(**data) if data else None


def setup_json(setup: Setup) -> Json:
    return {
        "kind": asdict(setup.kind),
        "benchmark": setup.benchmark,
        "prompt": setup.prompt,
        "model": model_json(setup.model),
        "fingerprints": setup.fingerprints,
        "judge": model_json(setup.judge),
        "v1_fingerprints": setup.v1_fingerprints,
        "from_v1": setup.from_v1,
        "mended": setup.mended,
        "sampled": setup.sampled,
    }


def setup_from(data: Json) -> Setup:
    kind = Kind(**data["kind"])
    metrics = tuple(Metric(**metric) for metric in data["kind"]["metrics"])
    return replace(
        Setup(**data),
        kind=replace(
            kind,
            metrics=metrics,
            tracked=tuple(kind.tracked),
            grid=tuple(kind.grid),
            hidden=tuple(kind.hidden),
        ),
        model=model_from(data["model"]),
        judge=model_from(data["judge"]),
    )


def result_json(result: Result) -> Json:
    """`items` is what other prompts and models share; `outcomes` is this result's own."""
    shared = result.plan.columns.drop("fingerprint")
    return {
        "id": result.id,
        "setup": setup_json(result.setup),
        "test": result.test,
        "label": result.label,
        "partial": result.partial,
        "total": result.total,
        "scores": {score.metric.name: _figures(score.so_far) for score in result.scores},
        "unavailable": result.unavailable,
        "notes": result.notes,
        "items": columns_json(result.scored[shared]),
        "outcomes": columns_json(result.scored.drop(columns=shared)),
    }


def result_from(data: Json) -> Result:
    outcomes = pd.DataFrame(data["outcomes"])
    plan = pd.DataFrame(data["items"]).assign(fingerprint=outcomes.pop("fingerprint"))
    result = stored_result(setup_from(data["setup"]), plan, outcomes, data["total"])
    if missing := data["scores"].keys() - outcomes.columns:
        raise ValueError(f"{result.title} has lost its {min(missing)}")
    result.id, result.test, result.label = data["id"], data["test"], data["label"]
    result.notes, result.unavailable = data["notes"], data["unavailable"]
    return result


def stored_result(setup: Setup, plan: pd.DataFrame, outcomes: pd.DataFrame, total: int) -> Result:
    """It needs no model, and no torch. If it is partial, its plan has only what was scored."""
    result = Result(setup, plan[list(dict.fromkeys([*LABELS, *plan]))])
    result.scored, result.total = result.plan.join(outcomes), total
    numbers = result.scored[[column for metric in result.metrics for column in metric.columns]]
    is_whole = (
        0 < len(plan) == len(outcomes) <= total and np.isfinite(numbers.to_numpy(float)).all()
    )
    if not is_whole or not result.metrics:
        raise ValueError(f"{setup.title} has missing values")
    return result


def verdict_json(verdict: Verdict) -> Json:
    comparison = verdict.comparison
    return vars(verdict) | {
        "metric": asdict(verdict.estimate.metric),
        "estimate": _figures(verdict.estimate),
        "comparison": None if comparison is None else _figures(comparison),
    }


def verdict_from(data: Json) -> Verdict:
    rest = dict(data)
    metric = Metric(**rest.pop("metric"))
    change = data["comparison"]
    return replace(
        Verdict(**rest),
        estimate=Estimate(metric, **_numbers(data["estimate"])),
        comparison=None if change is None else Comparison(metric, **_numbers(change)),
    )


def _figures(figures: Estimate | Comparison) -> Json:
    return {
        name: str(value) if isinstance(value, float) and not math.isfinite(value) else value
        for name, value in vars(figures).items()
        if name != "metric"
    }


def _numbers(data: Json) -> Json:
    return {name: float(value) if value in _NOT_FINITE else value for name, value in data.items()}


def columns_json(table: pd.DataFrame) -> Json:
    """A gap is null."""
    return {
        name: (own.astype(object).where(own.notna(), None) if own.hasnans else own).tolist()
        for name, own in table.items()
    }
