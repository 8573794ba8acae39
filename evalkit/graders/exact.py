"""Answers that must be the right text, but for the white space around it."""

import re
import unicodedata

from evalkit.data.problem import Problem
from evalkit.graders.base import Mark, Matching

_NEARLY = "differ from the right one only in case, spacing or punctuation, and count as wrong"


class Exact(Matching):
    name = "exact"
    needs = "text"

    def read(self, text: str, problem: Problem) -> str | None:
        return unicodedata.normalize("NFC", text.strip().replace("\r\n", "\n")) or None

    def mark(self, text: str, problem: Problem) -> Mark:
        mark = super().mark(text, problem)
        is_near = mark.reading and _folded(mark.reading) in map(_folded, self.golds(problem))
        return mark._replace(caveat=_NEARLY) if is_near and not mark.value else mark


def _folded(text: str) -> str:
    return re.sub(r"[\W_]+", "", text.casefold()) or text
