"""EvalCallback scores a live model, and changes nothing about its training."""

import os
import random
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import evalkit
from evalkit import EvalCallback, EvalkitError
from evalkit.backends.transformers.live import LiveIdentity
from evalkit.cli import main
from tests import tiny
from tests.outcomes import right

ROOT = Path(__file__).parents[2]
TEXTS = [f"{n * 7919} is {'abc' * n}" for n in range(1, 13)]
KEY = "eval_starter/cloze/acc"


class Reporter(transformers.TrainerCallback):
    def __init__(self):
        self.logged = []

    def on_log(self, args, state, control, logs, **_):
        self.logged.append((state.global_step, dict(logs)))


def trainer(folder, *callbacks, built=None, **settings):
    defaults = {"max_steps": 6, "logging_steps": 1, "learning_rate": 1e-3, "save_strategy": "no"}
    arguments = transformers.TrainingArguments(
        folder, use_cpu=True, disable_tqdm=True, report_to=[], **defaults | settings
    )
    rows = [dict.fromkeys(("input_ids", "labels"), [5 + n % 7] * 8) for n in range(64)]
    return transformers.Trainer(
        built or tiny.model(attention_dropout=0.3),
        arguments,
        train_dataset=rows,
        processing_class=tiny.shared_tokenizer(),
        data_collator=transformers.default_data_collator,
        callbacks=list(callbacks),
    )


def reading(model):
    evalkit.perplexity(model, TEXTS, 64)


def drawing(model):
    random.random(), np.random.rand(), torch.rand(1)
    evalkit.record("own", [1, 0])


def steps_in(folder):
    return sorted(int(own.parent.name[5:]) for own in folder.glob("evalkit/*/results.json"))


@pytest.mark.parametrize("bf16", [False, True])
def test_it_logs_what_a_checkpoint_would_score_and_leaves_training_alone(tmp_path, bf16):
    def trained(*callbacks):
        reporter = Reporter()
        own = trainer(tmp_path, reporter, *callbacks, bf16=bf16)
        own.train()
        losses = [(step, logs["loss"]) for step, logs in reporter.logged if "loss" in logs]
        return own, reporter, (losses, random.random(), np.random.rand(), own.model.training)

    *_, alone = trained()
    own, reporter, beside = trained(EvalCallback(["starter", drawing], 4, prompt="cloze", limit=20))
    assert beside == alone
    assert len(alone[0]) == 6
    scores = {step: logs[KEY] for step, logs in reporter.logged if KEY in logs}
    assert list(scores) == [0, 4, 6] == [e["step"] for e in own.state.log_history if KEY in e]
    assert {type(value) for value in scores.values()} == {float}
    own.save_model(tmp_path / "saved")
    saved = evalkit.evaluate(tmp_path / "saved", "starter", "cloze", limit=20)
    live = evalkit.load_results(tmp_path / "evalkit/step-6").items.query("benchmark == 'starter'")
    assert np.array(live.loglikelihoods.tolist()) == pytest.approx(
        np.array(saved.items.loglikelihoods.tolist()), abs=1e-3
    )
    assert scores[6] == saved.acc


def test_no_weights_are_hashed_and_track_reads_the_steps(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(LiveIdentity, "_weights", None)
    trainer(tmp_path, EvalCallback(["starter", reading], 2, limit=12)).train()
    trainer(tmp_path, EvalCallback(["starter", reading], 3, limit=12), max_steps=3).train()
    assert steps_in(tmp_path) == [0, 3]
    capsys.readouterr()
    assert main(["track", str(tmp_path)]) == 0
    assert "bits_per_byte" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("rate", "options", "end"),
    [(0.5, {}, 2), (0.5, {"patience": 2}, 4), (0.5, {"stop": False}, 6), (1e-7, {}, 6)],
)
def test_it_stops_a_run_that_has_degraded(tmp_path, rate, options, end):
    callback = EvalCallback(reading, 2, **{"stop": True} | options)
    own = trainer(tmp_path, callback, learning_rate=rate)
    own.train()
    assert (own.state.global_step, callback.stopped_at) == (end, end if end < 6 else None)
    assert callback.last.status == ("failed" if rate > 0.1 else "passed")
    assert callback.passed == (rate < 0.1)


