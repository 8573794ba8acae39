"""Reads a right answer and a given one from each line, and says whether they are equal."""

import json
import sys
import traceback
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

# math-verify rounds to six decimals, which makes all small numbers equal.
_SMALL, _RELATIVE = 1e-3, 1e-3


def _differ(right: Any, other: Any) -> bool:
    if not all(getattr(own, "is_number", False) and own.is_real for own in (right, other)):
        return False
    is_small = abs(right) < _SMALL
    return bool(is_small and right != 0 and abs((other / right).evalf() - 1) > _RELATIVE)


def serve() -> None:
    from latex2sympy2_extended.latex2sympy2 import ConversionConfig, latex2sympy
    from math_verify import LatexExtractionConfig, parse, parser, verify

    # It would take R for r, and has no setting for that.
    keeping_case = ConversionConfig(lowercase_symbols=False)
    parser.latex2sympy = partial(latex2sympy, conversion_config=keeping_case)

    # It would drop the t of 2t as a unit.
    rules = replace(LatexExtractionConfig().normalization_config, units=False)
    config = [LatexExtractionConfig(normalization_config=rules)]

    @lru_cache(maxsize=1024)
    def parsed(latex: str) -> list[object]:
        return parse(f"\\boxed{{{latex}}}", config, parsing_timeout=0)

    def are_equal(gold: str, given: str) -> bool:
        right, other = parsed(gold), parsed(given)
        return bool(verify(right, other, timeout_seconds=0)) and not _differ(right[0], other[0])

    # math-verify hides a parser that is broken, and would then only compare spellings.
    if not are_equal(r"\frac{1}{2}", "0.5"):
        raise RuntimeError("LaTeX cannot be parsed. Install math-verify[antlr4_13_2].")
    if are_equal("2R", "R + r"):
        raise RuntimeError("This version of math-verify takes R for r.")
    print("ready", flush=True)
    for line in sys.stdin:
        print(json.dumps(are_equal(*json.loads(line))), flush=True)


if __name__ == "__main__":
    try:
        serve()
    except Exception:
        traceback.print_exc(file=sys.stdout)
