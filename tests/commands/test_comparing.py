"""Runs by name, and steps by number."""

import re
from pathlib import Path

import pytest

import evalkit
from evalkit import EvalkitError
from evalkit.cli import main
from evalkit.reports.publish import write_report
from evalkit.runs.run import Run
from evalkit.runs.tracking import in_step_order
from tests.outcomes import accuracy, right, run


@pytest.fixture
def runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, count in (("base", 80), ("w8", 80), ("w4", 40)):
        extra = [accuracy([1], "later")] if name == "w4" else []
        write_report(run(accuracy(right(count, 100), model=name), *extra), Path("runs", name))


def test_one_table_of_named_runs_in_each_format(runs, capsys):
    assert main(["compare", "runs/base", "runs/w8/results.json", "runs/w4", "--report=out"]) == 0
    pytest.LineMatcher(capsys.readouterr().out.splitlines()).re_match_lines(
        [
            r"score +base +w8 +w4",
            r"exam/cloze acc +80.00 +80.00 \(\+0.00 \[.*\]\) +40.00 \(-40.00 \[.*\]\) failed",
            r"later/cloze acc +100.00 \(not comparable\)",
            r"3 of 6 comparable scores got worse from the baseline, base, to w4",
        ]
    )
    assert "| score | base | w8 | w4 |" in Path("out/report.md").read_text()
    assert "<th>w4</th>" in Path("out/report.html").read_text()


def test_a_runs_own_report_is_not_replaced(runs):
    before = Path("runs/w4/report.html").read_bytes()
    assert main(["compare", "runs/base", "runs/w4", "--report=runs/w4"]) == 1
    assert Path("runs/w4/report.html").read_bytes() == before


@pytest.mark.parametrize("had_results", [False, True])
def test_a_run_with_no_scores_is_noted(runs, capsys, had_results):
    if had_results:
        write_report(run(accuracy([1])), Path("runs/nan"))
    write_report(Run("failed", reasons=["It scored nothing."]), Path("runs/nan"))
    assert main(["compare", "runs/base", "runs/nan", "runs/w8"]) == 0
    output = " ".join(capsys.readouterr().out.split())
    assert "exam/cloze acc 80.00 80.00" in output
    assert "; no scores from nan" in output
    assert re.search(r"nan has no scores\. .*scored nothing", output)
    assert main(["compare", "runs/nan", "runs/base", "runs/w8"]) == 1


@pytest.fixture
def steps(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for step in (1, 2):
        write_report(run(accuracy(right(step, 10))), Path(f"x/evalkit/step-{step}"))


def test_tracks_arguments_need_a_checkpoint(steps, capsys):
    assert main(["track", "x", "--", "evals/", "--benchmarks", "starter"]) == 1
    assert "there are only results here" in capsys.readouterr().err


def test_each_command_keeps_the_others_pages(steps):
    track, compare = ["track", "x"], ["compare", "x/evalkit/step-1", "x"]
    assert main([*track, "--report=out"]) == 0
    for command in (compare, track):
        pages = {name: Path("out", name).read_text() for name in ("report.md", "report.html")}
        assert main([*command, "--report=out"]) == 0
        assert {name: Path(f"out/previous-{name}").read_text() for name in pages} == pages


def test_one_promoted_result_is_singular(runs, capsys):
    assert main(["promote", "runs/base", "--to=prod.json"]) == 0
    assert "with 1 result." in capsys.readouterr().out


def test_a_comparison_names_both_sides():
    new, old = (accuracy(right(n, 100), model=name).acc for name, n in (("new", 40), ("old", 80)))
    swapped = repr(evalkit.compare(old, new))
    assert "against the baseline (new), the candidate (old) rose 40.00 points" in swapped


@pytest.mark.parametrize(
    ("name", "step"),
    [
        *[(name, 500) for name in ("checkpoint-500", "500", "7b_500", "step500-tokens4B")],
        *[(name, None) for name in ("w4", "int8", "Q4_0", "w4a16", "llama-4bit", "8-bit", "lr0.5")],
    ],
)
def test_a_step_is_no_other_number(tmp_path, name, step):
    (file := tmp_path / f"{name}.json").touch()
    if step:
        assert in_step_order([file]) == [(step, file)]
    else:
        with pytest.raises(EvalkitError, match="evalkit compare"):
            in_step_order([file])