def test_a_stored_baseline_and_floors(tmp_path):
    trainer(tmp_path / "a", EvalCallback(reading, 9), max_steps=1).train()
    worse = tiny.model()
    worse.lm_head.weight.data *= 3
    callback = EvalCallback(reading, 2, baseline=tmp_path / "a/evalkit/step-0", stop=True)
    trainer(tmp_path / "b", callback, built=worse).train()
    assert callback.stopped_at == 2
    (floors := tmp_path / "floors.toml").write_text(
        f'[models."{tmp_path}/c/*".floors.starter]\nacc_norm = 0.99'
    )
    callback = EvalCallback("starter", 2, limit=9, baseline=None, thresholds=floors, stop=True)
    trainer(tmp_path / "c", callback).train()
    assert callback.stopped_at == 2
    with pytest.raises(EvalkitError, match="nothing to hold"):
        trainer(tmp_path / "under_no_section", callback).train()


def test_its_results_are_not_written_over(tmp_path):
    with pytest.raises(EvalkitError, match="one folder"):
        trainer(tmp_path, EvalCallback(reading), EvalCallback(drawing)).train()
    trainer(tmp_path, EvalCallback(reading), save_strategy="steps", save_steps=6).train()
    assert main(["track", str(tmp_path), f"--report={tmp_path}/evalkit"]) == 1
    assert steps_in(tmp_path) == [0, 6]
    assert main(["compare", f"{tmp_path}/evalkit/step-0", str(tmp_path)]) == 0


def test_a_resumed_run_is_still_held_to_its_start(tmp_path):
    settings = {"learning_rate": 0.5, "save_strategy": "steps", "save_steps": 2}
    trainer(tmp_path, EvalCallback(reading, 2), **settings).train()
    callback = EvalCallback(reading, 2, stop=True)
    trainer(tmp_path, callback, **settings).train(str(tmp_path / "checkpoint-2"))
    assert (callback.stopped_at, steps_in(tmp_path)) == (4, [0, 2, 4])
    with pytest.raises(EvalkitError, match="no scores from its start"):
        elsewhere = EvalCallback(reading, 2, output=tmp_path / "other")
        trainer(tmp_path, elsewhere, **settings).train(str(tmp_path / "checkpoint-2"))


def test_a_resumed_run_keeps_its_failures_and_takes_no_other_attempts_start(tmp_path):
    settings = {"learning_rate": 0.5, "save_strategy": "steps", "save_steps": 2}
    trainer(tmp_path, EvalCallback(reading, 2), **settings).train()
    callback, saved = EvalCallback(reading, 2, stop=True, patience=2), f"{tmp_path}/checkpoint-2"
    trainer(tmp_path, callback, **settings).train(saved)
    assert callback.stopped_at == 4
    damaged = transformers.AutoModelForCausalLM.from_pretrained(saved)
    trainer(tmp_path, EvalCallback(reading), built=damaged, max_steps=1).train()
    with pytest.raises(EvalkitError, match="another attempt"):
        trainer(tmp_path, callback, **settings).train(saved)


class Meddler(transformers.TrainerCallback):
    """Spoils the model at step 3, and then either ends the training or mends the model."""

    def __init__(self, stops):
        self.stops = stops

    def on_step_end(self, args, state, control, model, **_):
        model.lm_head.weight.data *= {3: 8, 4: 1 / 8}.get(state.global_step, 1)
        control.should_training_stop |= self.stops and state.global_step == 3


@pytest.mark.parametrize("stops", [True, False], ids=["ended early", "best loaded"])
def test_passed_is_of_the_weights_that_training_leaves(tmp_path, capsys, stops):
    callback = EvalCallback(reading, 2)
    own = trainer(tmp_path, Meddler(stops), callback, learning_rate=1e-7)
    if not stops:
        own.eval_dataset = own.train_dataset[:2]
        best = {"metric_for_best_model": "loss", "greater_is_better": True}
        every_step = {"eval_strategy": "steps", "save_strategy": "steps", "save_steps": 1}
        vars(own.args).update(best | every_step, eval_steps=1, load_best_model_at_end=True)
    own.train()
    assert evalkit.load_results(tmp_path / "evalkit/step-2").status == "passed"
    assert steps_in(tmp_path) == ([0, 2, 3] if stops else [0, 2, 3, 4, 6])
    assert not callback.passed and callback.last.model.name.endswith("at step 3")
    assert main(["compare", f"{tmp_path}/evalkit/step-0", str(tmp_path)]) == 0
    assert "at step 3" in " ".join(capsys.readouterr().out.split())
    with pytest.raises(EvalkitError, match=r"such as .*evalkit/step-3\.$"):
        EvalCallback(reading, baseline=tmp_path / "evalkit")


