"""Evals that evalkit has never heard of, through every gate, report and command."""

import re
from pathlib import Path

import pytest

import evalkit
from evalkit.cli import main
from tests.plugin.test_gating import junit

AGENT = """
import evalkit

def test_agent(gate):
    ids = [f"Secret task {{n}}" for n in range(100)]
    seconds = [{seconds} * (1 + n / 100) for n in range(100)]
    gate(
        evalkit.record("solved", [n < {solved} for n in range(100)], ids=ids),
        evalkit.record("latency", seconds, ids=ids, higher_is_better=False, bounds=None, unit="s"),
    )
"""
TYPING = """
import evalkit

class Typist:
    def generate(self, prompts, **settings):
        return ["#" * {slips} + prompt[{slips}:] for prompt in prompts]

class Typing(evalkit.Task):
    name = "typing"
    metrics = [
        evalkit.Metric("slips", False, bounds=(0, None), unit="a word", per="words"),
    ]

    def items(self):
        return [{{"text": "word " * n, "category": "ab"[n % 2]}} for n in range(1, 40)]

    def requests(self, item):
        return [evalkit.Generate(item["text"])]

    def grade(self, item, answers):
        return {{"slips": answers[0].count("#"), "words": item["text"].count(" ")}}

def test_typing(gate):
    gate(evalkit.run_task(Typist(), Typing()).slips, ceiling=5)
"""


@pytest.fixture
def own(pytester, monkeypatch):
    monkeypatch.setattr("sys.dont_write_bytecode", True)

    def own(code, *options, thresholds=""):
        pytester.makepyfile(**{"evals/test_own": code})
        Path("evals/thresholds.toml").write_text(thresholds)
        return pytester.runpytest("evals", *options)

    return own


@pytest.mark.parametrize(
    ("solved", "seconds", "failed"), [(90, 1.5, []), (50, 1.5, ["solved"]), (90, 2.2, ["latency"])]
)
def test_a_rate_and_a_latency_are_promoted_and_each_guards_its_own_side(
    own, solved, seconds, failed
):
    limits = "[floors]\nsolved = 0.3\n[ceilings]\nlatency = 5"
    assert own(AGENT.format(solved=70, seconds=2), "--report=first", thresholds=limits).ret == 0
    assert main(["promote", "first", "--to=prod.json"]) == 0
    assert "Secret" not in Path("prod.json").read_text()
    result = own(
        AGENT.format(solved=solved, seconds=seconds), "--baseline=prod.json", "--report=out"
    )
    run = evalkit.load_results("out")
    assert run.scores.query("verdict != 'passed'").benchmark.tolist() == failed
    assert result.ret == main(["promote", "out", "--to=prod.json"]) == len(failed)
    assert run.items.query("benchmark == 'solved'")["before:value"].mean() == 0.7


def test_a_ceiling_in_the_file_applies(own):
    result = own(AGENT.format(solved=70, seconds=2), thresholds="[ceilings]\nlatency = 2.5")
    assert result.ret == 1
    result.stdout.fnmatch_lines(["latency is 2.99 s (*), above its ceiling of 2.5 s"])


@pytest.mark.parametrize(
    ("thresholds", "message"),
    [
        ("[ceilings]\nlatncy = 9", "ceilings.latncy applies to nothing*Did you mean 'latency'"),
        ("[ceilings]\ns = 9", "ceilings.s applies to nothing"),
        ("[floors.solved]\nacc = 0.1", "names no score of solved*Write solved = 0.1"),
        ("[floors]\nlatency = 1", "Give it a ceiling"),
        ("[floors]\nsolved = 30", "45% is 0.45"),
    ],
)
def test_a_limit_that_would_not_apply_is_never_green(own, thresholds, message):
    result = own(AGENT.format(solved=70, seconds=2), thresholds=thresholds)
    assert result.ret == 1
    result.stdout.fnmatch_lines([f"*{message}*"])


def test_a_limit_for_an_eval_that_was_left_out_is_no_error(own):
    code = AGENT.format(solved=70, seconds=2) + (
        "def test_other(gate):\n    gate(evalkit.record('other', [1]), floor=0.5)"
    )
    assert own(code, "-k", "other", thresholds="[ceilings]\nlatency = 2.5").ret == 0


