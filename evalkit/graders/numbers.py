"""Answers that are one number. Values are compared, never spellings."""

import re
from fractions import Fraction

from evalkit.data.problem import Problem
from evalkit.graders.base import Matching
from evalkit.graders.marked import last_box, stated

_DECIMAL = r"(?:(?:\d{1,3}(?:,\d{3}){1,20}(?!\d)|\d{1,300})(?:\.\d{1,300})?|(?<![\w.])\.\d{1,300})"
_NUMBER = re.compile(
    # A minus after a word or a number is a hyphen, or a subtraction.
    rf"(?P<sign>(?<![\w)])-)?(?:(?P<whole>\d{{1,9}}) (?=\d+/\d))?(?P<top>{_DECIMAL})"
    rf"(?:[eE](?P<exponent>[+-]?\d{{1,3}})\b| ?/ ?(?P<bottom>{_DECIMAL}))?"
)
_REWRITES = [
    (r"[\u2212\u2013](?=[\d$\\])", "-"),
    (r"\{,\}|,\\!|(?<=\d)(?:\\,|[\u202f\u2009])(?=\d{3})", ","),
    (r"(\d?)\s*\\[dt]?frac\s*\{(-?[\d.,]+)\}\s*\{([\d.,]+)\}", r"\1 \2/\3"),
    (r"- (?=\d+/)", "-"),
    (r"\\?[$\u20ac\u00a3\u00a5\u20b9]|\^\{?\\circ\}?|\\(?:text|math)\w*|\\[()\[\], ;!%]|[{}]", ""),
    # The powers of units.
    (r"(?<=[a-z])\^[23]\b", ""),
]
# What makes a number a part of something else.
_OPERATION = re.compile(r"\\[a-z]|[\^\u221a\u03c0]")
_HEDGE = re.compile(rf"\W*{_DECIMAL}\W* or \W*\d")
# Six decimals of a fraction, as a calculator shows them.
_ABSOLUTE, _RELATIVE = Fraction(1, 10**6), Fraction(1, 10**5)


class Number(Matching):
    name = "number"
    needs = 'one number. For other mathematics, use grader="math"'

    def read(self, text: str, problem: Problem) -> str | None:
        if box := last_box(text):
            return only_number(box.rpartition("=")[2])
        for line in map(_plain, stated(text)):
            if _NUMBER.search(line):
                return _stated_number(line)
        return _written([*_NUMBER.finditer(_plain(text))][-1:])

    def read_gold(self, text: str, problem: Problem) -> str | None:
        return only_number(last_box(text) or text.rpartition("####")[2])

    def same(self, gold: str, reading: str) -> bool:
        return same_number(gold, reading)


def only_number(text: str) -> str | None:
    """If the text is one number, with any currency or unit."""
    text = _plain(text)
    numbers = [*_NUMBER.finditer(text)]
    return _written(numbers) if len(numbers) == 1 and not _OPERATION.search(text) else None


def same_number(gold: str, reading: str) -> bool:
    right, given = Fraction(gold), Fraction(reading)
    return abs(right - given) <= min(_ABSOLUTE, _RELATIVE * abs(right))


def _stated_number(line: str) -> str | None:
    """Of a line's first sentence: a sum's result, or the number that leads, is bold, or ends it."""
    sentences = re.split(r"(?<=[.!?])\s+(?=[A-Z(])", line)
    sentence = next(filter(_NUMBER.search, sentences))
    claim = re.split(r",? (?:because|since|as|which)\b|(?<=[\w*]) \((?![\d.]+ ?[-+*/])", sentence)[
        0
    ]
    claim = (claim if _NUMBER.search(claim) else sentence).rpartition("=")[2]
    if _HEDGE.match(claim) or _OPERATION.search(claim):
        return None
    if leading := _NUMBER.match(claim.lstrip(" *(")):
        return _written([leading])
    bold = " ".join(re.findall(r"\*\*(.+?)\*\*", claim))
    return _written(([*_NUMBER.finditer(bold)] or [*_NUMBER.finditer(claim)])[-1:])


def _plain(text: str) -> str:
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)
    return text


def _written(numbers: list[re.Match[str]]) -> str | None:
    """The one number, in a form that `Fraction` reads."""
    if not numbers:
        return None
    parts = {name: text.replace(",", "") for name, text in numbers[0].groupdict("").items()}
    if not parts["bottom"]:
        exponent = f"e{parts['exponent']}" if parts["exponent"] else ""
        return parts["sign"] + parts["top"] + exponent
    if not (bottom := Fraction(parts["bottom"])):
        return None
    return parts["sign"] + str(int(parts["whole"] or 0) + Fraction(parts["top"]) / bottom)
