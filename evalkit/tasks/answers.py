"""Generated answers, marked by a grader."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean

import pandas as pd

from evalkit.backends.protocol import Answer
from evalkit.data.dataset import Dataset
from evalkit.data.problem import Problem
from evalkit.data.rows import column_key
from evalkit.digest import digest
from evalkit.errors import EvalkitError
from evalkit.graders.base import UNREADABLE, Grader, Mark
from evalkit.identity.fingerprint import fingerprint
from evalkit.results.outcomes import Outcome
from evalkit.results.result import Result
from evalkit.results.score import Score
from evalkit.results.setup import Setup
from evalkit.stats.repeats import best_of
from evalkit.tasks.kinds import MAJORITY, answers_kind, pass_at
from evalkit.tasks.measurement import WITHHELD, Measurement, counted
from evalkit.tasks.writers import Writer
from evalkit.text import excerpt, quoted

# Answers that were never compared decide a score if they are this share of all, or of its misses.
_MANY, _MOST_MISSES = 0.1, 0.5
_UNMARKED = {
    "cut": ("were cut at the token limit", "Raise max_new_tokens, or add a stop"),
    "unreadable": ("had no answer that the grader could read", "Ask for the form that it reads"),
}
_CUT = Mark(0.0)
_READING_SHOWN = 40


class AnswerResult(Result):
    @property
    def acc(self) -> Score:
        """The share of answers that are right, as a mean over each item's samples."""
        return self.score("acc")

    @property
    def majority(self) -> Score:
        """How often the commonest of an item's answers is right."""
        if MAJORITY not in self.setup.kind.metrics:
            raise EvalkitError(
                "A majority needs samples=2 or more, and a built-in grader to read the votes."
            )
        return self.score(MAJORITY.name)

    def pass_at(self, k: int) -> Score:
        """The chance that at least one of `k` samples is right."""
        if k == 1:
            return self.acc
        if pass_at(k) not in self.setup.kind.metrics:
            raise EvalkitError(f"pass@{k} needs a whole number k, and at least that many samples.")
        return self.score(pass_at(k).name)


class Answering(Measurement[Problem]):
    def __init__(self, writer: Writer, problems: Dataset[Problem], grader: Grader) -> None:
        self._writer, self._grader = writer, grader
        self._grading_notes = grader.check_all(problems)
        self._prompts = {problem.id: writer.conditions(problem) for problem in problems}
        self._columns = {problem.id: _graded_columns(problem, grader) for problem in problems}
        self._grading = grader.fingerprint
        fingerprints = problems.fingerprints()
        fingerprints |= {
            "gold": digest(fingerprints["gold"], self._columns),
            "prompt": digest(self._prompts),
            "grader": self._grading,
        }
        kind = answers_kind(writer.samples, grader.can_vote)
        setup = Setup(
            kind, problems.name, writer.label, writer.info, fingerprints, template=writer.template
        )
        super().__init__(setup, problems, [writer, *grader.models])

    def conditions(self, row: int) -> object:
        id = self.items[row].id
        return self._prompts[id], self._columns[id], self._grading

    def measure(self, rows: Sequence[int]) -> list[Outcome]:
        problems = [self.items[row] for row in rows]
        written = list(zip(problems, self._writer.write(problems, self.setup.title), strict=True))
        whole = [(a.value, problem) for problem, own in written for a in own if not _settled(a)]
        marks = iter(self._grader.mark_all(whole))
        return [
            self._outcome(problem, own, [_settled(a) or next(marks) for a in own])
            for problem, own in written
        ]

    def notes(self, scored: pd.DataFrame) -> list[str]:
        total = len(scored) * self._writer.samples
        notes = [*super().notes(scored), *self._grading_notes, *_unmarked(scored, total)]
        caveats = Counter(caveat for own in scored.caveats for caveat in own)
        notes += [f"{count:,} of {total:,} answers {what}" for what, count in caveats.items()]
        if self._writer.thinks and not scored.has_thinking.any():
            notes.append("thinking was asked for, and no answer shows any")
        if self._writer.thinks is False:
            notes += counted(scored, "has_thinking", "had thinking, though it was switched off")
        return notes + self.near_chance(scored)

    def _outcome(self, problem: Problem, answers: list[Answer[str]], marks: list[Mark]) -> Outcome:
        values = [mark.value for mark in marks]
        cut = fmean(answer.hit_limit for answer in answers)
        unreadable = fmean(mark.is_unreadable for mark in marks)
        outcome: dict[str, object] = {"acc": fmean(values)}
        outcome |= {pass_at(k).name: best_of(values, k) for k in range(2, len(values) + 1)}
        if MAJORITY in self.setup.kind.metrics:
            outcome[MAJORITY.name] = self._grader.majority(marks)
        if problem.choices:
            outcome["chance:acc"] = 1 / len(problem.choices)
        samples: dict[str, list[str | None]] = {
            "response": [answer.value for answer in answers],
            "reading": [mark.reading for mark in marks],
            "thinking": [answer.thinking for answer in answers],
        }
        texts: dict[str, object] = {"answer": problem.answer}
        texts |= {name: own if len(own) > 1 else own[0] for name, own in samples.items()}
        return {
            **outcome,
            "wrong": max(1 - fmean(values) - cut - unreadable, 0.0),
            "cut": cut,
            "unreadable": unreadable,
            **(dict.fromkeys(texts, WITHHELD) if problem.private else texts),
            "has_thinking": any(samples["thinking"]),
            "truncated": any(answer.truncated for answer in answers),
            "caveats": [mark.caveat for mark in marks if mark.caveat],
            "remark": _remark(problem, answers, marks),
        }


def _settled(answer: Answer[str]) -> Mark | None:
    """The mark of one that no grader sees: it was cut, or it is all thinking."""
    if answer.hit_limit:
        return _CUT
    return UNREADABLE if answer.thinking and not answer.value.strip() else None


def _graded_columns(problem: Problem, grader: Grader) -> str:
    """A hash of the other columns that can decide its mark."""
    # A log's columns, such as a count of tokens, change with the answer. The items that got worse
    # would count as edited, and be left out of a comparison.
    any_column = () if problem.is_logged else problem.columns
    keys = any_column if grader.columns is None else map(column_key, grader.columns)
    cells = sorted((key, problem.columns[key]) for key in set(keys) & problem.columns.keys())
    return fingerprint(cells) if cells else ""


def _unmarked(scored: pd.DataFrame, total: int) -> list[str]:
    notes = []
    for column, (what, mend) in _UNMARKED.items():
        if share := scored[column].mean():
            decides = share >= min(_MANY, _MOST_MISSES * (1 - scored.acc.mean()))
            effect = f", which decides the score. {mend}" if decides else ", and count as wrong"
            notes.append(f"{round(share * total):,} of {total:,} answers {what}{effect}")
    return notes


def _remark(problem: Problem, answers: list[Answer[str]], marks: list[Mark]) -> str:
    if len(marks) > 1:
        return f"{sum(mark.value for mark in marks):g} of {len(marks)} right"
    written = "" if problem.private else f": {quoted(answers[0].value)}"
    if answers[0].hit_limit:
        return f"cut at the token limit{written}"
    if marks[0].is_unreadable:
        return f"unreadable{written}"
    if problem.private:
        return ""
    given = f"answered {excerpt(marks[0].reading or answers[0].value, _READING_SHOWN)}"
    gold = (
        "" if problem.answer is None else f", gold {excerpt(str(problem.answer), _READING_SHOWN)}"
    )
    return given + gold