def test_a_new_kind_of_eval_shows_rightly_everywhere(own, capsys):
    assert own(TYPING.format(slips=1), "--report=runs/1").ret == 0
    result = own(
        TYPING.format(slips=3), "--baseline=runs/1", "--report=runs/2", "--junitxml=junit.xml"
    )
    assert result.ret == 1
    unit = "a word, lower is better"
    result.stdout.re_match_lines(
        [
            r"typing slips worsened by 0.1 a word \(95% interval \+0.08\d+ to \+0.11\d+\), from",
            r"Lost \w+: word \(1 a word to 3 a word\)",
            rf"typing +slips +39 +0.15 \[0.12\d+, 0.17\d+\] +{unit} +failed",
            rf"typing slips +0.15 +{unit} +5 +0.05 +\+0.1 \[.*\] +39/0 .* failed",
        ]
    )
    markdown, page = (Path(f"runs/2/report.{suffix}").read_text() for suffix in ("md", "html"))
    page = re.sub(r' data-column=".*?"', "", page)
    assert f"| typing slips | 0.15 | {unit} | 5 | 0.05 | +0.1 [" in markdown
    assert f"<td>typing slips</td><td>0.15</td><td>{unit}</td>" in page
    assert "<td>a</td><td>19</td><td>0.15</td>" in page
    assert "%" not in markdown.replace("95%", "")
    properties = {entry.get("name"): entry.get("value") for entry in junit("property")}
    assert float(properties["typing slips"]) == pytest.approx(0.15)
    assert float(properties["typing slips delta"]) == pytest.approx(0.1)
    assert [properties[f"typing slips {key}"] for key in ("verdict", "unit")] == [
        "failed",
        "a word",
    ]
    capsys.readouterr()
    assert main(["compare", "runs/1", "runs/2"]) == main(["track", "runs", "--report=curves"]) == 0
    pytest.LineMatcher(capsys.readouterr().out.splitlines()).re_match_lines(
        [
            rf"typing slips +0.05 +0.15 +{unit} +\+0.1 .* failed",
            rf"typing slips +{unit} +0.05\* +0.15!",
            "Best on typing slips: step 1 ",
        ]
    )
    assert "Step 2: 0.15 a word" in Path("curves/report.html").read_text()


@pytest.mark.parametrize("workers", ["-n0", "-n2"])
def test_one_name_in_several_tests_keeps_each_with_its_own_baseline(pytester, workers, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    code = """
        import pytest, evalkit
        @pytest.mark.parametrize("language", [{{"name": "en"}}, {{"name": "de"}}][::{order}])
        def test_agent(gate, language):
            solved = 90 if language["name"] == "en" else {solved}
            gate(evalkit.record("agent", [n < solved for n in range(100)]), floor=0.1)
    """
    for step, solved in ((1, 50), (2, 30)):
        pytester.makepyfile(test_own=code.format(solved=solved, order=(-1) ** step))
        options = ["--baseline=prod.json"] if step == 2 else []
        pytester.runpytest_subprocess(f"--report=runs/{step}", workers, *options)
        main(["promote", f"runs/{step}", "--to=prod.json"])
    scores = evalkit.load_results("runs/2").scores
    assert dict(zip(scores.value, scores.verdict, strict=True)) == {0.3: "failed", 0.9: "passed"}
    assert scores.title.str.startswith("agent (test_agent[language#").all()


def test_a_gated_pool_is_compared_and_tracked(own, capsys):
    code = """
        from evalkit import pool, record
        def test_it(gate):
            gate(pool(record(name, [n < {} for n in range(100)]) for name in "ab"), floor=0.1)
    """
    for step, solved in ((1, 80), (2, 73)):
        own(code.format(solved), f"--report=runs/{step}")
    capsys.readouterr()
    assert main(["compare", "runs/1", "runs/2"]) == main(["track", "runs"]) == 0
    pytest.LineMatcher(capsys.readouterr().out.splitlines()).re_match_lines(
        [r"pooled/all +80.00 +73.00 .* failed", r"pooled/all +80.00\* +73.00!"]
    )


def test_one_item_of_an_unbounded_score_has_an_endless_interval_and_breaks_nothing(own):
    code = "import evalkit\ndef test_it(gate): gate(evalkit.record('x', [7], bounds=None), floor=1)"
    assert (
        own(code, "--report=runs/1").ret
        == own(code, "--baseline=runs/1", "--report=runs/2").ret
        == 0
    )
    assert evalkit.load_results("runs/2").verdicts[0].estimate.high == float("inf")
    assert main(["track", "runs", "--report=curves"]) == 0
