"""The words that follow a value in LaTeX: its scale, such as "million", and its unit."""

import re

from evalkit.graders.numerals import ALTERING, SCALE, SCALES, is_asked_in

type Unit = frozenset[str]
_GAP = r"(?:[\s~*]|\\[ ,;!])*"
_TEXT = r"\\(?:text|mbox|mathrm)\{"
_SCALED = re.compile(rf"(?<=[\d}}]){_GAP}(?P<text>{_TEXT} *)?{SCALE}")
_EMPTY_TEXT = re.compile(rf"{_TEXT} *\}}")
_ALL_TEXT = re.compile(rf"{_TEXT}(\d[^{{}}]*)\}}")
# A bare letter can be a variable, so a unit is written as text, or is a word.
_UNIT = re.compile(
    rf"(?<=[\d}})$]){_GAP}{_TEXT} *(?!{ALTERING})(?P<text>[a-z][a-z ./]+|[mgsh])\}}"
    r"(?P<power>\^\{?[23]\}?)?$"
    rf"|(?<=[\d}}]) (?!and\b|or\b|{ALTERING})(?P<words>[a-z]{{3,}}(?: [a-z]{{3,}})?)$"
)
_TIME = re.compile(
    rf"(\d\d?:\d\d|\d\d?(?=[ \\~])){_GAP}(?:{_TEXT} ?)?([ap])\.?m\.?\}}?", re.IGNORECASE
)
_SIGNS = {"$": "dollar", "\\circ": "degree"}
_SPELLINGS = {
    "millimeter": "mm",
    "centimeter": "cm",
    "meter": "m",
    "kilometer": "km",
    "inch": "in inche",
    "foot": "ft feet",
    "yard": "yd",
    "mile": "mi",
    "milligram": "mg",
    "gram": "g",
    "kilogram": "kg",
    "pound": "lb",
    "ounce": "oz",
    "milliliter": "ml",
    "gallon": "gal",
    "degree": "deg",
    "radian": "rad",
    "dollar": "usd",
    "second": "s sec",
    "minute": "min",
    "hour": "h hr",
    "year": "yr",
    "mile hour": "mph",
    "kilometer hour": "kph",
    "square": "sq 2",
    "cubic": "cu 3",
    "": "unit per",
}
_IN_FULL = {short: full for full, shorts in _SPELLINGS.items() for short in shorts.split()}


def without_asked_scale(latex: str, question: str) -> str:
    def kept(scaled: re.Match[str]) -> str:
        return (scaled["text"] or "") if is_asked_in(scaled[2], question) else scaled[0]

    return _EMPTY_TEXT.sub("", _SCALED.sub(kept, latex))


def quantity(latex: str) -> tuple[str, Unit]:
    """The value, multiplied by any scale, and the words of its unit."""
    if whole := _ALL_TEXT.fullmatch(latex):
        latex = whole[1]
    if time := _TIME.fullmatch(latex):
        return time[1], frozenset([f"{time[2].lower()}m"])
    while scaled := _SCALED.search(latex):
        product = rf" \times {SCALES[scaled[2].lower()]}{scaled['text'] or ''}"
        latex = _EMPTY_TEXT.sub("", latex[: scaled.start()] + product + latex[scaled.end() :])
    words = [word for sign, word in _SIGNS.items() if sign in latex]
    if unit := _UNIT.search(latex):
        latex = latex[: unit.start()]
        words += re.findall(r"[a-z]+|[23]", " ".join(unit.groups("")))
    return latex, frozenset(" ".join(map(_in_full, words)).split())


def are_compatible(unit: Unit, other: Unit) -> bool:
    """One can say less than the other, or nothing."""
    return unit <= other or other <= unit


def _in_full(word: str) -> str:
    singular = re.sub(r"(?<=[a-z]{2})s$", "", word).replace("metre", "meter")
    return _IN_FULL.get(singular, singular.replace("litre", "liter"))
