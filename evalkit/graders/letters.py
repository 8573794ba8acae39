"""Answers that are an option's letter. It is read only where the text gives it as its answer."""

import re
from string import ascii_uppercase as LETTERS

from evalkit.data.problem import Problem
from evalkit.graders.base import Matching
from evalkit.graders.marked import REFUSAL, is_doubted, last_box, standing, stated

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
    r"(?i:\b(?:correct|right|best) (?:option|choice) is:?)\s*(.+)"
    r"|((?:(?i:option|choice) [A-Z]|\([A-Z]\))) is (?:the )?(?:correct|right|best)\b"
)
_REJECTED = re.compile(
    r"[ .):,(\u2013\u2014-]*(?P<verdict>(?:(?:is|was|seems|would be) (?:\w+ly |also |an? |the )?)?"
    r"(?:wrong|incorrect|false|invalid|ruled out|eliminated)\b"
    r"|(?:is not|isn\u2019?t|cannot be|can\u2019?t be)\b|not (?:correct|right)\b)",
    re.IGNORECASE,
)
# After a letter, any other word makes it the subject of a sentence.
_PROSE = re.compile(r" (?!because\b|since\b|is (?:the |my )?(?:answer|choice)\b)\w")
_LABEL = re.compile(r"^\W{0,3}([A-Z])[.):]", re.MULTILINE)


class Letter(Matching):
    name = "letter"
    needs = "the letter of one of its options"

    def read(self, text: str, problem: Problem) -> str | None:
        text = standing(text)
        if box := last_box(text):
            return _option(box, problem)
        denied = set()
        letter = None
        for statement in stated(text):
            line = statement.paragraph.partition("\n")[0]
            if letter := _option(line, problem):
                break
            if line.startswith("not ") and (other := _option(line.removeprefix("not "), problem)):
                denied.add(other)
            elif REFUSAL.match(line) or _LETTER.match(_MARKUP.sub("", line).strip()):
                return None
            elif not statement.is_remark:
                # It may head the reasoning, but it replaces whatever was said before it.
                text = statement.rest
                break
        letter = letter or _chosen(text, problem) or _bare(text, problem)
        return None if letter in denied else letter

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
        is_meant = not (is_hedged or _is_rejected(line[found.end() :], problem))
        if letter in _letters(problem) and is_meant and not _is_a_name(line, problem):
            return letter
    named = [n for n, choice in enumerate(problem.choices) if _folded(choice) == _folded(line)]
    return LETTERS[named[0]] if len(named) == 1 else None


def _is_rejected(following: str, problem: Problem) -> bool:
    """As in "B is wrong", unless those words are the option's own: "B. Wrong, Not wrong"."""
    if not (found := _REJECTED.match(following)):
        return False
    as_an_option = rf"\b[A-Z][.):] {re.escape(found['verdict'])}"
    return not re.search(as_an_option, problem.text, re.IGNORECASE)


def _chosen(text: str, problem: Problem) -> str | None:
    """The last option that is called the right one."""
    plain = _MARKUP.sub("", text)
    found = [*_CHOSEN.finditer(plain)]
    if not found or is_doubted(plain, found[-1].start()):
        return None
    return _option("".join(found[-1].groups("")), problem)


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
            found = _LETTER.match(line)
            is_prose = not is_labelled and found and _PROSE.match(line, found.end())
            if not is_prose:
                return letter
    return None


def _folded(text: str) -> str:
    return _MARKUP.sub("", text).strip().rstrip(".").casefold()
