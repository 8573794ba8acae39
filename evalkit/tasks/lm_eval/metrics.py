"""Which of lm-eval's metrics are means or ratios of per-item values, and those values."""

import math
import re
from typing import Any

from evalkit.results.metric import Metric

_FRACTION = re.compile(r"(^|_)(acc|em|exact_match)($|[_,])")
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


def cells(metric: Metric, value: Any) -> dict[str, object]:
    if metric.per == "bytes":
        log_likelihood, count = value
        return {metric.name: -log_likelihood / math.log(2), metric.per: count}
    return {metric.name: sum(value), metric.per: len(value)} if metric.per else {metric.name: value}
