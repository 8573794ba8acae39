"""Answers that are one number. Values are compared, never spellings."""

import re
from fractions import Fraction

from evalkit.data.problem import Problem
from evalkit.graders.base import Matching
from evalkit.graders.marked import (
    REFUSAL,
    STEP,
    Statement,
    last_box,
    standing,
    stated,
    without_step_numbers,
)
from evalkit.graders.numerals import Numeral, numerals, without_markup

# What makes a number a part of something else: an expression, a choice, a range or a time.
_PARTIAL = re.compile(r"\\[a-z]|[\^\u221a\u03c0]|\d\W* or \W*\d|\d[-\u2013:]\d")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+(?=[A-Z(])|\n")
_ASIDE = re.compile(r",? (?:because|since|as|which)\b|(?<=[\w*]) \((?![\d.]+ ?[-+*/])")
# With words after it, a dash that begins a line is no minus.
_BULLET = re.compile(r"^ *[-*] (?=.*[A-Za-z]{2})", re.MULTILINE)
# Six decimals of a fraction, as a calculator shows them.
_ABSOLUTE, _RELATIVE = Fraction(1, 10**6), Fraction(1, 10**5)


class Number(Matching):
    name = "number"
    needs = 'one number. For other mathematics, use grader="math"'

    def read(self, text: str, problem: Problem) -> str | None:
        question = problem.text
        text = standing(text)
        if box := last_box(text):
            return _only_number(box, question)
        text = _BULLET.sub("\u2022 ", without_step_numbers(text))
        for statement in stated(text):
            if REFUSAL.match(statement.paragraph):
                return None
            if claim := _deciding_claim(statement, question):
                return _claimed(claim.rpartition("=")[2], question)
            if not statement.is_remark:
                # It may head the working, but it replaces whatever was said before it.
                text = statement.rest
                break
        found = numerals(without_markup(text), question)
        return found[-1].value if found and not found[-1].is_denied else None

    def read_gold(self, text: str, problem: Problem) -> str | None:
        gold = last_box(text) or text.rpartition("####")[2]
        return None if "=" in gold and len(numerals(gold)) > 1 else _only_number(gold, problem.text)

    def same(self, gold: str, reading: str) -> bool:
        right, given = Fraction(gold), Fraction(reading)
        return abs(right - given) <= min(_ABSOLUTE, _RELATIVE * abs(right))


def _only_number(formula: str, question: str) -> str | None:
    """If it comes to one number, with any currency or unit."""
    # The braces show that a formula begins here.
    plain = without_markup(f"{{{formula.strip()}}}").rpartition("=")[2]
    found = numerals(plain, question)
    # In a sentence, this mark would be an exclamation.
    is_factorial = re.search(r"\d!", plain)
    if len(found) != 1 or is_factorial or _PARTIAL.search(plain):
        return None
    return None if found[0].is_denied or found[0].is_part else found[0].value


def _deciding_claim(statement: Statement, question: str) -> str | None:
    if not (claims := _claims(statement.paragraph)):
        return None
    if statement.paragraph.startswith(STEP) or claims[0].startswith(STEP):
        # Steps can be paragraphs of their own.
        claims = _claims(statement.rest) or claims
        return claims[-1]
    # An answer that starts with working ends with its result.
    is_direct = "=" not in claims[0] and _leading(claims[0], question)
    return claims[0 if is_direct else -1]


def _claims(text: str) -> list[str]:
    return list(map(_claim, filter(numerals, _SENTENCE_END.split(without_markup(text)))))


def _claim(sentence: str) -> str:
    """Without its reasons."""
    claim = _ASIDE.split(sentence)[0]
    return claim if numerals(claim) else sentence


def _leading(claim: str, question: str) -> Numeral | None:
    found = numerals(claim, question)
    return found[0] if found and not claim[: found[0].start].strip(' *("') else None


def _claimed(claim: str, question: str) -> str | None:
    """Of several numbers: the one that leads, or alone is bold, is money, or is new. No guess."""
    if _PARTIAL.search(claim):
        return None
    found = numerals(claim, question)
    in_bold = [range(*own.span()) for own in re.finditer(r"\*\*.+?\*\*", claim)]
    bold = [own for own in found if any(own.start in span for span in in_bold)]
    given = {own.value for own in numerals(without_markup(question))} | {"1"}
    money = [own for own in found if own.is_money]
    new = [own for own in found if own.value not in given]
    alone = (own[0] for own in (found, bold, new, money) if len({n.value for n in own}) == 1)
    chosen = _leading(claim, question) or next(alone, None)
    return chosen.value if chosen and not (chosen.is_denied or chosen.is_part) else None
