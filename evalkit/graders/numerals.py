"""Numbers as people and models write them, found in a text."""

import re
import unicodedata
from fractions import Fraction
from typing import NamedTuple

_GROUPED = r"\d{1,3}(?:,\d{3}){1,20}|\d\d?(?:,\d\d){1,9},\d{3}"
_DECIMAL = rf"(?:(?:(?:{_GROUPED})(?!\d)|\d{{1,300}})(?:\.\d{{1,300}})?|(?<![\w.])\.\d{{1,300}})"
_POWERS = {"k": 3, "thousand": 3, "million": 6, "billion": 9, "trillion": 12}
_NUMBER = re.compile(
    # A minus after a word or a number is a hyphen, or a subtraction.
    r"(?P<sign>(?<![\w)])-|\bnegative )?(?P<currency>\u00a4)?(?P<late_sign>(?<=\u00a4)-)?"
    rf"(?:(?P<whole>\d{{1,9}}) (?=\d+/\d))?(?P<top>{_DECIMAL})"
    rf"(?:[eE](?P<exponent>[+-]?\d{{1,3}})\b| ?/ ?(?P<bottom>{_DECIMAL}))?"
    r"(?:(?P<scale>k| thousand| million| billion| trillion)\b)?"
)
_REWRITES = [
    (r"[\u2212\u2013](?=[\d$\\])", "-"),
    (r"\{,\}|,\\!|(?<=\d)(?:\\,|[\u202f\u2009])(?=\d{3})", ","),
    (r"(?<![\d.,/])\d{1,3}(?: \d{3})+(?![\d,/-])", lambda spaced: spaced[0].replace(" ", ",")),
    (r"[\u00bc-\u00be\u2150-\u215e]", lambda part: f" {unicodedata.normalize('NFKC', part[0])}"),
    (r"\u2044", "/"),
    (r"(\d?)\s*\\[dt]?frac\s*\{(-?[\d.,]+)\}\s*\{([\d.,]+)\}", r"\1 \2/\3"),
    (r"- (?=\d+/)", "-"),
    (r"\^\{?\\circ\}?|\\(?:text|math)\w*|\\[()\[\], ;!%]|[{}]", ""),
    # One sign stands for every currency.
    (r"(?:\\?[$\u20ac\u00a3\u00a5\u20b9])+(?=-?[\d.])", "\u00a4"),
    (r"\\?[$\u20ac\u00a3\u00a5\u20b9]", ""),
    # The powers of units.
    (r"(?<=[a-z])\^[23]\b", ""),
]


class Numeral(NamedTuple):
    # In a form that `Fraction` reads.
    value: str
    start: int
    is_money: bool


def without_markup(text: str) -> str:
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)  # type: ignore[call-overload]
    return text


def numerals(plain: str, question: str = "") -> list[Numeral]:
    """In a text without markup. "3 million" is 3 if the question asks how many million."""
    found = []
    for match in _NUMBER.finditer(plain):
        parts = {name: text.replace(",", "").strip() for name, text in match.groupdict("").items()}
        is_the_unit = re.search(rf"\b(?:in|many) {parts['scale']}s?\b", question)
        power = int(parts["exponent"] or 0) + (0 if is_the_unit else _POWERS.get(parts["scale"], 0))
        value = parts["top"]
        if not (bottom := Fraction(parts["bottom"] or 1)):
            return []
        if parts["bottom"] or power:
            value = str(
                (int(parts["whole"] or 0) + Fraction(value) / bottom) * Fraction(10) ** power
            )
        sign = "-" if parts["sign"] or parts["late_sign"] else ""
        found.append(Numeral(sign + value, match.start(), bool(parts["currency"])))
    return found
