"""Results files, promotion, comparison and tracking."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import evalkit
from evalkit import EvalkitError
from evalkit.cli import main
from evalkit.runs.baselines import baseline_digest
from evalkit.runs.files import results_text
from evalkit.runs.promotion import promote
from evalkit.runs.tracking import track
from evalkit.writing import write_atomically
from tests.outcomes import accuracy, duel, right, run

STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture
def saved(tmp_path):
    def saved(own, name="results.json"):
        write_atomically(tmp_path / name, results_text(own))
        return tmp_path / name

    return saved


def test_version_1_files_open_whole_and_still_match_todays_data(checkpoint):
    results, baseline = (
        evalkit.load_results(STORED / "v1" / n) for n in ("results.json", "baseline.json")
    )
    assert (results.status, len(results.items), len(results.verdicts)) == ("passed", 12 * 4, 4)
    assert sorted(baseline.scores.value) == pytest.approx(sorted(results.scores.value), abs=1e-4)
    assert baseline_digest(baseline) == baseline_digest(results)
    today = evalkit.evaluate(checkpoint, STORED / "questions.jsonl", "cloze").acc
    assert evalkit.compare(today, *baseline.as_baseline.counterparts(today)).n == 12


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:200], "is damaged"),
        (lambda text: text.replace('"question": [', '"qu": ['), "is damaged"),
        (lambda text: text.replace('"acc": [1.0', '"acc": [null'), "is damaged"),
        (lambda text: text.replace('"version": 2', '"version": 3'), "Upgrade pytest-evalkit"),
        (lambda text: '{"results": {}}', "not an evalkit results file"),
    ],
)
def test_a_corrupt_foreign_or_newer_file(saved, damage, message):
    path = saved(run(accuracy(right(3, 5))))
    path.write_text(damage(path.read_text()))
    with pytest.raises(EvalkitError, match=message):
        evalkit.load_results(path)


def test_a_baseline_is_small_sorted_and_the_same_each_time(saved, tmp_path):
    results = [accuracy(right(700, 1000), name) for name in "ba"]
    promote(saved(run(*results)), tmp_path / "new/one.json")
    promote(saved(replace(run(*results[::-1]), created="later")), tmp_path / "new/two.json")
    text = (tmp_path / "new/one.json").read_text()
    assert text == (tmp_path / "new/two.json").read_text()
    assert [entry["setup"]["benchmark"] for entry in json.loads(text)["results"]] == ["a", "b"]
    # For each item: its fingerprint and three values, twice, and its id once.
    assert len(text) < 1000 * (2 * (8 + 3) + 4) + 4000


def test_promotions_refusals(saved, tmp_path):
    a, b = (accuracy(right(7, 10), name) for name in "ab")
    prod = tmp_path / "prod.json"
    promote(saved(run(a, b)), prod)
    before = prod.read_bytes()
    compared = {"name": "prod.json", "digest": baseline_digest(run(a, b))}
    a, b = (accuracy(right(7, 10), name, model="next") for name in "ab")
    refused = {
        "failed": run(a, b, status="failed"),
        "was interrupted": run(a, b, status="interrupted"),
        "passed no gate": replace(run(a, b), verdicts=[]),
        "lacks b/cloze acc": replace(run(a), baseline=compared),
        "has no comparison for a/cloze acc": replace(run(a, b), baseline=compared),
        "was not compared": run(a, b),
        "was not compared with": replace(run(a, b), baseline=compared | {"digest": "older"}),
    }
    for reason, own in refused.items():
        with pytest.raises(EvalkitError, match=reason):
            promote(saved(own), prod)
    with pytest.raises(EvalkitError, match="holds a run's results"):
        promote(saved(run(a, b)), saved(run(a, b), "other.json"))
    assert prod.read_bytes() == before


def test_a_full_disk_leaves_the_old_file(saved, tmp_path, monkeypatch):
    path = saved(run(accuracy([1])))
    before = path.read_bytes()

    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(EvalkitError, match="No space left"):
        saved(run(accuracy([0])))
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [before]


def curve(*counts):
    return track([(100 * n, run(accuracy(right(count, 1000)))) for n, count in enumerate(counts)])


def test_the_best_step_its_ties_and_where_degradation_begins():
    (found,) = curve(400, 600, 598, 597, 500, 300).curves
    assert (found.best, found.tied, found.degrades_at) == (1, [2, 3], 4)
    assert curve(600, 400, 599).curves[0].degrades_at is None


@pytest.mark.parametrize(
    ("wins", "accurate", "characters", "sign"),
    [
        (80, 500, 100, "accuracy has fallen"),
        (80, 600, 200, "answers have grown"),
        (80, 600, 100, None),
        (50, 500, 200, None),
    ],
)
def test_over_optimisation(wins, accurate, characters, sign):
    start = run(accuracy(right(600, 1000)), duel(right(50, 100)))
    end = run(accuracy(right(accurate, 1000)), duel(right(wins, 100), characters))
    warnings = track([(0, start), (9, end)]).warnings
    assert [sign in warning for warning in warnings] == ([True] if sign else [])


def test_generated_answers_count_towards_the_best_step():
    def step(choices, sums):
        rows = [{"prompt": f"{n}?", "answer": "1"} for n in range(100)]
        written = evalkit.evaluate_answers(list(map(str, right(sums, 100))), rows, "number")
        return run(accuracy(right(choices, 100)), written)

    lead = track([(1, step(90, 100)), (2, step(100, 0))]).curves[0]
    assert (lead.best, list(map(float, lead.scores))) == (0, [0.95, 0.5])


def test_reading_results_needs_no_torch(saved, tmp_path):
    saved(run(accuracy(right(90, 100)), accuracy([1], "gone")), "step-1.json")
    saved(run(accuracy(right(60, 100)), accuracy([1], "gone")), "step-2.json")
    script = """
import sys
sys.modules.update(torch=None, transformers=None)
from evalkit.cli import main
files = ["step-1.json", "step-2.json"]
assert main(["compare", *files]) == main(["track", *files, "--report=out"]) == 0
assert main(["promote", files[0], "--to=p.json"]) == 0
"""
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    pytest.LineMatcher(output.splitlines()).re_match_lines(
        [
            r"exam/cloze acc +90.00 +60.00 +-30.00 .* 30/0 .* failed",
            r"exam/cloze acc degrades from step 2",
        ]
    )


def test_a_fault_is_one_line_and_a_non_zero_exit(capsys):
    assert main(["compare", "missing.json", "other.json"]) == 1
    assert capsys.readouterr().err.startswith("evalkit: Cannot read missing.json")
