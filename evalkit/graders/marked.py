"""The place where a text says that it gives its final answer."""

import re
from collections.abc import Iterator

_BOX = re.compile(r"\\(?:boxed|fbox)\s*(?:\{|(?<=\s)([^\s{$]+))")
_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)
_SAID = re.compile(
    r"(?:\banswer\**(?: (?:to|for) [\w ]{1,30}?)? (?:is|would be|should be|will be)\b:?"
    r"|\banswer\**\s?[:\uff1a]|^[#* ]*(?:final )?answer\**$|<answer>"
    # As a heading in Markdown, these marks begin a step, not the answer.
    r"|^####(?=.*\s*\Z| *\S+ *$)|(?<=\S) ####)"
    r"[\s*:]*(?:(?:\\\[|\$\$)\s*)?(?=(.+))",
    re.IGNORECASE | re.MULTILINE,
)


def last_box(text: str) -> str | None:
    """An empty box is one that repeats the instruction."""
    return next(filter(None, (_content(text, box) for box in [*_BOX.finditer(text)][::-1])), None)


def stated(text: str) -> Iterator[str]:
    """The rest of the line after each "answer is", "Answer:" and "####", the last first."""
    return (said[1].partition("</answer>")[0].strip() for said in [*_SAID.finditer(text)][::-1])


def _content(text: str, box: re.Match[str]) -> str:
    if box[1]:
        return box[1].rstrip(".")
    depth = 1
    for brace in _BRACE.finditer(text, box.end()):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if not depth:
            return text[box.end() : brace.start()].strip()
    return ""
