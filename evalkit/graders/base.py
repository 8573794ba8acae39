"""The interface of every grader."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from statistics import fmean
from typing import ClassVar, NamedTuple

from evalkit.data.problem import Problem
from evalkit.digest import digest
from evalkit.errors import EvalkitError
from evalkit.identity.models import Identified

# Raise this when a built-in grader marks any answer otherwise. Baselines then ask to be redone.
GRADERS_VERSION = 1


class Mark(NamedTuple):
    # From 0 to 1.
    value: float
    # What the grader took for the answer.
    reading: str | None = None
    is_unreadable: bool = False
    # What the summary should count, as in "3 answers took too long to compare".
    caveat: str = ""


UNREADABLE = Mark(0.0, is_unreadable=True)


class Grader(ABC):
    name: ClassVar[str]
    # The columns that it reads besides the prompt and the answer. None means any.
    columns: Collection[str] | None = ()
    # Whether it reads answers that can be counted in a vote.
    can_vote: ClassVar[bool] = False
    models: Sequence[Identified] = ()

    @property
    @abstractmethod
    def fingerprint(self) -> str: ...

    def check_all(self, problems: Sequence[Problem]) -> list[str]:
        """Gives what a reader should know of how they are marked."""
        for problem in problems:
            self.check(problem)
        return []

    def check(self, problem: Problem) -> None:
        """Raise now, before anything is generated, if no answer to it could be marked."""
        return

    @abstractmethod
    def mark_all(self, answers: Sequence[tuple[str, Problem]]) -> list[Mark]: ...

    def majority(self, marks: Sequence[Mark]) -> float:
        raise NotImplementedError


class Matching(Grader):
    """Reads an answer out of the text, and compares it with the right one."""

    # What a right answer must be, for messages.
    needs: ClassVar[str]
    can_vote = True

    @abstractmethod
    def read(self, text: str, problem: Problem) -> str | None: ...

    def read_gold(self, text: str, problem: Problem) -> str | None:
        return self.read(text, problem)

    def same(self, gold: str, reading: str) -> bool:
        return gold == reading

    @property
    def fingerprint(self) -> str:
        return digest(self.name, GRADERS_VERSION)

    def check(self, problem: Problem) -> None:
        self.golds(problem)

    def golds(self, problem: Problem) -> list[str]:
        given = problem.answer if isinstance(problem.answer, list) else [problem.answer]
        if not given or None in given:
            raise EvalkitError(
                f"{problem.name} has no answer, which the {self.name} grader needs. If its column "
                'has another name, add ":answer=COLUMN" to the file\'s.'
            )
        texts = [str(own) if isinstance(own, str | int | float) else "" for own in given]
        golds = [gold for text in texts if (gold := self.read_gold(text, problem))]
        if len(golds) < len(given):
            shown = "" if problem.private else f" {problem.answer!r:.60}"
            raise EvalkitError(f"{problem.name}: the answer{shown} is not {self.needs}.")
        return golds

    def mark(self, text: str, problem: Problem) -> Mark:
        if (reading := self.read(text, problem)) is None:
            return UNREADABLE
        return Mark(float(any(self.same(gold, reading) for gold in self.golds(problem))), reading)

    def mark_all(self, answers: Sequence[tuple[str, Problem]]) -> list[Mark]:
        return [self.mark(text, problem) for text, problem in answers]

    def majority(self, marks: Sequence[Mark]) -> float:
        """The mark of the commonest answer. Tied answers share, so order decides nothing."""
        votes: dict[str, list[float]] = {}
        for value, reading, *_ in marks:
            if reading is not None:
                alike = (other for other in votes if self.same(other, reading))
                votes.setdefault(next(alike, reading), []).append(value)
        most = max(map(len, votes.values()), default=0)
        return fmean([fmean(own) for own in votes.values() if len(own) == most] or [0])
