"""One of lm-eval's tasks or groups, as an ordinary measurement."""

import random
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib.metadata import version
from itertools import islice
from typing import Any

import pandas as pd

from evalkit.backends.model import Model
from evalkit.backends.protocol import Request, as_samples
from evalkit.conversation import plain_text
from evalkit.data.dataset import Dataset
from evalkit.digest import digest
from evalkit.errors import EvalkitError
from evalkit.identity.fingerprint import fingerprint
from evalkit.results.metric import Metric
from evalkit.results.outcomes import Conclusion, Outcome
from evalkit.results.setup import Setup
from evalkit.settings import Settings
from evalkit.tasks.kinds import lm_eval_kind
from evalkit.tasks.lm_eval import LM_EVAL, OWN_PROMPT
from evalkit.tasks.lm_eval.catalogue import build_tasks, explained
from evalkit.tasks.lm_eval.metrics import as_metric, cells, metric_name
from evalkit.tasks.lm_eval.requests import Translator, as_conversation, reply
from evalkit.tasks.measurement import Measurement
from evalkit.tasks.numbers import checked_numbers
from evalkit.tasks.recorded import Entry

# lm-eval's own, for drawing examples.
_SEED = 1234
# These say where a task lies or what it is called, and change no score.
_BYSTANDERS = ("metadata", "task_alias", "tag", "dataset_kwargs", "fewshot_config")
_QUESTION_END = 400
_NO_MEAN = "no mean or ratio of per-item values, so it has no paired test and cannot be gated"


