"""The files that `lm_eval --log_samples` writes, as results to compare."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from evalkit.data.dataset import Dataset
from evalkit.data.files import read_text
from evalkit.digest import digest
from evalkit.errors import EvalkitError, first_line
from evalkit.results.metric import Metric
from evalkit.results.outcomes import Outcome
from evalkit.results.result import Result
from evalkit.results.setup import Setup
from evalkit.tasks.kinds import lm_eval_kind
from evalkit.tasks.lm_eval import LM_EVAL
from evalkit.tasks.lm_eval.metrics import as_metric, cells, metric_name
from evalkit.tasks.measurement import Measurement
from evalkit.tasks.numbers import checked_numbers
from evalkit.tasks.recorded import Entry

_NAME = re.compile(r"samples_(?P<task>.+?)(?:_(?P<date>\d{4}-\d\d-\d\dT[\d.-]+))?\.jsonl")
# A log does not say how a metric is aggregated, so only those that are known by name are read.
_AGGREGATIONS = {
    r"inst_level_\w+": "agg_inst_level_acc",
    r"bits_per_byte": "bits_per_byte",
    r"(\w+_)?(acc|em|exact_match|f1)(_\w+)?": "mean",
}


def logs_in(path: Path) -> list[Path]:
    files = [path] if path.is_file() else sorted(path.rglob("samples_*.jsonl"))
    return [file for file in files if _NAME.fullmatch(file.name)]


def read_logs(files: Sequence[Path]) -> list[Result]:
    by_task: dict[str, Path] = {}
    for file in files:
        task = _NAME.sub(r"\g<task>", file.name)
        if by_task.setdefault(task, file) != file:
            raise EvalkitError(f"{by_task[task]} and {file} are two runs of {task}. Name one.")
    if len(models := sorted(set(filter(None, map(_model_of, files))))) > 1:
        raise EvalkitError(f"These logs are of {' and '.join(models)}. Name one model's folder.")
    return [_Logged(task, file).start(Result, early_stop=False) for task, file in by_task.items()]


def _model_of(log: Path) -> str:
    """From the results file that lm-eval writes beside a log, if that was kept."""
    results = log.with_name(_NAME.sub(r"results_\g<date>.json", log.name))
    with suppress(OSError, ValueError, LookupError):
        return str(json.loads(results.read_bytes())["model_name"])
    return ""


class _Logged(Measurement[Entry]):
    def __init__(self, task: str, file: Path) -> None:
        try:
            entries = self._read(task, file)
        except (LookupError, TypeError, ValueError) as error:
            raise EvalkitError(
                f"{file} is not a whole log of lm-eval: {first_line(error)}."
            ) from error
        if not self._metrics:
            raise EvalkitError(
                f"{file} has no metric that is a mean or a ratio of per-item values."
            )
        items = Dataset(f"{LM_EVAL}:{task}", entries)
        fingerprints = items.fingerprints() | {"prompt": digest(self._prompts)}
        kind = lm_eval_kind(tuple(self._metrics))
        super().__init__(Setup(kind, items.name, "", None, fingerprints), items, [])

    def conditions(self, row: int) -> object:
        return self._prompts[self.items[row].id]

    def measure(self, rows: Sequence[int]) -> list[Outcome]:
        return [self._outcomes[self.items[row].id] for row in rows]

    def _read(self, task: str, file: Path) -> list[Entry]:
        values: dict[str, dict[str, Any]] = defaultdict(dict)
        self._prompts: dict[str, str] = {}
        entries = {}
        for line in filter(str.strip, read_text(file).split("\n")):
            sample = json.loads(line)
            id = f"{task}/{sample['doc_id']}"
            entries[id] = Entry("", [sample["doc_hash"], sample["target_hash"]], id=id)
            self._prompts[id] = digest(sample["prompt_hash"], sample.get("arguments"))
            for name in sample["metrics"]:
                values[id][metric_name(name, sample.get("filter", "none"))] = sample[name]
        first = next(iter(values.values()), {})
        self._metrics = list(filter(None, map(_metric, first, first.values(), strict=True)))
        self._outcomes = {
            id: {
                column: number
                for metric in self._metrics
                for column, number in checked_numbers(
                    metric, cells(metric, own[metric.name]), id
                ).items()
            }
            for id, own in values.items()
        }
        return list(entries.values())


def _metric(name: str, value: object) -> Metric | None:
    plain = name.partition(",")[0]
    way = next((way for names, way in _AGGREGATIONS.items() if re.fullmatch(names, plain)), "")
    if way == "mean" and not isinstance(value, int | float):
        return None
    return as_metric(name, way, higher_is_better=way != "bits_per_byte")
