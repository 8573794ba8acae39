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
from evalkit.graders.marked import JOINING, STEP, last_box, standing, stated, without_step_numbers
from evalkit.graders.numerals import SCALE
from evalkit.graders.units import are_compatible, quantity, without_asked_scale

DEADLINE_SECONDS = 10.0
_FORMULA = re.compile(r"(?<!\\)\$+(.+?)(?<!\\)\$+|\\\((.+?)\\\)|\\\[(.+?)\\\]")
_INTEGER = re.compile(r"-?[0-9]{1,300}")
_BASE = re.compile(r"\d_\{?(\d+)\}?$")
_DENIAL = re.compile(r"(?:\bnot|n't)(?: equal to)?[ *]*(?:[$\d]|\\[(\[a-z])")
_SCIENTIFIC = re.compile(r"(?<![\w.^])(\d+(?:\.\d*)?|\.\d+)[eE]([+-]?\d{1,3})(?![\w.])")
_SIGNS = {"\u00b2": "^2", "\u00b3": "^3", "\u03c0": "\\pi ", "\u2212": "-", "\u00b0": "^\\circ"}
_TIMED_OUT = "took too long to compare, and count as wrong"


class Maths(Matching):
    name = "math"
    needs = "mathematics"

    def read(self, text: str, problem: Problem) -> str | None:
        answer = _answer(standing(text))
        return answer and without_asked_scale(answer, problem.text)

    def read_gold(self, text: str, problem: Problem) -> str | None:
        marked = last_box(text) or text.rpartition("####")[2].strip()
        gold = _formula(marked) if _FORMULA.fullmatch(marked) else marked
        return gold and without_asked_scale(gold, problem.text)

    def same(self, gold: str, reading: str) -> bool:
        return bool(are_equal(gold, reading))

    def mark(self, text: str, problem: Problem) -> Mark:
        mark = super().mark(text, problem)
        if mark.reading is not None and not mark.value:
            verdicts = [are_equal(gold, mark.reading) for gold in self.golds(problem)]
            return mark._replace(caveat=_TIMED_OUT) if None in verdicts else mark
        return mark


def _answer(text: str) -> str | None:
    if box := last_box(text):
        return box
    if statements := stated(without_step_numbers(text)):
        sentence = re.split(r"(?<=\.)\s+(?=[A-Z])|\n", statements[0].paragraph)[0]
        return None if sentence.startswith(STEP) else _asserted(sentence)
    is_bare = "\n" not in text.strip() and not re.search(r"[a-z]{2,} [a-z]{2,} [a-z]", text)
    return _asserted(text) if is_bare else None


def _asserted(sentence: str) -> str | None:
    """What comes before any denial, as in "$5$, not $6$"."""
    if denial := _DENIAL.search(sentence):
        sentence = sentence[: denial.start()].rstrip(" ,(")
        if not re.search(r"[\d$\\]", sentence):
            return None
    return _formula(sentence)


def _formula(line: str) -> str | None:
    """The last in a sentence, or all of a list such as "$1$ and $2$"."""
    found = [*_FORMULA.finditer(line)]
    is_list = all(JOINING.fullmatch(line, a.end(), b.start()) for a, b in pairwise(found))
    formulas = ["".join(own.groups("")).strip() for own in (found if is_list else found[-1:])]
    if formulas and (scale := re.match(rf"(?:[ *]+{SCALE})+", line[found[-1].end() :])):
        formulas[-1] += scale[0].replace("*", "")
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
    if re.fullmatch(r"[A-Za-z]{2,}|\([A-Za-z]\)", right) and right.casefold() == given.casefold():
        return True
    # "2e-1" is taken for 0.2, but its writer may have meant Euler's number.
    if _SCIENTIFIC.fullmatch(right.replace(" ", "")) and right.replace(" ", "") == given.replace(
        " ", ""
    ):
        return True
    if len({base[1] for own in (right, given) if (base := _BASE.search(own))}) > 1:
        return False
    (right, unit), (given, given_unit) = quantity(_latex(gold)), quantity(_latex(reading))
    if not are_compatible(unit, given_unit):
        return False
    if any(re.fullmatch(r"\d\d?:\d\d", own) for own in (right, given)) and (unit or given_unit):
        # math-verify takes a time for a ratio, so that 4:30 would be 2:15.
        return right.lstrip("0").removesuffix(":00") == given.lstrip("0").removesuffix(":00")
    return VERIFIER.ask(_with_powers_of_ten(right), _with_powers_of_ten(given))


def _latex(text: str) -> str:
    text = re.sub(r"\u221a(?:\(([^()]*)\)|(\d+|\w))", r"\\sqrt{\1\2}", text)
    return text.translate(str.maketrans(_SIGNS))


def _with_powers_of_ten(latex: str) -> str:
    """math-verify takes the e of 1e-5 for Euler's number, as it is within "e^2+2e-1"."""

    def rewritten(number: re.Match[str]) -> str:
        is_alone = latex.rpartition("=")[2].strip("- ") == number[0]
        could_be_euler = re.fullmatch(r"(?!1e)\d+e[+-][1-9]", number[0]) and not is_alone
        return number[0] if could_be_euler else rf"{{{number[1]} \times 10^{{{int(number[2])}}}}}"

    return _SCIENTIFIC.sub(rewritten, latex)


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
