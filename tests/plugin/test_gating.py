"""Every way to fail exits non-zero and shows in JUnit; passing runs can be promoted."""

import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

import evalkit
from evalkit.cli import main


def junit(tag):
    return ElementTree.parse("junit.xml").findall(f".//{tag}")


@pytest.fixture
def promoted(evals):
    assert evals("--report=first").ret == 0
    assert main(["promote", "first/results.json", "--to", "prod.json"]) == 0
    Path("evals/thresholds.toml").write_text("")


@pytest.mark.parametrize("workers", ["-n0", "-n2"])
def test_a_drop_fails_everywhere_and_cannot_be_promoted(
    evals, promoted, ruined, workers, monkeypatch
):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "step.md")
    Path("step.md").write_text("earlier\n")
    result = evals(
        "--baseline=prod.json", "--report=out", "--junitxml=junit.xml", workers, model=ruined
    )
    assert result.ret == 1
    messages = sorted(failure.text.splitlines() for failure in junit("failure"))
    assert [lines[0].split(" dropped ")[0] for lines in messages] == [
        "exam/cloze acc",
        "pooled/all acc",
    ]
    starts = [
        "exam/cloze acc dropped *95% interval*",
        "* items lost and 0 gained*detectable*",
        "Worst categories:*",
        "Lost *Secret*",
    ]
    pytest.LineMatcher(messages[0]).fnmatch_lines(starts, consecutive=True)
    properties = {entry.get("name"): entry.get("value") for entry in junit("property")}
    assert properties["exam/cloze acc verdict"] == "failed"
    run = evalkit.load_results("out")
    assert float(properties["exam/cloze acc"]) == run.scores.value[0] < 0.9
    assert (run.status, len(run.results), run.model.name) == ("failed", 1, str(ruined))
    assert Path("step.md").read_text() == "earlier\n\n" + Path("out/report.md").read_text()
    before = Path("prod.json").read_bytes()
    assert main(["promote", "out", "--to", "prod.json"]) == 1
    assert Path("prod.json").read_bytes() == before


def test_an_identical_copy_passes_and_is_promoted(evals, promoted, checkpoint):
    shutil.copytree(checkpoint, "copy")
    assert evals("--baseline=prod.json", "--report=out", "--no-score-cache", model="copy").ret == 0
    assert main(["promote", "out", "--to", "prod.json"]) == 0
    assert evalkit.load_results("prod.json").model.name == "copy"
    assert "Secret" not in Path("prod.json").read_text()


def test_another_dtype_is_allowed_and_shown(evals, promoted):
    Path("evals/thresholds.toml").write_text("[regression]\ntolerance = 0.2")
    result = evals("--baseline=prod.json", "--dtype=bfloat16")
    assert result.ret == 0
    result.stdout.fnmatch_lines(
        ["The baseline ran in float32 on cpu, and this run in bfloat16 on cpu."]
    )


def test_a_checkpoint_as_the_baseline(evals, checkpoint, ruined):
    Path("evals/thresholds.toml").write_text("")
    result = evals("--baseline", checkpoint, "-n2", model=ruined)
    assert result.ret == 1
    result.stdout.fnmatch_lines(["exam/cloze acc dropped * from 100.00% to *"])


def test_early_stop_is_marked_partial_everywhere_and_not_promoted(evals, capsys):
    Path("evals/thresholds.toml").write_text("[floors]\nacc = 0.5")
    result = evals("--early-stop", "--report=out", "--junitxml=junit.xml")
    assert result.ret == 0
    assert len(evalkit.load_results("out").items) < 100
    files = [Path("junit.xml"), Path("out/report.md"), Path("out/report.html")]
    assert all(
        "of 300, partial" in text for text in [result.stdout.str(), *map(Path.read_text, files)]
    )
    assert evalkit.load_results("out").scores.partial.all()
    assert main(["promote", "out", "--to", "prod.json"]) == 1
    assert "stopped early" in capsys.readouterr().err
    evals("--baseline=out").stdout.fnmatch_lines(["*is partial: its run stopped early*"])


