"""A task of a user's own: items, the requests for each, and how to grade the answers."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace

import pandas as pd

from evalkit.backends.model import Model
from evalkit.backends.protocol import Request, Value, as_samples
from evalkit.conversation import plain_text
from evalkit.data.dataset import Dataset
from evalkit.digest import digest
from evalkit.errors import EvalkitError, naming
from evalkit.identity.fingerprint import fingerprint, unverified
from evalkit.results.metric import Metric
from evalkit.results.outcomes import LABELS, Outcome
from evalkit.results.result import Result
from evalkit.results.score import Score
from evalkit.results.setup import Setup
from evalkit.settings import Settings
from evalkit.tasks.kinds import ACC, own_kind
from evalkit.tasks.measurement import Questioning
from evalkit.tasks.numbers import checked_numbers
from evalkit.tasks.recorded import Entry, check_ids, label

_RESERVED = (*LABELS, "truncated", "hit_limit")


class Task[ItemT, V: Value](ABC):
    """Subclass this, and pass an instance to `run_task`."""

    # In tables, thresholds and baselines. Default: the class's name.
    name: str = ""
    metrics: Sequence[Metric] = (ACC,)
    # Stands in for the fingerprint of `grade`. Change it whenever grading changes.
    version: str | None = None

    @abstractmethod
    def items(self) -> Iterable[ItemT]:
        """Plain data. A dict's or an object's `id`, `category` and `cluster` are read."""

    @abstractmethod
    def requests(self, item: ItemT) -> Sequence[Request[V]]:
        """What to ask the model: `Generate` and `Loglikelihood` requests."""

    @abstractmethod
    def grade(self, item: ItemT, answers: list[V]) -> Mapping[str, object] | float:
        """A number for each metric, from one answer a request. Other keys are kept as they are."""

    def fingerprints(self) -> Mapping[str, object]:
        """Anything else that must be the same for two runs to compare, by name."""
        return {}


class TaskResult(Result):
    def __getattr__(self, name: str) -> Score:
        """Each metric is an attribute too."""
        if name.startswith("_") or all(name != metric.name for metric in self.setup.kind.metrics):
            raise AttributeError(f"This result has no attribute or metric {name!r}.")
        return self.score(name)


class OwnTask[ItemT, V: Value](Questioning[Entry, V]):
    def __init__(self, model: Model, task: Task[ItemT, V], settings: Settings) -> None:
        self._task = task
        self._name = name = task.name or type(task).__name__
        self._metrics = _checked_metrics(name, task.metrics)
        entries, originals = _entries(name, task.items())
        entries = entries.sample(settings.limit)
        self._originals = [originals[entry.id] for entry in entries]
        self._requests = list(map(self._asked, entries, self._originals, strict=True))
        self._truncate = settings.truncate
        self._prompts = [digest([r.key.hex() for r in own]) for own in self._requests]
        # Its own names cannot take the place of those that follow.
        self._shared = {
            f"task's {part}": fingerprint(value) for part, value in task.fingerprints().items()
        }
        self._shared["grader"] = fingerprint(task.grade, version=task.version)
        shown = entries.holding(list(map(_with_text, entries, self._requests, strict=True)))
        prompts = sorted(zip((entry.id for entry in shown), self._prompts, strict=True))
        fingerprints = shown.fingerprints() | {"prompt": digest(prompts)} | self._shared
        setup = Setup(own_kind("task", self._metrics), name, "", model.info, fingerprints)
        super().__init__(setup, shown, model)

    def conditions(self, row: int) -> object:
        return self._prompts[row], self._shared

    def requests(self, row: int) -> Sequence[Request[V]]:
        own = self._requests[row]
        return [replace(request, truncate=True) for request in own] if self._truncate else own

    def grade(self, row: int, answers: list[V]) -> Outcome:
        item = f"{self._name}: item {self.items[row].id}"
        graded = naming(
            item, lambda: self._task.grade(deepcopy(self._originals[row]), list(answers))
        )
        needed = [column for metric in self._metrics for column in metric.columns]
        given = dict(graded) if isinstance(graded, Mapping) else {needed[0]: graded}
        if missing := [column for column in needed if column not in given]:
            raise EvalkitError(f"{item} has no {missing[0]!r} in what grade() returned.")
        if taken := [key for key in given if key in _RESERVED or not isinstance(key, str)]:
            raise EvalkitError(f"{item}: grade() cannot return the key {taken[0]!r}. Rename it.")
        outcome = {"answers": answers} | _as_json(given)
        if "chance" in given:
            outcome |= checked_numbers(Metric("chance"), given, f"{item}'s chance")
        for metric in self._metrics:
            outcome |= checked_numbers(metric, given, f"{item}'s {metric.name}")
        return outcome

    def _asked(self, entry: Entry, original: ItemT) -> list[Request[V]]:
        item = f"{self._name}: item {entry.id}"
        asked = naming(item, lambda: self._task.requests(original))
        requests = list(asked) if isinstance(asked, Iterable) else [asked]
        if not requests or not all(isinstance(request, Request) for request in requests):
            raise EvalkitError(
                f"{item}: requests() must return a list of evalkit.Generate or "
                "evalkit.Loglikelihood, with at least one."
            )
        return as_samples(requests)


def _checked_metrics(name: str, metrics: object) -> tuple[Metric, ...]:
    listed = tuple(metrics) if isinstance(metrics, list | tuple) else ()
    if not listed or not all(isinstance(metric, Metric) for metric in listed):
        raise EvalkitError(f'{name}.metrics must be a list such as [evalkit.Metric("acc")].')
    names = [metric.name for metric in listed]
    for column in (column for metric in listed for column in metric.columns):
        if column in (*_RESERVED, "chance", "remark", "n") or names.count(column) > 1:
            raise EvalkitError(f"{name} cannot have a metric called {column!r}: the name is taken.")
    return listed


def _entries[ItemT](name: str, items: Iterable[ItemT]) -> tuple[Dataset[Entry], dict[str, ItemT]]:
    """The items as evalkit knows them, and the user's own by id."""
    if isinstance(items, str | Mapping):
        raise EvalkitError(f"{name}.items() must return a list, not a {type(items).__name__}.")
    originals = items.to_dict("records") if isinstance(items, pd.DataFrame) else list(items)
    entries = []
    for number, item in enumerate(originals, 1):
        fields = item if isinstance(item, Mapping) else None
        content = fingerprint(sorted(fields.items(), key=lambda f: str(f[0])) if fields else item)
        if reason := unverified(content):
            raise EvalkitError(f"{name}: item {number} holds {reason}. Items must be plain data.")
        id, category, cluster = (
            label(fields.get(field) if fields else getattr(item, field, None))
            for field in ("id", "category", "cluster")
        )
        entries.append(Entry("", content, id=id, category=category, cluster=cluster))
    if any(entry.id for entry in entries):
        check_ids(name, [entry.id for entry in entries])
    dataset = Dataset(name, entries)
    return dataset, {entry.id: item for entry, item in zip(dataset, originals, strict=True)}


def _with_text[V: Value](entry: Entry, requests: list[Request[V]]) -> Entry:
    return replace(entry, question=plain_text(requests[0].prompt))


def _as_json(cells: Mapping[str, object]) -> dict[str, object]:
    """So that nothing a grader keeps can stop the results from being written."""

    def plain(value: object) -> object:
        return value.tolist() if hasattr(value, "tolist") else str(value)

    text = json.dumps(cells, default=plain, skipkeys=True)
    return json.loads(text, parse_constant=lambda name: None)
