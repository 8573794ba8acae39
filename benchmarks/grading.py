"""Check the graders against published verdicts, and a GSM8K score against lm-eval's.

    python benchmarks/grading.py DATA [--only verdicts,golds,gsm8k]

DATA holds hub/ (as for --data-dir) and graded/; see docs/answers.md.
"""

import argparse
import gzip
import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import evalkit
from evalkit.graders.maths import VERIFIER

MODEL, ITEMS = "HuggingFaceTB/SmolLM2-360M-Instruct", 200


def _graded(data: Path, name: str) -> list[dict[str, Any]]:
    with gzip.open(data / f"graded/{name}.jsonl.gz", "rt") as lines:
        return [json.loads(line) for line in lines]


def _differences(name: str, rows: list[dict[str, Any]], grader: str, **options: Any) -> None:
    items = [
        {"prompt": row.get("prompt", "?"), "answer": row["gold"], "id": number}
        for number, row in enumerate(rows)
    ]
    responses = [row["response"] for row in rows]
    marked = evalkit.evaluate_answers(responses, items, grader, **options).items
    published = [bool(row["correct"]) for row in rows]
    differing = marked[marked.acc.astype(bool) != published]
    print(
        f"{name}: {marked.acc.sum():.0f} of {len(rows)} right against {sum(published)}, "
        f"{marked.unreadable.sum():.0f} unreadable, {len(differing)} differ"
    )
    for number, item in differing.iterrows():
        theirs = rows[number].get("extracted")
        print(f"  gold {item.answer!r}, ours {item.reading!r}, theirs {theirs!r}:", end=" ")
        print(repr(item.response[-100:]))


def verdicts(data: Path) -> None:
    _differences("number", _graded(data, "gsm8k_openai"), "number")
    rows = _graded(data, "math_qwen")
    _differences("math", rows, "math")
    samples = defaultdict(list)
    for row in rows:
        samples[str(row["problem"])].append(str(int(row["correct"])))
    right = [{"id": id, "prompt": id, "answer": "1"} for id in samples]
    result = evalkit.evaluate_answers(samples, right, "exact")
    print("pass@1, 2, 4, 8:", *(f"{result.pass_at(k):.4f}" for k in (1, 2, 4, 8)))
    rows = _graded(data, "mmlu_pro_Meta-Llama-3_1-8B-Instruct")
    for row in rows:
        row["prompt"] = "\n".join(f"{letter}. ?" for letter in "ABCDEFGHIJ"[: row["choices"]])
    _differences("letter", rows, "letter")


def golds(data: Path) -> None:
    for name in ("gsm8k", "math500", "aime24", "aime25"):
        problems = evalkit.load_problems(name, data / "hub")
        boxed = [f"So it is $\\boxed{{{problem.answer}}}$." for problem in problems]
        right = evalkit.evaluate_answers(boxed, problems).items.acc.sum()
        # Equal spellings never reach math-verify, so it is asked apart.
        verified = sum(bool(VERIFIER.ask(own.answer, own.answer)) for own in problems)
        print(f"{name}: {right:.0f} of {len(problems)} match themselves; {verified} in math-verify")


def gsm8k(data: Path, log: Path) -> None:
    """lm-eval's answers under our grader show what grading changes, apart from the prompt."""
    from harness import gsm8k_samples

    if not log.exists():
        log.write_text(json.dumps(gsm8k_samples(MODEL, data / "hub", ITEMS)))
    problems = evalkit.load_problems("gsm8k", data / "hub")[:ITEMS]
    samples = json.loads(log.read_text())
    for name in ("strict-match", "flexible-extract"):
        own = sorted((s for s in samples if s["filter"] == name), key=lambda s: s["row"])
        rows = [
            {
                "gold": problem.answer,
                "response": s["response"],
                "correct": s["right"],
                "extracted": s["read"],
            }
            for problem, s in zip(problems, own, strict=True)
        ]
        _differences(f"lm-eval's answers, against its {name}", rows, "number")
    model = evalkit.load_model(MODEL)
    written = model.generate(
        [s["prompt"] for s in own], chat=False, max_new_tokens=256, stop=["Q:", "</s>"]
    )
    same = sum(text == s["response"] for text, s in zip(written, own, strict=True))
    print(f"On lm-eval's prompts, {same} of {ITEMS} answers are the same text")
    result = evalkit.evaluate_answers(model, problems)
    print(result, result.notes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", default="verdicts,golds,gsm8k")
    parser.add_argument("--log", type=Path, default="lm-eval.json", help="keeps lm-eval's answers")
    given = parser.parse_args()
    checks = {"verdicts": verdicts, "golds": golds, "gsm8k": lambda data: gsm8k(data, given.log)}
    for name in given.only.split(","):
        checks[name](given.data)


if __name__ == "__main__":
    main()
