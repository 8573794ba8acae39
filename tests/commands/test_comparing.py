"""Runs by name, and steps by number."""

from pathlib import Path

import pytest

import evalkit
from evalkit import EvalkitError
from evalkit.cli import main
from evalkit.reports.publish import write_report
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
