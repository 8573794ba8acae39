"""Check evalkit's numbers against other people's: lm-eval, rewardbench and published figures.

    pip install -e ".[bench]" && pip install --no-deps rewardbench==0.1.4
    python benchmarks/parity.py DATA [--only likelihoods,rewardbench,alpaca_eval,mcnemar,arc]

DATA holds hub/ (as for --data-dir), alpaca_eval/ and predictions/; see docs/architecture.md.
"""

import argparse
import ast
import json
import math
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import contenders
import datasets
import numpy as np
import pandas as pd

import evalkit
from evalkit.data.dataset import Dataset
from evalkit.data.preferences import Preference
from evalkit.digest import draw
from evalkit.prompts import PROMPTS

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SAMPLES = {"arc_easy": 3, "arc_challenge": 3, "mathqa": 3, "mmlu": 3, "mmlu_pro": 1, "musr": 1}


def arc(data: Path) -> None:
    model = evalkit.load_model(MODEL, "cpu", cache=False)
    result = evalkit.evaluate(model, "arc_easy", "cloze", data_dir=data / "hub")
    print(f"{result.items.acc.sum():.0f} right: {result}")


def likelihoods(data: Path) -> None:
    runs = [(MODEL, name, count) for name, count in SAMPLES.items()]
    # Not flan-t5: lm-eval ties its output head to its embeddings. The tests check it instead.
    runs.append(("distilbert/distilgpt2", "arc_easy", 5))
    for model, name, count in runs:
        items = evalkit.load_benchmark(name, data / "hub").sample(count)
        texts = [evalkit.load_prompt(prompt)(item) for prompt in PROMPTS for item in items]
        pairs = [(text.context, choice) for text in texts for choice in text.continuations]
        own = evalkit.load_model(model, "cpu", cache=False).loglikelihood(pairs)
        peer = contenders.harness_likelihoods(model, "float32", pairs, 1).values
        largest = np.abs(np.subtract(own, peer)).max()
        print(
            f"{model} {name}, five prompts, {len(pairs)} requests: within {largest:.1e} of lm-eval"
        )


def _from_rewardbench(module: str, *names: str) -> list[Any]:
    """The package's own definitions, without the many imports of their module."""
    spec = find_spec("rewardbench")
    assert spec and spec.origin, "install rewardbench, as this file's docstring says"
    tree = ast.parse(Path(spec.origin).with_name(f"{module}.py").read_text())
    if module != "constants":
        tree.body = [node for node in tree.body if getattr(node, "name", "") in names]
    scope: dict[str, Any] = {"np": np, "math": math, "Dataset": datasets.Dataset}
    exec(compile(tree, module, "exec"), scope)
    return [scope[name] for name in names]


def rewardbench(data: Path) -> None:
    counts, subsets = _from_rewardbench("constants", "EXAMPLE_COUNTS", "SUBSET_MAPPING")
    by_section, by_ties, _ = _from_rewardbench(
        "utils", "calculate_scores_per_section", "process_single_model", "sample_stats"
    )

    def noisy_length(prompt: str, response: str) -> float:
        return len(response) / 500 + draw(response)

    result = evalkit.evaluate_reward(noisy_length, "rewardbench", data_dir=data / "hub")
    theirs = by_section(counts, subsets, result.by_category.acc.to_dict())
    for section, score in result.sections.items():
        print(f"RewardBench {section}: {score:.6f}, and the package gives {theirs[section]:.6f}")
    print(*result.notes, sep="; ")

    random = np.random.default_rng(0)
    rows = [
        {
            "id": f"{variant}:{n}",
            "num_correct": right,
            "scores": (random.normal(size=right + 3) + 3 * (np.arange(right + 3) < right)).tolist(),
        }
        for n in range(50)
        for variant, right in (("ref", 1), ("tied", 3))
    ]
    items = []
    for row in rows:
        answers, right = list(map(str, row["scores"])), row["num_correct"]
        items.append(
            Preference("Q", answers[:right], answers[right:], id=row["id"], category="Ties")
        )
    own = evalkit.evaluate_reward(lambda _, text: float(text), Dataset("rewardbench2", items))
    print(
        f"RewardBench 2 Ties: {own.sections['Ties']:.6f}, "
        f"and the package gives {by_ties(rows)[1]:.6f}"
    )


def alpaca_eval(data: Path) -> None:
    folder = data / "alpaca_eval"
    reference = folder / "gpt4_1106_preview.json"
    for name, judged in pd.read_csv(folder / "judgments.csv").groupby("model"):
        rows = json.loads((folder / f"{name}.json").read_text())
        known = {
            rows[number]["instruction"].strip(): (rows[number]["output"].strip(), probability)
            for number, probability in zip(judged.row, judged.win_probability, strict=True)
        }

        def recorded(prompt: str, a: str, b: str, known: Any = known) -> float:
            answer, probability = known[prompt]
            return probability if a == answer else 1 - probability

        judge = evalkit.load_reward_model(recorded, "pairwise")
        duel = evalkit.head_to_head(folder / f"{name}.json", reference, judge)
        print(
            f"{name}: win probability {duel.win_probability:.3%}, standard error "
            f"{duel.win_probability.standard_error * 100:.3f}, win rate {duel.win_rate:.3%}, "
            f"length-controlled {duel.length_controlled_win_rate.so_far}"
        )
    verbose, concise = (
        folder / f"gpt-3.5-turbo-1106_{style}.json" for style in ("verbose", "concise")
    )
    duel = evalkit.head_to_head(verbose, concise, lambda _, text: len(text))
    print(
        f"Verbose against concise, rewarding length: win rate {duel.win_rate:.2%}",
        *duel.notes,
        sep="; ",
    )


def mcnemar(data: Path) -> None:
    pairs = [
        ("Mistral-7B-v0.1", "Mistral-7B-v0.2-hf"),
        ("Yi-6b-Chat", "Yi-6B"),
        ("Llama-2-13b-hf", "Llama-2-7b-hf"),
    ]
    for names in pairs:
        before, after = (pd.read_csv(data / f"predictions/{name}.csv") for name in names)
        both = before.merge(after, on="question_id")
        change = evalkit.compare(both.correct_y, both.correct_x)
        print(
            f"{' to '.join(names)}: lost {change.lost}, gained {change.gained}, "
            f"p {change.p_value:.3g}, {change.status}"
        )


def main() -> None:
    checks = {
        check.__name__: check for check in (likelihoods, rewardbench, alpaca_eval, mcnemar, arc)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", default=",".join(checks))
    given = parser.parse_args()
    contenders.start()
    for name in given.only.split(","):
        checks[name](given.data)


if __name__ == "__main__":
    main()
