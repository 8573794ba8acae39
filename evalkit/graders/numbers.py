"""Answers that are one number. Values are compared, never spellings."""

import re
from fractions import Fraction

from evalkit.data.problem import Problem
from evalkit.graders.base import Matching
from evalkit.graders.marked import last_box, stated
from evalkit.graders.numerals import numerals, without_markup

# What makes a number a part of something else: an expression, a choice, a range or a time.
_PARTIAL = re.compile(r"\\[a-z]|[\^\u221a\u03c0]|\d\W* or \W*\d|\d[-\u2013:]\d")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+(?=[A-Z(])|\n")
_ASIDE = re.compile(r",? (?:because|since|as|which)\b|(?<=[\w*]) \((?![\d.]+ ?[-+*/])")
# Six decimals of a fraction, as a calculator shows them.
_ABSOLUTE, _RELATIVE = Fraction(1, 10**6), Fraction(1, 10**5)


class Number(Matching):
    name = "number"
    needs = 'one number. For other mathematics, use grader="math"'

    def read(self, text: str, problem: Problem) -> str | None:
        question = problem.text
        if box := last_box(text):
            return _only_number(box.rpartition("=")[2], question)
        for paragraph in map(without_markup, stated(text)):
            if claims := list(map(_claim, filter(numerals, _SENTENCE_END.split(paragraph)))):
                # An answer that starts with working ends with its result.
                is_direct = "=" not in claims[0] and _leading(claims[0], question)
                return _claimed(claims[0 if is_direct else -1].rpartition("=")[2], question)
        return next((own.value for own in numerals(without_markup(text), question)[::-1]), None)

    def read_gold(self, text: str, problem: Problem) -> str | None:
        return _only_number(last_box(text) or text.rpartition("####")[2], problem.text)

    def same(self, gold: str, reading: str) -> bool:
        right, given = Fraction(gold), Fraction(reading)
        return abs(right - given) <= min(_ABSOLUTE, _RELATIVE * abs(right))


def _only_number(text: str, question: str) -> str | None:
    """If the text is one number, with any currency or unit."""
    found = numerals(plain := without_markup(text), question)
    return found[0].value if len(found) == 1 and not _PARTIAL.search(plain) else None


def _claim(sentence: str) -> str:
    """Without its reasons."""
    claim = _ASIDE.split(sentence)[0]
    return claim if numerals(claim) else sentence


def _leading(claim: str, question: str) -> str | None:
    found = numerals(claim.lstrip(' *("'), question)
    return found[0].value if found and not found[0].start else None


def _claimed(claim: str, question: str) -> str | None:
    """Of several numbers: the one that leads, or alone is bold, is money, or is new. No guess."""
    if _PARTIAL.search(claim):
        return None
    found = numerals(claim, question)
    bold = numerals(", ".join(re.findall(r"\*\*(.+?)\*\*", claim)), question)
    given = {own.value for own in numerals(without_markup(question))} | {"1"}
    money = [own for own in found if own.is_money]
    new = [own for own in found if own.value not in given]
    alone = (own[0].value for own in (found, bold, new, money) if len({n.value for n in own}) == 1)
    return _leading(claim, question) or next(alone, None)
