"""Generated answers in the shipped evals, under floors and baselines."""

import json
from pathlib import Path

import pytest

import evalkit
from evalkit.cli import main

ADDER = """
import os, pytest, evalkit

class Adder:
    def generate(self, prompts, seed, **settings):
        texts = [p if isinstance(p, str) else p[-1]["content"] for p in prompts]
        return [str(int(t) + (int(t) >= int(os.environ["WRONG_BELOW"]))) for t in texts]

    def loglikelihood(self, pairs):
        return [-1.0] * len(pairs)

@pytest.fixture
def model():
    return evalkit.load_model(Adder())
"""


@pytest.fixture
def sums(project, monkeypatch):
    Path("evals/conftest.py").write_text(ADDER)
    Path("sums.csv").write_text("prompt,answer\n" + "".join(f"{n},{n + 1}\n" for n in range(200)))

    def run(*options, wrong=0, floors=""):
        monkeypatch.setenv("WRONG_BELOW", str(wrong))
        Path("evals/thresholds.toml").write_text(f'[floors."sums.csv"]\n{floors}')
        return project.runpytest("evals", "--benchmarks=sums.csv:grader=number", *options)

    return run


def test_a_generated_benchmark_runs_once_beside_multiple_choice(sums):
    both = "--benchmarks=sums.csv:grader=number,exam.json"
    result = sums(both, "--report=out", floors="generated.acc = 0.9")
    assert result.ret == 0
    titles = [own.title for own in evalkit.load_results("out").results]
    assert (titles.count("sums/generated+chat"), len(titles)) == (1, 6)
    result.stdout.fnmatch_lines(["*Generated answers*", "*wrong*cut*unreadable*"])


def test_a_drop_fails_and_names_what_was_answered(sums):
    assert sums("--measure", "--report=old").ret == 0
    assert main(["promote", "old", "--to", "baseline.json"]) in (0, None)
    assert sums("--baseline=baseline.json").ret == 0
    result = sums("--baseline=baseline.json", wrong=40)
    assert result.ret == 1
    result.stdout.fnmatch_lines(["*Lost*(answered *, gold *)*"])
    for other in ("--system=Be brief.", "--max-new-tokens=9", "--temperature=0.5", "--thinking"):
        result = sums("--baseline=baseline.json", other)
        result.stdout.re_match_lines([".*he baseline has (no entry|a different prompt)"])


def test_any_pass_at_k_takes_a_floor(sums):
    assert sums("--samples=4", "--report=out", wrong=40, floors="pass_at_3 = 0.9").ret == 1
    (stored,) = json.loads(Path("out/results.json").read_text())["results"]
    assert stored["scores"]["pass_at_3"]["value"] == 0.8
    sums(floors="pass_at_3 = 0.9").stdout.fnmatch_lines(["*pass_at_3 names no score*"])


def test_the_starter_run_gates_a_generated_answer(project, checkpoint):
    Path("evals/thresholds.toml").write_text("[floors.starter_sums]\nacc = 0.5")
    result = project.runpytest("evals", "--model", checkpoint, "--prompts=cloze", "--limit=4")
    result.stdout.fnmatch_lines(["FAILED *test_generated_answers*"])
    result.stdout.fnmatch_lines(["*answers were cut at the token limit, which decides the score*"])


def test_show(capsys):
    main(["show", "starter_sums", "--system", "Be."])
    shown = capsys.readouterr().out
    assert shown.startswith("Be.\n\nQuestion:")
    assert shown.endswith("Answer:\n\nThe right answer to item addition-01: '7'\n")