def test_early_stop_scores_in_full_what_no_gate_settles(evals):
    Path("evals/thresholds.toml").write_text("")
    evals("--early-stop", "--report=out")
    assert len(evalkit.load_results("out").items) == 300


def first_fifty():
    Path("exam.json").write_text(json.dumps(json.loads(Path("exam.json").read_text())[:50]))
    return []


def changed_gold():
    rows = json.loads(Path("exam.json").read_text())
    for row in rows[:31]:
        row["answer"] = "A" if row["answer"] != "A" else "B"
    Path("exam.json").write_text(json.dumps(rows))
    return []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (first_fifty, "different items*300 there, 50 here"),
        (lambda: ["--prompts=type0_letter"], "no entry for exam/type0_letter acc"),
        (changed_gold, "different gold labels"),
        (lambda: ["--benchmarks=mmlu", "--data-dir=nowhere"], "hf download cais/mmlu"),
        (lambda: ["--dtype=float31"], "Did you mean 'float32'"),
    ],
)
def test_a_fault_in_a_test_fails_it_without_a_traceback(evals, promoted, options, message):
    result = evals("--baseline=prod.json", "--junitxml=junit.xml", *options())
    assert result.ret == 1
    assert junit("failure") + junit("error")
    result.stdout.fnmatch_lines([f"*{message}*"])
    assert ".py:" not in result.stdout.str().partition("= evalkit =")[0]


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--baseline=missing.json", "Cannot read missing.json"),
        ("--baseline=exam.json", "not an evalkit results file"),
        ("--baseline=", "--baseline is empty"),
        ("--limit=0", "whole number from 1"),
        ("--limit=ten", "whole number from 1"),
        ("--report=exam.json/out", "Cannot write in"),
        ("--thresholds=missing.toml", "missing.toml"),
    ],
)
def test_a_fault_in_the_settings_stops_the_run_before_any_scoring(
    evals, forward_calls, option, message
):
    result = evals(option)
    assert (result.ret, forward_calls) == (pytest.ExitCode.USAGE_ERROR, [])
    result.stderr.fnmatch_lines([f"*{message}*"])


def test_no_model_is_never_green(project):
    result = project.runpytest("evals")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*need --model X*"])
    result = project.runpytest_subprocess("evals", "-n1", "--junitxml=junit.xml")
    assert result.ret != 0
    assert "need --model X" in junit("error")[0].text


def test_a_baseline_that_nothing_was_compared_with_is_never_green(evals, promoted):
    Path("evals/test_benchmarks.py").write_text("def test_nothing(model): pass")
    result = evals("--baseline=prod.json")
    assert result.ret == 1
    result.stdout.fnmatch_lines(["Nothing was compared with the baseline*"])


def test_an_interrupted_run_keeps_its_scores_and_is_not_promoted(project, checkpoint, capsys):
    Path("evals/test_z.py").write_text("def test_ctrl_c(): raise KeyboardInterrupt")
    options = ["evals", f"--model={checkpoint}", "--benchmarks=exam.json", "--prompts=cloze"]
    assert project.runpytest(*options, "--report=out", no_reraise_ctrlc=True).ret == 2
    run = evalkit.load_results("out")
    assert (run.status, len(run.results)) == ("interrupted", 1)
    assert main(["promote", "out", "--to", "prod.json"]) == 1
    assert "was interrupted" in capsys.readouterr().err


def test_track_runs_the_evals_over_checkpoints_in_step_order(project, checkpoint, ruined, capsys):
    shutil.copytree(checkpoint, "run/checkpoint-9")
    shutil.copytree(ruined, "run/checkpoint-10")
    pytest_arguments = ["evals", "--benchmarks=exam.json", "--prompts=cloze"]
    assert main(["track", "run", "--report", "curves", "--", *pytest_arguments]) == 0
    scored = capsys.readouterr().out
    assert "Best on exam/cloze acc: step 9 " in scored
    assert "degrades from step 10" in scored
    assert main(["track", "curves"]) == 0
    assert capsys.readouterr().out == scored