def test_a_best_step_that_was_never_saved_is_not_the_one_left(tmp_path):
    callback = EvalCallback(reading, 3)
    own = trainer(tmp_path, Meddler(False), callback, learning_rate=1e-7)
    own.eval_dataset = own.train_dataset[:2]
    best = {"metric_for_best_model": "loss", "greater_is_better": True}
    steps = {"eval_strategy": "steps", "eval_steps": 1, "save_strategy": "steps", "save_steps": 2}
    vars(own.args).update(best | steps, load_best_model_at_end=True)
    # Step 2 is the best until step 3, which has no checkpoint.
    losses = {2: 1.0, 3: 2.0}
    own.evaluate = lambda **_: {"eval_loss": losses.get(own.state.global_step, 0.0)}
    own.train()
    assert own.state.best_model_checkpoint.endswith("checkpoint-2")
    assert callback.passed and callback.last.model.name.endswith("at step 2")
    assert evalkit.load_results(tmp_path / "evalkit/step-3").status == "failed"


def test_a_training_that_crashed_has_no_final_step(tmp_path, capsys):
    class Crash(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            assert state.global_step < 5

    trainer(tmp_path, EvalCallback(reading), max_steps=2).train()
    with pytest.raises(AssertionError):
        trainer(tmp_path, EvalCallback(reading, 2), Crash()).train()
    assert main(["compare", f"{tmp_path}/evalkit/step-0", str(tmp_path)]) == 0
    assert "Its last scored step is shown, 4." in " ".join(capsys.readouterr().out.split())


def test_no_baseline_is_replaced_by_the_training_that_is_held_to_it(tmp_path):
    def files():
        return {own: own.read_bytes() for own in folder.rglob("*") if own.is_file()}

    folder, settings = tmp_path / "evalkit", {"save_strategy": "steps", "save_steps": 2}
    for _ in range(2):
        trainer(tmp_path, EvalCallback(reading, 2), **settings).train()
    (tmp_path / "link").symlink_to(folder / "step-6")
    before, saved = files(), str(tmp_path / "checkpoint-2")
    for name in ("step-0", "step-6/results.json", "step-6/previous-results.json", "../link"):
        with pytest.raises(EvalkitError, match="would replace the baseline"):
            trainer(tmp_path, EvalCallback(reading, baseline=folder / name)).train()
    second = EvalCallback(reading, baseline=folder / "step-6", output=tmp_path / "second")
    with pytest.raises(EvalkitError, match="would replace the baseline"):
        trainer(tmp_path, EvalCallback(reading), second).train()
    with pytest.raises(EvalkitError, match="would replace the baseline"):
        trainer(tmp_path, EvalCallback(reading, baseline=folder / "step-4")).train(saved)
    assert files() == before
    trainer(tmp_path, EvalCallback(reading, baseline=folder / "step-2")).train(saved)
    assert files()[folder / "step-2/results.json"] == before[folder / "step-2/results.json"]


@pytest.mark.parametrize(
    ("choose", "gated"),
    [
        (lambda a, b: None, {"acc": 3}),
        (lambda a, b: b, {"acc": 3}),
        (lambda a, b: a.acc_norm, {"acc_norm": 1, "acc": 1}),
        (lambda a, b: (a.acc_norm, b), {"acc_norm": 1, "acc": 1}),
        (lambda a, b: {"a": a.acc_norm, "b": [b.acc_norm, b.acc_norm]}, {"acc_norm": 3}),
        (lambda a, b: evalkit.pool([a.acc_norm, b.acc_norm]), {"acc_norm": 1}),
        (lambda a, b: (own.gold_probability for own in (a, b)), {"gold_probability": 3}),
    ],
)
def test_the_scores_that_a_function_returns_are_the_ones_gated(tmp_path, choose, gated):
    def both(model):
        return choose(*(evalkit.evaluate(model, "starter", own) for own in ("cloze", "type0")))

    callback = EvalCallback(both, limit=6)
    trainer(tmp_path, callback, max_steps=1).train()
    compared = [own for own in callback.last.verdicts if own.comparison is not None]
    assert Counter(verdict.estimate.metric.name for verdict in compared) == gated


def test_a_function_returns_nothing_that_only_seems_gated(tmp_path):
    earlier = evalkit.record("earlier", [1, 0])
    refused = {
        "returned a float": lambda _: float(evalkit.record("own", [1, 0])),
        "returned earlier": lambda _: [evalkit.record("own", [1, 0]), earlier],
    }
    for message, function in refused.items():
        with pytest.raises(EvalkitError, match=message):
            trainer(tmp_path, EvalCallback(function)).train()


@pytest.mark.parametrize("baseline", [None, "start"])
def test_it_says_why_nothing_passed(tmp_path, capsys, baseline):
    callback = EvalCallback(reading, baseline=baseline)
    trainer(tmp_path, callback, max_steps=1, learning_rate=1e-7).train()
    assert callback.passed == bool(baseline)
    assert ("no baseline or threshold checked" in capsys.readouterr().err) == (not baseline)


def test_track_says_when_the_best_step_has_no_weights(tmp_path, capsys):
    def tracked():
        assert main(["track", str(tmp_path / "evalkit")]) == 0
        return " ".join(capsys.readouterr().out.split())

    counts = iter([0, 3, 9, 5])

    def peaking(_):
        return evalkit.record("own", right(next(counts), 10))

    own = trainer(tmp_path, EvalCallback(peaking, 1), max_steps=3)
    own.train()
    assert "No checkpoint of step 2 was found" in tracked()
    own.save_model(tmp_path / "checkpoint-1")
    assert f"that has one is 1 ({tmp_path}/checkpoint-1)" in tracked()
    own.save_model()
    assert f"that has one is 3 ({tmp_path})" in tracked()
    own.save_model(tmp_path / "checkpoint-2")
    assert "No checkpoint" not in tracked()


def test_a_fault_stops_a_run_at_once_or_else_counts_as_a_failure(tmp_path, capsys):
    with pytest.raises(EvalkitError, match="no file"):
        trainer(tmp_path, EvalCallback("missing.csv")).train()
    with pytest.raises(EvalkitError, match="computed no score"):
        trainer(tmp_path, EvalCallback(lambda model: 0.5)).train()
    for stop, end in ((False, 6), (True, 2)):
        values = iter([[1, 0]])
        callback = EvalCallback(lambda _, own=values: evalkit.record("x", next(own)), 2, stop=stop)
        assert trainer(tmp_path, callback).train().global_step == end
        assert (callback.last, callback.passed) == (None, False)
    assert main(["track", str(tmp_path)]) == 0
    assert "Step 2 could not be scored" in capsys.readouterr().out
    assert main(["compare", f"{tmp_path}/evalkit/step-0", str(tmp_path)]) == 1
    assert "has no scores to compare" in capsys.readouterr().err


def two_processes(folder):
    """Run by each process of the next test."""
    rank = int(os.environ["RANK"])
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)

    def counted(model):
        with Path(folder, "scored").open("a") as file:
            file.write(str(rank))
        reading(model)

    callback = EvalCallback(counted, 2, stop=True, patience=2)
    trainer(folder, callback, learning_rate=0.5, ddp_backend="gloo").train()
    assert callback.stopped_at == 4
    with pytest.raises(EvalkitError, match="no file"):
        trainer(
            folder, EvalCallback("missing.csv", output=f"{folder}/x"), ddp_backend="gloo"
        ).train()
    torch.distributed.destroy_process_group()


def test_two_processes_score_once_and_stop_together(tmp_path):
    code = f"from tests.train.test_callback import *; two_processes({str(tmp_path)!r})"
    shared = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "OMP_NUM_THREADS": "1"}
    shared |= {
        "MASTER_ADDR": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    }
    processes = [
        subprocess.Popen(
            [sys.executable, "-c", code],
            cwd=ROOT,
            env=os.environ | shared | {"RANK": rank, "LOCAL_RANK": rank},
        )
        for rank in "01"
    ]
    try:
        assert [process.wait(180) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    assert ((tmp_path / "scored").read_text(), steps_in(tmp_path)) == ("000", [0, 2, 4])
