"""A model that says whether an answer meets a rubric."""

import json
import math
from collections.abc import Sequence

from evalkit.backends.model import Model
from evalkit.backends.protocol import Loglikelihood
from evalkit.conversation import Prompt, messages
from evalkit.data.problem import Problem
from evalkit.errors import EvalkitError
from evalkit.graders.base import GRADERS_VERSION, UNREADABLE, Grader, Mark
from evalkit.graders.verdicts import written_verdicts
from evalkit.identity.fingerprint import combined, of_model
from evalkit.prompts.wording import RowTemplate

_AGREES = "The response gives the same answer as the reference. Its wording does not matter."
_VERDICTS = ("Yes", "No")
# Under this, the verdict is a choice between two things that the judge would not have said.
_LEAST_PROBABILITY = 0.05
_RELUCTANT = "got a verdict from a judge that would rather have said neither Yes nor No"


class Judge(Grader):
    name = "judge"

    def __init__(self, model: Model, rubric: str | None) -> None:
        if rubric is not None and not (isinstance(rubric, str) and rubric.strip()):
            raise EvalkitError("A rubric is text that says what a right answer is like.")
        self._model, self.models = model, [model]
        self._rubric = RowTemplate("the rubric", rubric) if rubric else None
        self._scores = Loglikelihood in model.backend.jobs
        self.columns = ("rubric", *(self._rubric.variables if self._rubric else ()))

    @property
    def fingerprint(self) -> str:
        rubric = self._rubric.text if self._rubric else None
        return combined([of_model(self._model.info)], rubric, self._scores, GRADERS_VERSION)

    def check(self, problem: Problem) -> None:
        self._criteria(problem)

    def mark_all(self, answers: Sequence[tuple[str, Problem]]) -> list[Mark]:
        # A judge can approve of nothing at all.
        given = [(text, problem) for text, problem in answers if text.strip()]
        shown = [messages(self._question(*both)) for both in given]
        names = [problem.name for _, problem in given]
        marks = iter((self._likelier if self._scores else self._written)(shown, names))
        return [next(marks) if text.strip() else UNREADABLE for text, _ in answers]

    def _likelier(self, shown: Sequence[Prompt], names: list[str]) -> list[Mark]:
        # Never cut: a judge that has lost the start of its question still gives a verdict.
        requests = [Loglikelihood(turns, word) for turns in shown for word in _VERDICTS]
        answers = self._model.ask(requests, "judging", [name for name in names for _ in _VERDICTS])
        marks = []
        for yes, no in zip(answers[::2], answers[1::2], strict=True):
            is_reluctant = math.exp(yes.value) + math.exp(no.value) < _LEAST_PROBABILITY
            marks.append(_mark(yes.value > no.value, _RELUCTANT if is_reluctant else ""))
        return marks

    def _written(self, shown: Sequence[Prompt], names: list[str]) -> list[Mark]:
        verdicts = written_verdicts(self._model, shown, names, _VERDICTS)
        return [_mark(verdict == _VERDICTS[0]) for verdict in verdicts]

    def _criteria(self, problem: Problem) -> str:
        general = (
            self._rubric.fill(problem, prompt=problem.text, answer=problem.answer)
            if self._rubric
            else ""
        )
        own = (
            "" if self._rubric and "rubric" in self._rubric.variables else _text(problem, "rubric")
        )
        if criteria := "\n".join(filter(None, [general, own])):
            return criteria
        if problem.answer is None:
            raise EvalkitError(f"{problem.name} has no answer and no rubric. Pass rubric=.")
        return _AGREES

    def _question(self, text: str, problem: Problem) -> str:
        parts = {
            "Rubric": self._criteria(problem),
            "Request": problem.text,
            "Reference": _as_text(problem.answer),
            "Response": text,
        }
        sections = [f"[{title}]\n{part}" for title, part in parts.items() if part]
        closing = "Does the response meet the rubric? Answer with one word, Yes or No."
        return "\n\n".join(["Grade a response by this rubric.", *sections, closing])


def _text(problem: Problem, column: str) -> str:
    return _as_text(problem.columns.get(column))


def _as_text(value: object) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False, default=str)


def _mark(is_met: bool, caveat: str = "") -> Mark:
    return Mark(float(is_met), "judged right" if is_met else "judged wrong", caveat=caveat)
