"""Files that a release wrote still open, gate, and are replaced by promotion."""

import json
import shutil
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import pytest

import evalkit
from evalkit.cli import main
from tests import tiny

STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture
def stored(pytester):
    shutil.copytree(STORED / "v1/project", ".", dirs_exist_ok=True)
    return pytester


def test_every_figure_of_a_version_1_file_is_read(stored):
    for path in (STORED / "v1/results.json", Path("results.json")):
        written, run = json.loads(path.read_text()), evalkit.load_results(path)
        for entry, result in zip(written["results"], run.results, strict=True):
            assert result.scored[list(entry["items"])].to_dict("list") == entry["items"]
            assert result.notes == entry["notes"]
            values = {name: figures["value"] for name, figures in entry["scores"].items()}
            assert {score.metric.name: float(score) for score in result.scores} == values
        explanations = [verdict["explanation"] for verdict in written["verdicts"]]
        assert [verdict.explanation for verdict in run.verdicts] == explanations
        assert (run.scores.verdict == "passed").sum() == 4


def test_a_version_1_baseline_gates_under_todays_names_and_is_replaced(stored):
    assert stored.runpytest("evals.py", "--baseline=baseline.json", "--report=out").ret == 0
    changes = [verdict.comparison for verdict in evalkit.load_results("out").verdicts]
    assert [(change.lost, change.gained) for change in changes] == [(0, 0)] * 4
    assert main(["promote", "out", "--to=baseline.json"]) == 0
    assert json.loads(Path("baseline.json").read_text())["version"] == 2
    assert stored.runpytest("evals.py", "--baseline=baseline.json").ret == 0


def test_version_2_files_open_and_gate(stored):
    run = evalkit.load_results(STORED / "v2/results.json")
    assert sorted(round(12 * verdict.estimate.value, 6) for verdict in run.verdicts) == [
        5,
        8,
        8.5,
        10,
    ]
    assert (
        stored.runpytest("evals.py", f"--baseline={STORED}/v2/baseline.json", "--report=out").ret
        == 0
    )
    changes = [verdict.comparison for verdict in evalkit.load_results("out").verdicts]
    assert [(change.lost, change.gained) for change in changes] == [(0, 0)] * 4


def test_a_version_1_baseline_catches_a_drop(stored):
    Path("evals.py").write_text(Path("evals.py").read_text().replace('"x" * 9', '"x" * 2'))
    result = stored.runpytest("evals.py", "--baseline=baseline.json")
    assert result.ret == 1
    result.stdout.fnmatch_lines(["items-*/duel win_rate dropped 58.33 points*"])


def test_version_1_results_are_promoted_over_the_baseline_they_were_compared_with(stored):
    assert main(["promote", "results.json", "--to=baseline.json"]) == 0
    assert stored.runpytest("evals.py", "--baseline=baseline.json").ret == 0


@pytest.mark.parametrize(("header", "is_comparable"), [("assistant\\n", True), ("<sep>", False)])
def test_a_version_1_score_is_not_compared_if_its_template_was_misread(header, is_comparable):
    chat = f"{{% for m in messages %}}{{{{ m.content ~ '{header}' }}}}{{% endfor %}}"
    model = evalkit.load_model(tiny.model(), tokenizer=tiny.tokenizer(chat=chat))
    now, then = (evalkit.evaluate(model, "starter", limit=4, chat=True) for _ in range(2))
    then.setup = replace(then.setup, from_v1=True, mended=False)
    refused = pytest.raises(evalkit.EvalkitError, match="chat template or window")
    with nullcontext() if is_comparable else refused:
        assert evalkit.compare(now.acc, then.acc).passed


def test_the_files_of_0_2_0_open_gate_and_are_replaced(pytester):
    shutil.copytree(STORED / "v2/project", ".", dirs_exist_ok=True)
    run = evalkit.load_results("results.json")
    assert run.versions["pytest-evalkit"] == "0.2.0"
    values = sorted(verdict.estimate.value for verdict in run.verdicts)
    assert values == pytest.approx([4 / 12, 9 / 12, 66 / 24])
    assert pytester.runpytest("evals.py", "--baseline=baseline.json", "--report=out").ret == 0
    changes = [verdict.comparison for verdict in evalkit.load_results("out").verdicts]
    assert [(change.n, change.lost, change.gained) for change in changes] == [(12, 0, 0)] * 3
    assert main(["promote", "out", "--to=baseline.json"]) == 0
