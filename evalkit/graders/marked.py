"""The place where a text says that it gives its final answer."""

import re

_BOX = re.compile(r"\\(?:boxed|fbox)\s*(?:\{|(?<=\s)([^\s{$]+))")
_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)
# What stands between the members of a list.
JOINING = re.compile(
    r"(?:[\s$]|\\[()\[\]]|\\text\{|\})*(?:,|,? ?(?:and|or))(?:[\s$]|\\[()\[\]]|\})*"
)
_SAID = re.compile(
    r"(?:(?<!wrong )(?<!incorrect )\banswer\**(?: (?:to|for) [\w ]{1,30}?)?"
    r" (?:is|(?:would|should|will) be)\b:?"
    r"(?! (?:correct|right|wrong|incorrect|reasonable|consistent|valid)\b)"
    r"""|\banswer["*]*\s?[:\uff1a]|^[#* ]*(?:final )?answer\**$|<answer>"""
    # As a heading in Markdown, these marks begin a step, not the answer.
    r"|^####(?=.*\s*\Z| *\S+ *$)|(?<=\S) ####)"
    r"[\s*:]*(?:(?:\\\[|\$\$)\s*)?(?=(.+(?:\n.+)*))",
    re.IGNORECASE | re.MULTILINE,
)
_SUPPOSING = re.compile(r"\b(?:if|had|otherwise)\b[^.\n]*$", re.IGNORECASE)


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


def stated(text: str) -> list[str]:
    """The rest of the paragraph after each "answer is", "Answer:" and "####", the last first.

    What the answer would be if things were otherwise comes after all the rest.
    """

    def is_supposed(said: re.Match[str]) -> bool:
        return "would" in said[0] and bool(_SUPPOSING.search(text, 0, said.start()))

    found = sorted(_SAID.finditer(text), key=lambda said: (is_supposed(said), -said.start()))
    return [said[1].partition("</answer>")[0].strip() for said in found]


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
