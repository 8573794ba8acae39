"""One of lm-eval's tasks or groups, as an ordinary measurement."""

import random
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import islice
from typing import Any

import pandas as pd

from evalkit.backends.model import Model
from evalkit.backends.protocol import Request, as_samples
from evalkit.conversation import plain_text
from evalkit.data.dataset import Dataset, Origin
from evalkit.digest import digest
from evalkit.errors import EvalkitError
from evalkit.identity.fingerprint import combined, fingerprint
from evalkit.prompts import prompt_label
from evalkit.results.metric import Metric
from evalkit.results.outcomes import Conclusion, Outcome
from evalkit.results.setup import Setup
from evalkit.settings import Settings
from evalkit.tasks.kinds import lm_eval_kind
from evalkit.tasks.lm_eval import MIXED_SHOTS, OWN_PROMPT, task_name
from evalkit.tasks.lm_eval.catalogue import build_tasks, explained
from evalkit.tasks.lm_eval.definition import definition_of
from evalkit.tasks.lm_eval.metrics import NO_MEAN, cells, metric_name, metrics_of
from evalkit.tasks.lm_eval.requests import Translator, as_conversation, reply
from evalkit.tasks.measurement import Measurement
from evalkit.tasks.numbers import checked_numbers
from evalkit.tasks.recorded import Entry
from evalkit.text import excerpt

# lm-eval's own, for drawing examples.
_SEED = 1234
_QUESTION_LENGTH = 400


class LmEvalTasks(Measurement[Entry]):
    def __init__(self, model: Model, benchmark: str, settings: Settings) -> None:
        self._translator = Translator(model, settings)
        self._chat = model.uses_chat(bool(settings.chat))
        built = build_tasks(task_name(benchmark), settings)
        tasks, self._is_by_size = built.tasks, built.is_by_size
        self._tasks = {task.task_name: task for task in tasks}
        self._gated, self._others = metrics_of(benchmark, tasks)
        self._values: dict[str, list[object]] = defaultdict(list)
        self.reported: dict[str, float] = {}
        with explained(benchmark):
            origin = Origin(benchmark, built.file, parts=built.parts)
            entries = self._entries(origin).select([], built.groups)
            entries = entries.sample(settings.limit)
            self._instances = self._built(entries, settings)
        self._requests = {id: self._translated(own) for id, own in self._instances.items()}
        self._prompts = {
            id: digest([replace(request, truncate=False).key.hex() for request in own])
            for id, own in self._requests.items()
        }
        self._configs = {name: definition_of(task) for name, task in self._tasks.items()}
        entries = entries.holding(list(map(self._shown, entries)))
        fingerprints = entries.fingerprints()
        fingerprints |= {
            "prompt": digest(self._prompts),
            "task definition": combined(list(self._configs.values())),
        }
        counts = {task.config.num_fewshot or 0 for task in tasks}
        name, shots = (
            (OWN_PROMPT + MIXED_SHOTS, 0) if len(counts) > 1 else (OWN_PROMPT, max(counts))
        )
        others = [Metric(name, bounds=None, from_all_items=True) for name in self._others]
        kind = lm_eval_kind((*self._gated, *others))
        label = prompt_label(name, shots, self._chat, settings.system, settings.thinking)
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
            replies = iter(map(reply, self._requests[entry.id], given, strict=True))
            for instance in self._instances[entry.id]:
                instance.resps = list(islice(replies, instance.repeats))
            outcome = self._graded(entry)
            outcome["truncated"] = any(answer.truncated for answer in given)
            outcome["hit_limit"] = any(answer.hit_limit for answer in given)
            if not entry.private:
                outcome |= self._explaining(entry, [answer.value for answer in given])
            outcomes.append(outcome)
        return outcomes

    def conclude(self, scored: pd.DataFrame) -> Conclusion:
        for name, aggregate in self._others.items():
            # Some need a whole corpus, or a package that is not installed.
            with suppress(Exception):
                self.reported[name] = float(aggregate(self._values[name]))
        reasons = {
            name: f"lm-eval gives {self.reported[name]:.6g}, which is {NO_MEAN}"
            if name in self.reported
            else "lm-eval could not compute it"
            for name in self._others
        }
        return Conclusion(unavailable=super().conclude(scored).unavailable | reasons)

    def notes(self, scored: pd.DataFrame) -> list[str]:
        weighing = "every item counts alike here, and not in lm-eval's own figure for the group"
        return super().notes(scored) + ([] if self._is_by_size else [weighing])

    def _entries(self, origin: Origin) -> Dataset[Entry]:
        """Known by their numbers alone, until it is settled which are wanted."""
        if empty := [task for task, own in self._tasks.items() if not len(own.task_docs)]:
            raise EvalkitError(f"{empty[0]} has no rows. Is its split missing from --data-dir?")
        return Dataset(
            origin.name,
            (
                Entry(
                    "", f"{task}/{row}", id=f"{task}/{row}", category=task, private="gpqa" in task
                )
                for task, own in self._tasks.items()
                for row in range(len(own.task_docs))
            ),
            origin,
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
        doc, requests = self._instances[entry.id][0].doc, self._requests[entry.id]
        content = fingerprint(doc)
        question = self._tasks[entry.category].doc_to_text(doc)
        if not (question and isinstance(question, str)):
            question = excerpt(plain_text(requests[0].prompt), _QUESTION_LENGTH)
        return replace(entry, question=question, identity=content, cluster=digest(content)[:12])

    def _explaining(self, entry: Entry, replies: list[Any]) -> dict[str, object]:
        task, first = self._tasks[entry.category], self._instances[entry.id][0]
        shown: dict[str, object] = {"replies": replies}
        if task.OUTPUT_TYPE == "multiple_choice":
            choices = list(map(str, task.doc_to_choice(first.doc)))
            gold = (task.doc_to_text if task.multiple_input else task.doc_to_target)(first.doc)
            gold = choices.index(gold) if isinstance(gold, str) and gold in choices else gold
            shown |= {"choices": choices, "loglikelihoods": replies[: len(choices)]}
            # TruthfulQA's MC2 has several right options, whatever its target says.
            if isinstance(gold, int) and "mc2" not in entry.category:
                shown["answer"] = gold
        elif task.OUTPUT_TYPE == "generate_until":
            readings = [
                f"{name}: {own}" for name, own in first.filtered_resps.items() if name != "none"
            ]
            target = task.doc_to_target(first.doc)
            shown |= {"response": replies, "reading": "\n".join(readings)}
            shown["target"] = target if isinstance(target, str) else ""
        return shown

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
