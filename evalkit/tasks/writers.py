"""Where a task's answers come from: a model that writes them now, or a file that has them."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from evalkit.backends.model import Model
from evalkit.backends.protocol import Answer, Generate, as_samples
from evalkit.backends.replies import as_thinking, read_saved
from evalkit.data.dataset import Dataset
from evalkit.data.problem import Problem
from evalkit.data.responses import Saved
from evalkit.digest import digest
from evalkit.errors import EvalkitError
from evalkit.identity.models import Identified, ModelInfo
from evalkit.prompts import prompt_label
from evalkit.prompts.wording import Wording


class Writer(Identified):
    # For each problem.
    samples: int
    # What its prompt is called in results, and the file of its template.
    label: str
    template: Path | None = None
    # None where it is not known what was asked.
    thinks: bool | None = None

    @abstractmethod
    def conditions(self, problem: Problem) -> str:
        """A hash of how the problem was put."""

    @abstractmethod
    def write(self, problems: Sequence[Problem], title: str) -> list[list[Answer[str]]]: ...


class Generating(Writer):
    """`settings` is a request whose prompt is left out."""

    def __init__(
        self,
        model: Model,
        problems: Dataset[Problem],
        wording: Wording,
        settings: Generate,
        samples: int,
    ) -> None:
        self._model = model
        self.samples, self.thinks = samples, settings.thinking
        examples = problems.examples() if wording.shots else []
        self._requests = {
            problem.id: replace(
                settings,
                prompt=wording.prompt(problem, examples),
                stop=[*settings.stop, *wording.stops(problem)],
            )
            for problem in problems
        }
        form = wording.shots, wording.chat, wording.system, settings.thinking
        name = wording.template.name if wording.template else problems[0].style.name
        self.label = "+".join([prompt_label(name, *form), *_sampled(samples)])
        self.template = wording.template.file if wording.template else None

    @property
    def info(self) -> ModelInfo:
        return self._model.info

    @property
    def is_steady(self) -> bool:
        return self._model.is_steady

    def conditions(self, problem: Problem) -> str:
        request = self._requests[problem.id]
        # Another seed gives other samples of the same thing, and allowing a cut is not one.
        return digest(request.prompt, replace(request, truncate=False).options, self.samples)

    def write(self, problems: Sequence[Problem], title: str) -> list[list[Answer[str]]]:
        requests = [
            request
            for problem in problems
            for request in as_samples([self._requests[problem.id]] * self.samples)
        ]
        names = [problem.name for problem in problems for _ in range(self.samples)]
        answers = iter(self._model.ask(requests, title, names))
        return [list(islice(answers, self.samples)) for _ in problems]


class Replaying(Writer):
    def __init__(
        self, saved: Saved, problems: Dataset[Problem], stop: Sequence[str], thinking: bool | None
    ) -> None:
        self._responses = {own.id: saved.responses.get(own.id, []) for own in problems}
        self._stop, self.thinks = stop, thinking
        counts = Counter(len(own) for own in self._responses.values() if own)
        self.samples = max(counts, key=counts.__getitem__, default=1)
        for problem in problems:
            if (count := len(self._responses[problem.id])) != self.samples:
                raise EvalkitError(
                    f"{problem.name} has {count or 'no'} answers in {saved.name}, where each item "
                    f"needs {self.samples}. They are matched by id, or else by prompt."
                )
        self._info = ModelInfo(saved.name, digest(self._responses))
        self.label = "+".join(["saved", *_sampled(self.samples)])

    @property
    def info(self) -> ModelInfo:
        return self._info

    @property
    def is_steady(self) -> bool:
        return True

    def conditions(self, problem: Problem) -> str:
        return digest(self._stop, self.samples, bool(self.thinks))

    def write(self, problems: Sequence[Problem], title: str) -> list[list[Answer[str]]]:
        return [[self._answer(*own) for own in self._responses[p.id]] for p in problems]

    def _answer(self, text: str, hit_limit: bool) -> Answer[str]:
        reply = read_saved(as_thinking(text) if self.thinks else text, self._stop)
        return Answer(reply.answer, False, hit_limit and not reply.is_stopped, reply.thinking)


def _sampled(samples: int) -> list[str]:
    return [f"{samples}samples"] if samples > 1 else []
