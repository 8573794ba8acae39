"""Answers in LaTeX, compared by math-verify in a process of its own.

sympy can work on one comparison for ever. math-verify's own timeout is an alarm signal, which
fails off the main thread and cancels pytest-timeout's, so the process gets a deadline instead.
"""

import atexit
import json
import re
import subprocess
import sys
import threading
from functools import lru_cache
from itertools import pairwise
from pathlib import Path

from evalkit.data.problem import Problem
from evalkit.errors import ChildError
from evalkit.graders.base import Mark, Matching
from evalkit.graders.marked import JOINING, last_box, stated

DEADLINE_SECONDS = 10.0
_FORMULA = re.compile(r"(?<!\\)\$+(.+?)(?<!\\)\$+|\\\((.+?)\\\)|\\\[(.+?)\\\]")
_INTEGER = re.compile(r"-?[0-9]{1,300}")
_BASE = re.compile(r"\d_\{?(\d+)\}?$")
_UNIT = re.compile(
    r"(?<=[\d})$])(?:\s|\\[ ,;!])*\\(?:text|mbox|mathrm)\{ ?[a-z][a-z ./]+\}(?:\^\{?[23]\}?)?$"
)
_SIGNS = {"\u00b2": "^2", "\u00b3": "^3", "\u03c0": "\\pi ", "\u2212": "-", "\u00b0": "^\\circ"}
_TIMED_OUT = "took too long to compare, and count as wrong"


class Maths(Matching):
    name = "math"
    needs = "mathematics"

    def read(self, text: str, problem: Problem) -> str | None:
        if box := last_box(text):
            return box
        if paragraphs := stated(text):
            return _formula(re.split(r"(?<=\.)\s+(?=[A-Z])|\n", paragraphs[0])[0])
        is_bare = "\n" not in text.strip() and not re.search(r"[a-z]{2,} [a-z]{2,} [a-z]", text)
        return _formula(text) if is_bare else None

    def read_gold(self, text: str, problem: Problem) -> str | None:
        gold = last_box(text) or text.rpartition("####")[2].strip()
        whole = _FORMULA.fullmatch(gold)
        return _formula(gold) if whole else gold

    def same(self, gold: str, reading: str) -> bool:
        return bool(are_equal(gold, reading))

    def mark(self, text: str, problem: Problem) -> Mark:
        mark = super().mark(text, problem)
        if mark.reading is not None and not mark.value:
            verdicts = [are_equal(gold, mark.reading) for gold in self.golds(problem)]
            return mark._replace(caveat=_TIMED_OUT) if None in verdicts else mark
        return mark


def _formula(line: str) -> str | None:
    """The last in a sentence, or all of a list such as "$1$ and $2$"."""
    found = [*_FORMULA.finditer(line)]
    is_list = all(JOINING.fullmatch(line, a.end(), b.start()) for a, b in pairwise(found))
    formulas = ["".join(own.groups("")).strip() for own in (found if is_list else found[-1:])]
    return ", ".join(formulas) or line.strip().rstrip(".").strip("*$ ") or None


@lru_cache(maxsize=2**16)
def are_equal(gold: str, reading: str) -> bool | None:
    """None if it could not be told in time."""
    if _INTEGER.fullmatch(gold) and _INTEGER.fullmatch(reading):
        return int(gold) == int(reading)
    right, given = _spelling(gold), _spelling(reading)
    if right == given:
        return True
    # math-verify takes a word for a product of letters, and overlooks a number's base.
    if re.fullmatch(r"[A-Za-z]{4,}", right):
        return right.casefold() == given.casefold()
    if len({base[1] for own in (right, given) if (base := _BASE.search(own))}) > 1:
        return False
    return VERIFIER.ask(_latex(gold), _latex(reading))


def _latex(text: str) -> str:
    """Without a unit that is written as text. A bare letter can be a variable, so it stays."""
    text = re.sub(r"\u221a(?:\(([^()]*)\)|(\d+|\w))", r"\\sqrt{\1\2}", text)
    text = re.sub(r"(?<=\d) (?!and\b|or\b|pi\b)[a-z]{3,}(?: [a-z]{3,})?$", "", text)
    return _UNIT.sub("", text.translate(str.maketrans(_SIGNS)))


def _spelling(latex: str) -> str:
    return " ".join(re.sub(r"\\text\{([^{}]*)\}", r"\1", latex).split())


class _Verifier:
    def __init__(self) -> None:
        self._process: subprocess.Popen[str] | None = None
        self._lock = threading.Lock()
        atexit.register(self.stop)

    def ask(self, gold: str, reading: str) -> bool | None:
        with self._lock:
            process = self._process = self._process or _started()
            assert process.stdin and process.stdout
            deadline = threading.Timer(DEADLINE_SECONDS, process.kill)
            verdict = ""
            try:
                deadline.start()
                print(json.dumps([gold, reading]), file=process.stdin, flush=True)
                verdict = process.stdout.readline()
            finally:
                deadline.cancel()
                # Also after an interrupt, or the next question would get this one's verdict.
                if not verdict:
                    self.stop()
            return json.loads(verdict) if verdict else None

    def stop(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()
            process.communicate()


def _started() -> subprocess.Popen[str]:
    process = subprocess.Popen(
        # With -P, this folder's `numbers` does not hide Python's.
        [sys.executable, "-P", str(Path(__file__).with_name("maths_worker.py"))],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    )
    assert process.stdout
    if (greeting := process.stdout.readline()) != "ready\n":
        process.kill()
        raise ChildError("math-verify did not start.", greeting + process.communicate()[0])
    return process


VERIFIER = _Verifier()
