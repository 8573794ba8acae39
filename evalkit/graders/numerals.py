"""Numbers as people and models write them, found in a text."""

import re
import unicodedata
from fractions import Fraction
from math import prod
from typing import NamedTuple

_GROUPED = r"\d{1,3}(?:,\d{3}){1,20}|\d\d?(?:,\d\d){1,9},\d{3}"
_DECIMAL = rf"(?:(?:(?:{_GROUPED})(?!\d)|\d{{1,300}})(?:\.\d{{1,300}})?|(?<![\w.])\.\d{{1,300}})"
SCALES = {
    "dozen": 12,
    "hundred": 10**2,
    "thousand": 10**3,
    "lakh": 10**5,
    "million": 10**6,
    "crore": 10**7,
    "billion": 10**9,
    "trillion": 10**12,
}
SCALE = rf"(?ai:({'|'.join(SCALES)})s?)\b"
# Words after a number that change its value, and so are not its unit.
ALTERING = (
    r"(?:squared|cubed|factorial|pi|and a (?:half|third|quarter)|or (?:more|less|fewer)"
    r"|halves|(?:third|fourth|fifth|sixth|eighth|tenth|hundredth|thousandth|millionth)s)\b"
)
_NUMBER = re.compile(
    # A minus after a word or a number is a hyphen, or a subtraction.
    r"(?P<sign>(?<![\w)])-|\bnegative )?(?P<currency>\u00a4)?(?P<late_sign>(?<=\u00a4)-)?"
    rf"(?:(?P<whole>\d{{1,9}}) (?=\d+/\d))?(?P<top>{_DECIMAL})"
    rf"(?:[eE](?P<exponent>[+-]?\d{{1,3}})\b| ?/ ?(?P<bottom>{_DECIMAL}))?"
    rf"(?P<scales>k\b|(?:[ *-]*{SCALE}){{1,3}})?"
)
_DENYING = re.compile(
    r"(?:(?i:\bnot|n['\u2019]t|\bcannot|\bnever)(?: be| equal(?: to)?| exactly)?"
    r"|(?:^|\b(?:is|be) )(?:more|less|greater|fewer|larger|smaller) than"
    # Not an arrow, a tag, a quotation or a calculator's note.
    r"|[\u2260\u2264\u2265]|(?<=[\w)] )[<>]|\b[a-z]<|(?<![</\w])[a-z]>)[ *]*$"
)
_OPERATOR = r"(?:[-+/\u00d7\u00f7]|(?<!\*)\*(?!\*))"
_VARIABLE = r"(?<![\w'\u2019/])[b-z]\b"
# A dash that stands apart can be a minus, or only punctuation.
_JOINED_BEFORE = re.compile(
    rf"(?:(?:\d|{_VARIABLE}) ?{_OPERATOR} ?|(?:^|\bis )[ *]*[-\u2212] +|\d, ?|\d and |\u00b1 ?)$"
)
_JOINED_AFTER = re.compile(
    rf"(?:\**(?:[,;] ?| and | to | )| ?(?:{_OPERATOR}|x) ?)-?\u00a4?\d| ?[-+] ?{_VARIABLE}"
    rf"|\** {ALTERING}| ?[<>\u2264\u2265] ?\w(?!\w*>)|[\u00b2\u00b3]"
    # A letter is a variable, unless it is a common unit.
    r"|(?:(?![ghlmsACFJLNVW])[A-Za-z]|(?!cc)[abcxyz]{2,3}| [xyz]|/[nxyz])\b"
)
_REWRITES = [
    (r"\\(?:quad\b|qquad\b|:)|[~\u00a0]", " "),
    (r"(?<=\d)(?=\\(?:text|mathrm)\{(?!k\}|,))", " "),
    (r">=|\\geq?\b", "\u2265"),
    (r"<=|\\leq?\b", "\u2264"),
    (r"(?<!\d)!=|\\neq?\b", "\u2260"),
    # Where a formula begins, a dash can only be a minus.
    (r"(= ?|\{ ?|\\[(\[] ?|(?<!\S)\$)[-\u2212] +(?=[\d\\$])", r"\1-"),
    (r"(\\[dt]?frac) ?(?:(\d)|\{([^{}]*)\}) ?(?:(\d)|\{([^{}]*)\})", r"\1{\2\3}{\4\5}"),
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
    # As in "not 18" and "x > 18".
    is_denied: bool
    # Of an expression or a list, as in "2x" and "3, 5".
    is_part: bool


def without_markup(text: str) -> str:
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)  # type: ignore[call-overload]
    return text


def is_asked_in(scale: str, question: str) -> bool:
    """Then "3 million" is 3."""
    return bool(re.search(rf"\b(?:in|many) {scale}s?\b", question, re.IGNORECASE))


def numerals(plain: str, question: str = "") -> list[Numeral]:
    """In a text without markup."""
    found = []
    for match in _NUMBER.finditer(plain):
        parts = {name: text.replace(",", "").strip() for name, text in match.groupdict("").items()}
        scales = ["thousand"] if parts["scales"] == "k" else re.findall(SCALE, parts["scales"])
        factor = Fraction(10) ** int(parts["exponent"] or 0) * prod(
            SCALES[scale.casefold()] for scale in scales if not is_asked_in(scale, question)
        )
        value = parts["top"]
        if not (bottom := Fraction(parts["bottom"] or 1)):
            return []
        if parts["bottom"] or factor != 1:
            value = str((int(parts["whole"] or 0) + Fraction(value) / bottom) * factor)
        sign = "-" if parts["sign"] or parts["late_sign"] else ""
        before = plain[max(0, match.start() - 30) : match.start()]
        is_denied = bool(_DENYING.search(before))
        is_part = bool(_JOINED_BEFORE.search(before) or _JOINED_AFTER.match(plain, match.end()))
        found.append(
            Numeral(sign + value, match.start(), bool(parts["currency"]), is_denied, is_part)
        )
    return found
