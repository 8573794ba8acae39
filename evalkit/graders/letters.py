"""Answers that are an option's letter. It is read only where the text gives it as its answer."""

import re
from string import ascii_uppercase as LETTERS

from evalkit.data.problem import Problem
from evalkit.graders.base import Matching
from evalkit.graders.marked import last_box, stated

_MARKUP = re.compile(r"\\(?:text|math)\w*|\\[()]|[*${}`\"']")
_LETTER = re.compile(
    r"(?i:(?:option|choice|letter) )?"
    r"(?:[(\[](?P<enclosed>[A-Za-z])[)\]]|(?P<alone>[a-z])(?=[.)]?$)"
    # The article and the pronoun have a word after them, and an initial has a name.
    r"|(?P<word>[AI])(?=$|[.):,;!]| [-\u2013\u2014(]| (?:because|since|as|which|or|and)\b)"
    r"|(?P<bare>[B-HJ-Z])(?![\w/^+=-]))"
)
_ANOTHER = re.compile(
    r"\)? ?(?:,|/|&|,? ?\b(?:or|and)\b) ?(?:option )?\(?[A-Z]\)?(?=$|[.,;)]| or| and)"
)
_CHOSEN = re.compile(
    r"(?i:(?:correct|right|best) (?:option|choice) is:?)\s*(.+)"
    r"|((?:(?i:option|choice) [A-Z]|\([A-Z]\))) is (?:the )?(?:correct|right|best)\b"
)
_LABEL = re.compile(r"^\W{0,3}([A-Z])[.):]", re.MULTILINE)


class Letter(Matching):
    name = "letter"
    needs = "the letter of one of its options"

    def read(self, text: str, problem: Problem) -> str | None:
        if box := last_box(text):
            return _option(box, problem)
        lines = (paragraph.partition("\n")[0] for paragraph in stated(text))
        chosen = ("".join(groups) for groups in _CHOSEN.findall(_MARKUP.sub("", text))[::-1])
        if said := next(filter(None, (_option(own, problem) for own in lines)), None):
            return said
        return next((_option(own, problem) for own in chosen), None) or _bare(text, problem)

    def read_gold(self, text: str, problem: Problem) -> str | None:
        letter = text.strip("(). ").upper()
        return letter if letter in _letters(problem) else None


def _letters(problem: Problem) -> list[str]:
    if problem.choices:
        return list(LETTERS[: len(problem.choices)])
    labels = re.findall(r"(?:^|\s)\(?([A-Z])[.):]", problem.text)
    count = next((n for n, letter in enumerate(LETTERS) if letter not in labels), len(LETTERS))
    return list(LETTERS[:count] if count > 1 else LETTERS)


def _option(line: str, problem: Problem) -> str | None:
    """The one option that a line begins with: its letter, or else all of its text."""
    line = _MARKUP.sub("", line).strip()
    if found := _LETTER.match(line):
        letter = "".join(found.groups("")).upper()
        is_hedged = _ANOTHER.match(line, found.end())
        if letter in _letters(problem) and not is_hedged and not _is_a_name(line, problem):
            return letter
    named = [n for n, choice in enumerate(problem.choices) if _folded(choice) == _folded(line)]
    return LETTERS[named[0]] if len(named) == 1 else None


def _is_a_name(line: str, problem: Problem) -> bool:
    """As "E. coli" is, where that begins an option."""
    return any(
        re.match(r"[A-Z]\. [a-z]", choice) and line.startswith(choice) for choice in problem.choices
    )


def _bare(text: str, problem: Problem) -> str | None:
    """A text that begins or ends with the option, and does not go through the others."""
    # An answer can follow "A:", as a question follows "Q:".
    lines = _MARKUP.sub("", text).strip().removeprefix("A: ").splitlines() or [""]
    if len(set(_LABEL.findall("\n".join(lines)))) > 1:
        return None
    for line in (lines[-1].strip(), lines[0].strip()):
        is_labelled = re.match(r"[(\[]?[A-Za-z](?:[.):\]](?:\s|$)|\W*$)", line)
        if (is_labelled or len(lines) == 1) and (letter := _option(line, problem)):
            is_prose = not is_labelled and _LETTER.match(line) and line[1:2] == " "
            if not is_prose:
                return letter
    return None


def _folded(text: str) -> str:
    return _MARKUP.sub("", text).strip().rstrip(".").casefold()
