"""Which of lm-eval's metrics are means or ratios of per-item values, and those values."""

import math
import re
from typing import Any

from evalkit.errors import EvalkitError
from evalkit.results.metric import Metric

_FRACTION = re.compile(r"(^|_)(acc|em|exact_match)($|[_,])")
NO_MEAN = "no mean or ratio of per-item values, so it has no paired test and cannot be gated"
_MEANS = ("mean", "nanmean")
# The denominator of each of lm-eval's aggregations that is a ratio of sums.
_RATIOS = {"bits_per_byte": "bytes", "agg_inst_level_acc": "instructions"}


def metric_name(metric: str, filter: str) -> str:
    """As lm-eval's own results have it, less its ",none"."""
    return metric if filter == "none" else f"{metric},{filter}"


def as_metric(name: str, aggregation: str, higher_is_better: bool) -> Metric | None:
    """None if it is neither. `aggregation` is the name of lm-eval's function."""
    if aggregation not in (*_MEANS, *_RATIOS):
        return None
    bounds = (0, 1) if _FRACTION.search(name) else None
    return Metric(name, higher_is_better, bounds, per=_RATIOS.get(aggregation))


def metrics_of(benchmark: str, tasks: list[Any]) -> tuple[list[Metric], dict[str, Any]]:
    """Those of all the tasks that can be gated, `acc` first; and how to aggregate the others."""

    def of(task: Any) -> dict[str, tuple[Any, bool]]:
        return {
            metric_name(metric, ensemble.name): (aggregate, task.higher_is_better().get(metric))
            for metric, aggregate in task.aggregation().items()
            for ensemble in task._filters
        }

    first, *rest = map(of, tasks)
    gated, others = [], {}
    for name, (aggregate, is_higher) in first.items():
        if all(name in own for own in rest):
            if metric := as_metric(name, getattr(aggregate, "__name__", ""), bool(is_higher)):
                gated.append(metric)
            else:
                others[name] = aggregate
    if not gated:
        has = f"{', '.join(others)}: {NO_MEAN}" if others else "no metric that all its tasks share"
        raise EvalkitError(
            f"{benchmark} has {has}. To see its figures, pass evalkit.as_lm_eval(model) to "
            "lm_eval.simple_evaluate."
        )
    return sorted(gated, key=lambda metric: metric.name != "acc"), others


def cells(metric: Metric, value: Any) -> dict[str, object]:
    if metric.per == "bytes":
        log_likelihood, count = value
        return {metric.name: -log_likelihood / math.log(2), metric.per: count}
    return {metric.name: sum(value), metric.per: len(value)} if metric.per else {metric.name: value}
