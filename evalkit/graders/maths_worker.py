"""Reads a right answer and a given one from each line, and says whether they are equal."""

import json
import sys
import traceback
from functools import lru_cache


def serve() -> None:
    from math_verify import LatexExtractionConfig, parse, verify

    @lru_cache(maxsize=1024)
    def parsed(latex: str) -> list[object]:
        return parse(f"\\boxed{{{latex}}}", [LatexExtractionConfig()], parsing_timeout=0)

    def are_equal(gold: str, given: str) -> bool:
        return bool(verify(parsed(gold), parsed(given), timeout_seconds=0))

    # math-verify hides a parser that is broken, and would then only compare spellings.
    if not are_equal(r"\frac{1}{2}", "0.5"):
        raise RuntimeError("LaTeX cannot be parsed. Install math-verify[antlr4_13_2].")
    print("ready", flush=True)
    for line in sys.stdin:
        print(json.dumps(are_equal(*json.loads(line))), flush=True)


if __name__ == "__main__":
    try:
        serve()
    except Exception:
        traceback.print_exc(file=sys.stdout)
