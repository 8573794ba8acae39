"""The place where a text says that it gives its final answer."""

import re
from typing import NamedTuple

_BOX = re.compile(r"\\(?:boxed|fbox)\s*(?:\{|(?<=\s)([^\s{$]+))")
_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)
# What stands between the members of a list.
JOINING = re.compile(
    r"(?:[\s$]|\\[()\[\]]|\\text\{|\})*(?:,|,? ?(?:and|or))(?:[\s$]|\\[()\[\]]|\})*"
)
_SAID = re.compile(
    r"(?:(?<!wrong )(?<!incorrect )\banswer\**(?: (?:to|for) [\w ]{1,30}?)?"
    r" (?:is|(?:would|should|will) be|(?P<denial>isn['\u2019]t|can(?:not|['\u2019]t) be))\b:?"
    r"(?! (?:correct|right|wrong|incorrect|reasonable|consistent|valid)\b)"
    r"""|\banswer["*]*\s?[:\uff1a]|^[#* ]*(?:final )?answer\**$|<answer>"""
    # As a heading in Markdown, these marks begin a step, not the answer.
    r"|^####(?=.*\s*\Z| *\S+ *$)|(?<=\S) ####)"
    r"[\s*:]*(?:(?:\\\[|\$\$)\s*)?(?=(?P<paragraph>.+(?:\n.+)*))",
    re.IGNORECASE | re.MULTILINE,
)
_SUPPOSING = re.compile(r"\b(?:if|had|otherwise)\b[^.\n]*$", re.IGNORECASE)
_DOUBTING = re.compile(
    r"\b(?:(?:not|cannot|(?:do|does|ca)n['\u2019]?t) (?:think|believe|sure|mean|say)"
    r"|doubt that|I doubt|whether|neither)\b[\w ]{0,30}$",
    re.IGNORECASE,
)
# What is said about an answer, and takes no earlier one back.
_REMARK = re.compile(
    r"(?:also |already )?(?:in|based|rounded|expressed|given|written|shown|supported|confirmed"
    r"|verified|derived|obtained|found|the same|indeed|exact|clear|unique|because|as above)\b"
)
REFUSAL = re.compile(
    r"(?:none|neither|unknown|unclear|undetermined|impossible|no idea|not (?:sure|known|possible)"
    r"|(?:(?:I|we|it) )?(?:can ?not|do not|am not|(?:can|don)['\u2019]t))\b",
    re.IGNORECASE,
)
_RETRACTION = re.compile(
    r"\b(?:(?:wait|actually)\W{1,3}no(?=[.,!:;])|no\W{1,3}wait|scratch that|I was wrong"
    r"|(?P<pointing>that|this)(?: is|['\u2019]s) (?:wrong|incorrect|not (?:right|correct)))\b",
    re.IGNORECASE,
)
# How many characters back a retraction can refer.
_REACH = 500
_STEP_NUMBER = re.compile(
    r"(?:^[ #*]*|(?<=[.:] ))(?:(?i:step) \d{1,3}\b[.:]?|(?P<number>\d{1,3})[.)](?=\** +\S))\** *",
    re.MULTILINE,
)
STEP = "Step: "


class Statement(NamedTuple):
    """What follows "answer is", "Answer:" or "####". "Isn't" is given as "not"."""

    paragraph: str
    # From the paragraph's start to the text's end.
    rest: str

    @property
    def is_remark(self) -> bool:
        return bool(_REMARK.match(self.paragraph))


def standing(text: str) -> str:
    """Without the answers that it takes back, and so empty if it marks no other."""
    for retraction in reversed([*_RETRACTION.finditer(text)]):
        before = text[max(0, retraction.start() - _REACH) : retraction.start()].rstrip()
        # "That is wrong" is about a sentence, and "Wait, no" can be about a paragraph.
        subject = re.split(r"\n|(?<=\.) " if retraction["pointing"] else r"\n\n", before)[-1]
        if _has_mark(subject):
            rest = text[retraction.end() :]
            text = rest if _has_mark(rest) else ""
            break
    refusals = [said for said in _SAID.finditer(text) if REFUSAL.match(said["paragraph"])]
    return text[refusals[-1].start() :] if refusals else text


def _has_mark(text: str) -> bool:
    return bool(last_box(text) or _SAID.search(text))


def without_step_numbers(text: str) -> str:
    """Each item of a numbered list begins with `STEP` instead."""
    found = [*_STEP_NUMBER.finditer(text)]
    numbers = [int(own["number"] or 0) for own in found]
    steps = set()
    for n, own in enumerate(found):
        begins_line = text[own.start() - 1 : own.start()] in ("", "\n")
        # Within a line, a 1 that no 2 follows can be the answer.
        opens = numbers[n] == 1 and (begins_line or numbers[n + 1 : n + 2] == [2])
        continues = n > 0 and found[n - 1].start() in steps and numbers[n] == numbers[n - 1] + 1
        if opens or continues or not own["number"]:
            steps.add(own.start())
    return _STEP_NUMBER.sub(lambda own: STEP if own.start() in steps else own[0], text)


def is_doubted(text: str, position: int) -> bool:
    """As what follows "I do not think" is."""
    return bool(_DOUBTING.search(text, max(0, position - 50), position))


def last_box(text: str) -> str | None:
    """Boxes that are joined by a comma, "and" or "or" are one list."""
    contents: list[str] = []
    following = len(text)
    for box in reversed([*_BOX.finditer(text)]):
        content, end = _content(text, box)
        if contents and not JOINING.fullmatch(text, end, following):
            break
        # An empty box repeats the instruction.
        if content:
            contents.insert(0, content)
            following = box.start()
    return ", ".join(dict.fromkeys(contents)) or None


def stated(text: str) -> list[Statement]:
    """The last first. What the answer would be if things were otherwise follows all the rest."""

    def statement(said: re.Match[str]) -> Statement:
        denial = "not " if said["denial"] or is_doubted(text, said.start()) else ""
        paragraph = said["paragraph"].partition("</answer>")[0].strip()
        return Statement(denial + paragraph, text[said.start("paragraph") :])

    def is_supposed(said: re.Match[str]) -> bool:
        return "would" in said[0] and bool(_SUPPOSING.search(text, 0, said.start()))

    found = sorted(_SAID.finditer(text), key=lambda said: (is_supposed(said), -said.start()))
    return list(map(statement, found))


def _content(text: str, box: re.Match[str]) -> tuple[str, int]:
    """And where the box ends."""
    if box[1]:
        return box[1].rstrip("."), box.end()
    depth = 1
    for brace in _BRACE.finditer(text, box.end()):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if not depth:
            return text[box.end() : brace.start()].strip(), brace.end()
    return "", len(text)
