"""What a run collects, and what it says of each score."""

import json
from pathlib import Path

import pytest

import evalkit
from evalkit.backends.store import cache_path
from evalkit.backends.transformers import loading
from tests import tiny
from tests.data.test_public import gpqa

OWN_TESTS = """
import pytest, evalkit
@pytest.fixture
def result(model):
    return evalkit.evaluate(model, "exam.json", prompt="cloze")
def test_it(result):
    {}
"""


def own_test(project, model, body, *options):
    Path("test_own.py").write_text(OWN_TESTS.format(body))
    result = project.runpytest("test_own.py", "--model", model, "--report=out", *options)
    return result, evalkit.load_results("out")


@pytest.mark.parametrize("body", ["assert result.acc >= 0.95", "assert 0.95 <= result.acc"])
def test_a_failed_assert_is_explained_and_collected(project, ruined, body):
    result, run = own_test(project, ruined, body)
    result.stdout.fnmatch_lines(
        [
            "E * is false for exam/cloze acc",
            "E *(95% interval * to *, n = 300)",
            "E *Missed *Secret*(picked ???, gold ???)",
        ]
    )
    assert (result.ret, run.status) == (1, "failed")
    assert run.scores.verdict.tolist() == ["failed", "ungated", "ungated"]


@pytest.mark.parametrize(
    ("body", "verdict"),
    [
        ("assert result.acc >= 0.95", "passed"),
        ("assert all(score > 0.5 for score in [result.acc])", "passed"),
        ("assert result.acc >= 0.95; print()\n    assert False", "passed"),
        ("print(result.acc)", "ungated"),
        ("if result.acc >= 0.95: print('good')", "ungated"),
    ],
)
def test_only_an_assert_gates(project, checkpoint, body, verdict):
    assert own_test(project, checkpoint, body)[1].scores.verdict[0] == verdict


def test_a_gate_with_nothing_to_apply_is_ungated_never_passed(evals):
    Path("evals/thresholds.toml").write_text("")
    result = evals()
    assert "passed" not in result.stdout.str().lower()
    result.stdout.fnmatch_lines(["exam *ungated*", "UNGATED: no floor*", "*2 ungated*"])
    Path("evals/thresholds.toml").write_text("required = true")
    assert evals().ret == 1


def test_the_default_run_has_a_table_a_spread_and_hints(project, checkpoint, monkeypatch):
    loads = []
    load = loading.load_engine
    monkeypatch.setattr(
        "evalkit.backends.transformers.loading.load_engine",
        lambda spec: loads.append(spec) or load(spec),
    )
    assert project.runpytest("evals", "--model", checkpoint, "--collect-only").ret == 0
    assert not loads
    result = project.runpytest("evals", "--model", checkpoint, "--limit=30", "--no-score-cache")
    assert len(loads) == 1
    assert not cache_path().exists()
    result.stdout.re_match_lines(
        [
            r"benchmark +prompt +n +acc +acc_norm +chance +verdict",
            *(
                rf"starter +{prompt} +30 "
                for prompt in ("type0", "type2", "type5", "type0_letter", "cloze")
            ),
            r"Overall acc is .* over 5 prompts, with a spread of",
            r".*not shown to be better than chance",
            r"The reward-model evals were deselected. Add --reward-model",
            r".*add --benchmarks all",
        ]
    )


def test_overall_is_the_mean_over_benchmarks_whatever_their_size(evals):
    result = evals("--benchmarks=exam.json,starter", "--report=out")
    mean = evalkit.load_results("out").scores.query("metric == 'acc'").value.mean()
    result.stdout.re_match_lines([rf"overall +cloze +{mean * 100:.2f}"])


def test_results_say_what_produced_them(evals, checkpoint, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    evals("--report=out", "--shots=1", "--chat")
    text = Path("out/results.json").read_text()
    stored = json.loads(text)
    assert (stored["format"], stored["version"]) == ("evalkit-results", 2)
    digest = evalkit.load_model(checkpoint).info.digest
    assert stored["model"].pop("template")
    assert stored["model"] == {
        "served_name": "",
        "is_pinned": True,
        "name": str(checkpoint),
        "digest": digest,
        "dtype": "float32",
        "device": "cpu",
    }
    assert {"torch", "transformers", "pytest-evalkit"} <= stored["versions"].keys()
    (result,) = stored["results"]
    assert result["setup"]["prompt"] == "cloze+1shot+chat"
    assert result["setup"]["fingerprints"].keys() == {"items", "text", "gold", "prompt"}
    assert len(evalkit.load_results("out").items) == 300
    assert "hf_secret" not in text


def test_gpqas_text_stays_out_of_everything(evals, project):
    gpqa(project.path / "hub", range(30))
    Path("evals/thresholds.toml").write_text("[floors]\nacc = 1.0")
    result = evals(
        "--benchmarks=gpqa", "--data-dir=hub", "--report=out", "--junitxml=out/junit.xml"
    )
    result.stdout.fnmatch_lines(["Missed r*(text withheld)*"])
    assert "Secret" not in result.stdout.str() + "".join(
        p.read_text() for p in Path("out").iterdir()
    )


def test_progress_shows_through_capture(project, checkpoint):
    project.makeconftest("from evalkit import progress\nprogress.QUIET_SECONDS = 0")
    result = project.runpytest_subprocess("evals", "--model", checkpoint, "--prompts=cloze")
    result.stderr.re_match_lines([r"starter/cloze: \d+% of 800 requests, \d+:\d\d:\d\d left"])


def test_the_shipped_reward_evals(evals, tmp_path):
    judge = tiny.save(tmp_path, tiny.classifier(num_labels=2))
    result = evals(
        "--reward-model",
        judge,
        "--reward-attributes=helpful=1,verbose=-0.5",
        "--limit=6",
        "--max-new-tokens=8",
    )
    result.stdout.re_match_lines(
        [
            r"data +score +n +value +unit +chance +pick longer +verdict",
            r"starter_answers +win_rate +6 ",
            r"starter_answers +mean_score +6 ",
            r"starter_pairs +acc +6 ",
            r"Reward model consistency",
            r"Reward model length bias",
        ]
    )


def test_a_users_test_that_needs_a_reward_model_is_a_usage_error(pytester):
    pytester.makepyfile("def test_it(reward_model): pass")
    result = pytester.runpytest()
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*need --reward-model X*"])


@pytest.mark.parametrize("prompts", ["type0,type0_letter", "type0_letter,type0"])
def test_a_run_reads_the_letters_off_the_whole_answers(evals, forward_calls, monkeypatch, prompts):
    def run(prompts):
        monkeypatch.setenv("EVALKIT_CACHE_DIR", prompts)
        forward_calls.clear()
        evals(f"--prompts={prompts}", "--limit=20", "--report=out")
        letters = evalkit.load_results("out").items.query("prompt == 'type0_letter'")
        return sum(tokens.numel() for tokens in forward_calls), letters.loglikelihoods.sum()

    fed, letters = run(prompts)
    assert fed == run("type0")[0]
    assert letters == pytest.approx(run("type0_letter")[1], abs=1e-4)