class LmEvalTasks(Measurement[Entry]):
    def __init__(self, model: Model, benchmark: str, settings: Settings) -> None:
        self._translator = Translator(
            model, settings.truncate, settings.max_new_tokens, settings.thinking
        )
        self._chat = model.uses_chat(bool(settings.chat))
        tasks, self._is_by_size = build_tasks(benchmark.removeprefix(f"{LM_EVAL}:"), settings)
        self._tasks = {task.task_name: task for task in tasks}
        self._gated, self._others = _metrics(benchmark, tasks)
        self._values: dict[str, list[object]] = defaultdict(list)
        self.reported: dict[str, float] = {}
        with explained(benchmark):
            entries = self._entries(benchmark).sample(settings.limit)
            self._instances = self._built(entries, settings)
        self._requests = {id: self._translated(own) for id, own in self._instances.items()}
        self._prompts = {
            id: digest([replace(request, truncate=False).key.hex() for request in own])
            for id, own in self._requests.items()
        }
        self._configs = {name: _config_digest(task) for name, task in self._tasks.items()}
        entries = entries.holding(list(map(self._shown, entries)))
        fingerprints = entries.fingerprints()
        fingerprints |= {"prompt": digest(self._prompts), "task definition": digest(self._configs)}
        shots = max(task.config.num_fewshot or 0 for task in tasks)
        variants = {f"{shots}shot": shots, "chat": self._chat, "system": settings.system}
        variants["thinking"] = settings.thinking
        others = [Metric(name, bounds=None, from_all_items=True) for name in self._others]
        kind = lm_eval_kind((*self._gated, *others))
        label = "+".join([OWN_PROMPT, *filter(variants.get, variants)])
        super().__init__(Setup(kind, benchmark, label, model.info, fingerprints), entries, [model])

    def conditions(self, row: int) -> object:
        entry = self.items[row]
        return self._prompts[entry.id], self._configs[entry.category]

    def measure(self, rows: Sequence[int]) -> list[Outcome]:
        entries = [self.items[row] for row in rows]
        requests = [request for entry in entries for request in self._requests[entry.id]]
        names = [entry.name for entry in entries for _ in self._requests[entry.id]]
        answers = iter(self._translator.model.ask(requests, self.setup.title, names))
        outcomes: list[Outcome] = []
        for entry in entries:
            given = list(islice(answers, len(self._requests[entry.id])))
            replies = iter(map(reply, self._requests[entry.id], given))
            for instance in self._instances[entry.id]:
                instance.resps = list(islice(replies, instance.repeats))
            outcome = self._graded(entry)
            outcome["truncated"] = any(answer.truncated for answer in given)
            outcome["hit_limit"] = any(answer.hit_limit for answer in given)
            if not entry.private:
                outcome["replies"] = [answer.value for answer in given]
            outcomes.append(outcome)
        return outcomes

    def conclude(self, scored: pd.DataFrame) -> Conclusion:
        for name, aggregate in self._others.items():
            # Some need a whole corpus, or a package that is not installed.
            with suppress(Exception):
                self.reported[name] = float(aggregate(self._values[name]))
        reasons = {
            name: f"lm-eval gives {self.reported[name]:.6g}, which is {_NO_MEAN}"
            if name in self.reported
            else "lm-eval could not compute it"
            for name in self._others
        }
        return Conclusion(unavailable=super().conclude(scored).unavailable | reasons)

    def notes(self, scored: pd.DataFrame) -> list[str]:
        weighing = "every item counts alike here, and not in lm-eval's own figure for the group"
        return super().notes(scored) + ([] if self._is_by_size else [weighing])

    def _entries(self, name: str) -> Dataset[Entry]:
        """Known by their numbers alone, until it is settled which are wanted."""
        if empty := [task for task, own in self._tasks.items() if not len(own.task_docs)]:
            raise EvalkitError(f"{empty[0]} has no rows. Is its split missing from --data-dir?")
        return Dataset(
            name,
            (
                Entry(
                    "", f"{task}/{row}", id=f"{task}/{row}", category=task, private="gpqa" in task
                )
                for task, own in self._tasks.items()
                for row in range(len(own.task_docs))
            ),
        )

    def _built(self, entries: Dataset[Entry], settings: Settings) -> dict[str, list[Any]]:
        wanted = defaultdict(list)
        for entry in entries:
            wanted[entry.category].append(int(entry.id.rpartition("/")[2]))
        instances = defaultdict(list)
        for name, task in self._tasks.items():
            # As in lm-eval, a task that says 0 takes no examples.
            if settings.shots is not None and task.config.num_fewshot != 0:
                task.set_config("num_fewshot", settings.shots)
            if not wanted[name]:
                continue
            if task.config.num_fewshot and not len(task.fewshot_docs() or ()):
                raise EvalkitError(f"{name} has no rows for examples. Copy their split too.")
            task.set_fewshot_seed(_SEED)
            # Random examples depend on the items before, so those are built too.
            is_drawn = task.config.num_fewshot and task.fewshot_cfg.sampler != "first_n"
            rows = list(range(max(wanted[name]) + 1)) if is_drawn else sorted(wanted[name])
            task.build_all_requests(
                samples=set(rows),
                system_instruction=settings.system,
                apply_chat_template=self._chat,
                fewshot_as_multiturn=self._chat,
                chat_template=as_conversation if self._chat else None,
            )
            for instance in task.instances:
                instances[f"{name}/{rows[instance.doc_id]}"].append(instance)
        return {entry.id: instances[entry.id] for entry in entries}

    def _translated(self, instances: list[Any]) -> list[Request[Any]]:
        return as_samples(
            [
                self._translator.request(instance.request_type, instance.args)
                for instance in instances
                for _ in range(instance.repeats)
            ]
        )

    def _shown(self, entry: Entry) -> Entry:
        content = fingerprint(self._instances[entry.id][0].doc)
        question = plain_text(self._requests[entry.id][0].prompt)[-_QUESTION_END:]
        return replace(entry, question=question, identity=content, cluster=digest(content)[:12])

    def _graded(self, entry: Entry) -> dict[str, object]:
        task, instances = self._tasks[entry.category], self._instances[entry.id]
        values = {}
        with explained(entry.name), _seeded():
            for ensemble in task._filters:
                ensemble.apply(instances)
                replies = [instance.filtered_resps[ensemble.name] for instance in instances]
                for metric, value in task.process_results(instances[0].doc, replies).items():
                    values[metric_name(metric, ensemble.name)] = value
            for name in self._others.keys() & values.keys():
                self._values[name].append(values[name])
            outcome: dict[str, object] = {}
            for own in self._gated:
                if own.name not in values:
                    raise EvalkitError(f"{entry.name} got no {own.name} from lm-eval.")
                outcome |= checked_numbers(
                    own, cells(own, values[own.name]), f"{entry.name}'s {own.name}"
                )
        return outcome


def _metrics(benchmark: str, tasks: list[Any]) -> tuple[list[Metric], dict[str, Any]]:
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
        has = f"{', '.join(others)}: {_NO_MEAN}" if others else "no metric that all its tasks share"
        raise EvalkitError(
            f"{benchmark} has {has}. To see its figures, pass evalkit.as_lm_eval(model) to "
            "lm_eval.simple_evaluate."
        )
    return sorted(gated, key=lambda metric: metric.name != "acc"), others


def _config_digest(task: Any) -> str:
    """Functions count by their source. What a task's helpers do is vouched for by its version."""
    config = {key: own for key, own in task.dump_config().items() if key not in _BYSTANDERS}
    text = re.sub(r" at 0x[0-9a-f]+", "", repr(sorted(config.items())))
    stated = task.VERSION
    return digest(text, str(stated) if stated not in (None, "Yaml") else version("lm-eval"))


@contextmanager
def _seeded() -> Iterator[None]:
    """IFEval draws at random, and so does the language detector that it uses."""
    if detector := sys.modules.get("langdetect"):
        detector.DetectorFactory.seed = 0
    state = random.getstate()
    random.seed(_SEED)
    try:
        yield
    finally:
        random.setstate(state)
