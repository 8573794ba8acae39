"""Results with outcomes of our choosing, and no model."""

from evalkit import Item
from evalkit.data.dataset import Dataset
from evalkit.gates.verdict import Verdict
from evalkit.provenance import ModelInfo, Setup
from evalkit.runs.run import Run
from evalkit.scores.choices import ChoiceResult
from evalkit.scores.duel import DuelResult


def _measured(kind, rows, name, model="m", question="q", clusters=None, **fingerprints):
    items = Dataset(
        name,
        (
            Item(f"{question}{n}", "xy", 0, id=str(n), category="ab"[n % 2], cluster=f"{name}{c}")
            for n, c in enumerate(range(len(rows)) if clusters is None else clusters)
        ),
    )
    label = ("choices", "cloze") if kind is ChoiceResult else ("duel", "duel")
    info = ModelInfo(model, model, "float32", "cpu")
    setup = Setup(label[0], name, label[1], info, items.fingerprints() | fingerprints)
    return kind.measure(setup, items, lambda wanted: [rows[n] for n in wanted], can_wait=True)


def accuracy(values, name="exam", **options):
    fixed = {"answer": 0, "chance": 0.5}
    rows = [
        dict.fromkeys(ChoiceResult.row_metrics, float(value))
        | fixed
        | {"prediction": int(value < 1)}
        for value in values
    ]
    return _measured(ChoiceResult, rows, name, **options)


def duel(wins, characters=100, **options):
    fixed = {"answer_chars": characters, "reference_chars": 100, "longer_acc": 0.5}
    rows = [dict.fromkeys(DuelResult.row_metrics, float(win)) | fixed for win in wins]
    return _measured(DuelResult, rows, "prompts", **options)


def right(count, total):
    return [1] * count + [0] * (total - count)


def run(*results, status="passed"):
    verdicts = [Verdict.on(result.score(result.metrics[0]), "passed") for result in results]
    return Run(
        status, "2027-01-01", results[0].setup.model, results=list(results), verdicts=verdicts
    )
