"""lm-eval's tasks give lm-eval's own values."""

import json
import subprocess
import sys
from pathlib import Path

import lm_eval
import numpy as np
import pytest
import yaml
from lm_eval.loggers import EvaluationTracker
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager

import evalkit
from evalkit import EvalkitError, cli
from evalkit.api import context
from evalkit.gates.keeper import Keeper
from evalkit.gates.thresholds_file import read_thresholds
from evalkit.settings import Settings
from evalkit.tasks.lm_eval import catalogue
from tests import hub, tiny

ROWS = [
    {"text": f"Item {n * 7919} is", "options": ["red", "a blue", "so green"], "gold": n % 3}
    for n in range(30)
]
MEAN = {"aggregation": "mean", "higher_is_better": True}
TASKS = {
    "picks": {
        "output_type": "multiple_choice",
        "doc_to_choice": "options",
        "doc_to_target": "gold",
        "metric_list": [{"metric": name} | MEAN for name in ("acc", "acc_norm")],
    },
    "greedy": {
        "output_type": "loglikelihood",
        "doc_to_target": "{{' ' + options[gold]}}",
        "metric_list": [
            {"metric": "acc"} | MEAN,
            {"metric": "perplexity", "aggregation": "perplexity", "higher_is_better": False},
        ],
    },
    "reads": {
        "output_type": "loglikelihood_rolling",
        "doc_to_text": "",
        "doc_to_target": "{{text * 150}}",
        "metric_list": [{"metric": name} for name in ("bits_per_byte", "word_perplexity")],
    },
    "writes": {
        "output_type": "generate_until",
        "doc_to_target": "{{options[gold]}}",
        "generation_kwargs": {"until": ["e"], "max_gen_toks": 6},
        "metric_list": [{"metric": "exact_match"} | MEAN],
    },
}


@pytest.fixture
def task(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, ROWS)))

    def write(kind, name=None, **changes):
        data = {"data_files": dict.fromkeys(("test", "train"), str(tmp_path / "rows.jsonl"))}
        config = {"task": name or kind, "dataset_path": "json", "dataset_kwargs": data}
        config |= {"test_split": "test", "fewshot_split": "train", "doc_to_text": "text"}
        Path(f"{name or kind}.yaml").write_text(yaml.dump(config | TASKS[kind] | changes))
        return f"lm_eval:{name or kind}.yaml"

    return write


def harness(model, name, **options):
    manager = TaskManager(include_path=".", include_defaults=False)
    model = HFLM(str(model), device="cpu") if isinstance(model, Path) else model
    return lm_eval.simple_evaluate(
        model, tasks=[name], task_manager=manager, bootstrap_iters=0, **options
    )


def replies(logged, name):
    """One list an item, of log-likelihoods or of texts."""
    return [
        [own[0] if isinstance(own, tuple) else own for (own,) in sample["resps"]]
        for sample in logged["samples"][name]
    ]


@pytest.mark.parametrize(
    ("kind", "shots"), [*((kind, None) for kind in TASKS), ("picks", 2), ("writes", 1)]
)
def test_each_kind_of_request(task, checkpoint, kind, shots):
    result = evalkit.evaluate(checkpoint, task(kind), shots=shots)
    logged = harness(checkpoint, kind, num_fewshot=shots)
    through_adapter = harness(evalkit.as_lm_eval(checkpoint), kind, num_fewshot=shots)
    own = [[reply[0] if kind == "reads" else reply for reply in r] for r in result.items.replies]
    for given in (own, replies(through_adapter, kind)):
        for item, expected in zip(given, replies(logged, kind), strict=True):
            assert item == (expected if kind == "writes" else pytest.approx(expected, rel=1e-5))
    figures = {score.metric.name: float(score) for score in result.scores} | result.reported
    assert len(figures) == len(TASKS[kind]["metric_list"])
    for name, value in figures.items():
        assert value == pytest.approx(logged["results"][kind][f"{name},none"], rel=1e-3)


def test_the_greedy_answer_is_known_from_the_cache_too(task, tmp_path):
    tokenizer = tiny.shared_tokenizer()
    folder = tiny.save(tmp_path / "model", tiny.reciting(tokenizer, "s red"))
    for _ in range(2):
        result = evalkit.evaluate(folder, task("greedy"))
        assert result.items.acc.tolist() == [row["gold"] == 0 for row in ROWS]


def test_a_sample_has_the_examples_of_the_full_run(task, checkpoint):
    whole, part = (
        evalkit.evaluate(checkpoint, task("picks"), shots=2, limit=limit) for limit in (None, 5)
    )
    assert len(part.items) == 5
    assert set(part.items.fingerprint) < set(whole.items.fingerprint)


def test_chat_goes_through_the_models_template(task, checkpoint):
    result = evalkit.evaluate(checkpoint, task("picks"), chat=True, shots=1, system="Be right.")
    options = {"apply_chat_template": True, "system_instruction": "Be right.", "num_fewshot": 1}
    expected = replies(harness(checkpoint, "picks", **options), "picks")
    # lm-eval also scores the line break that ends the template's header, in every choice alike.
    assert np.diff(result.items.replies.tolist()) == pytest.approx(np.diff(expected), abs=1e-3)
    assert result.title.endswith("own+1shot+chat+system")


def test_a_group_has_its_tasks_as_categories(task, checkpoint):
    parts = [task("picks", "first"), task("picks", "second", doc_to_text="So {{text}}")]
    ways = [{"metric": "acc", "weight_by_size": True}]
    config = {"group": "both", "task": ["first", "second"], "aggregate_metric_list": ways}
    Path("both.yaml").write_text(yaml.dump(config))
    result = evalkit.evaluate(checkpoint, "lm_eval:both.yaml")
    alone = [float(evalkit.evaluate(checkpoint, part).acc) for part in parts]
    assert result.by_category.acc.tolist() == alone
    assert result.acc == pytest.approx(harness(checkpoint, "both")["results"]["both"]["acc,none"])


def test_a_metric_that_is_no_mean_is_shown_and_cannot_be_gated(task, checkpoint):
    result = evalkit.evaluate(checkpoint, task("greedy"))
    assert f"lm-eval gives {result.reported['perplexity']:.6g}" in " ".join(result.notes)
    with pytest.raises(EvalkitError, match="no mean or ratio"):
        result.score("perplexity")


@pytest.mark.parametrize(
    "change", [{"metadata": {"version": 2}}, {"target_delimiter": "\n"}, {"description": "Pick."}]
)
def test_a_changed_task_does_not_compare(task, checkpoint, change):
    before = evalkit.evaluate(checkpoint, task("picks"))
    assert evalkit.compare(evalkit.evaluate(checkpoint, task("picks")).acc, before.acc).passed
    with pytest.raises(EvalkitError, match=r"task definition|prompt"):
        evalkit.compare(evalkit.evaluate(checkpoint, task("picks", **change)).acc, before.acc)


def test_a_changed_helper_of_the_grader_does_not_compare(task, checkpoint):
    def scored(folder, least):
        Path(folder).mkdir()
        grader = "def grade(doc, results): return {'exact_match': is_long(results[0])}"
        Path(folder, "own.py").write_text(
            f"def is_long(text): return len(text) > {least}\n{grader}"
        )
        task("writes")
        text = Path("writes.yaml").read_text() + "process_results: !function own.grade\n"
        Path(folder, "task.yaml").write_text(text)
        return evalkit.evaluate(checkpoint, f"lm_eval:{folder}/task.yaml").acc

    before = scored("first", 3)
    assert evalkit.compare(scored("same", 3), before).passed
    with pytest.raises(EvalkitError, match="task definition"):
        evalkit.compare(scored("edited", 0), before)


@pytest.mark.parametrize("edited", ["filter", "metric"])
def test_changed_code_that_is_registered_does_not_compare(task, checkpoint, monkeypatch, edited):
    def scored(**letters):
        letter, least = letters.get("filter", "a"), letters.get("metric", "a")

        class Own(lm_eval.api.filter.Filter):
            def apply(self, resps, docs):
                return [letter for _ in resps]

        def metric(references, predictions):
            return float(predictions[0] >= least)

        monkeypatch.setattr("lm_eval.filters.get_filter", lambda name: Own)
        monkeypatch.setattr("lm_eval.api.task.get_metric", lambda *_: metric)
        filters = [{"name": "none", "filter": [{"function": "own"}]}]
        return evalkit.evaluate(checkpoint, task("writes", filter_list=filters), limit=4).acc

    before = scored()
    assert evalkit.compare(scored(), before).passed
    with pytest.raises(EvalkitError, match="task definition"):
        evalkit.compare(scored(**{edited: "b"}), before)


def test_the_runs_sampling_settings_apply_or_are_refused(task, checkpoint):
    def written(**settings):
        with context.using(context.Context(Settings(**settings))):
            return evalkit.evaluate(checkpoint, task("writes"), limit=6).items.replies.tolist()

    assert written() == written(temperature=3, top_p=1e-6) != written(temperature=3)
    with pytest.raises(EvalkitError, match="--samples"):
        written(samples=2)


def test_an_answer_in_a_chat_keeps_its_white_space(task, tmp_path):
    folder = tiny.save(tmp_path / "model", tiny.reciting(tiny.shared_tokenizer(), "\n ok\t</s>"))
    result = evalkit.evaluate(folder, task("writes"), chat=True, limit=2)
    assert result.items.replies.tolist() == [[" ok\t"]] * 2


@pytest.mark.parametrize(
    ("key", "on"),
    [
        *[(key, "whole") for key in ("both", "./both.yaml")],
        *[(key, "first") for key in ("first", "first.yaml", "both.yaml:first")],
    ],
)
def test_a_floor_applies_under_any_name_of_a_task_or_is_an_error(task, checkpoint, key, on):
    task("picks", "first"), task("picks", "second", doc_to_text="So {{text}}")
    Path("both.yaml").write_text(yaml.dump({"group": "both", "task": ["first", "second"]}))
    Path("floors.toml").write_text(f'[floors]\n"lm_eval:{key}".acc = 1\n"lm_eval:frist".acc = 1')
    thresholds = read_thresholds(Path("floors.toml"))
    result = evalkit.evaluate(checkpoint, "lm_eval:both.yaml")
    (verdict,) = Keeper(thresholds).unasked(result, [])
    assert (verdict.status, verdict.scope or "whole") == ("failed", on)
    assert "frist" in thresholds.strays([result])[-1]


def test_code_is_refused_before_it_is_imported(task, checkpoint):
    Path("helpers.py").write_text("open('imported', 'w')\ndef load(): dict(trust_remote_code=True)")
    for settings, message in (("unsafe_code: true\n", "model writes"), ("", "trust-remote-code")):
        name = task("writes")
        with Path("writes.yaml").open("a") as file:
            file.write(f"{settings}custom_dataset: !function helpers.load\n")
        with pytest.raises(EvalkitError, match=message):
            evalkit.evaluate(checkpoint, name)
    assert not Path("imported").exists()


def test_a_setting_that_evalkit_lacks_is_an_error(task, checkpoint):
    with pytest.raises(EvalkitError, match="num_beams"):
        evalkit.evaluate(checkpoint, task("writes", generation_kwargs={"num_beams": 4}))


def test_early_stopping_scores_a_part(task, checkpoint):
    with context.using(context.Context(Settings(early_stop=True))):
        result = evalkit.evaluate(checkpoint, task("picks"))
    assert result.partial
    assert result.acc == float(evalkit.evaluate(checkpoint, task("picks")).acc)


def test_shipped_tasks_from_a_partial_copy_with_an_index_built_once(
    checkpoint, tmp_path, monkeypatch
):
    catalogue._index.cache_clear()
    rows = [{"goal": f"Goal {n}", "sol1": "one", "sol2": "two", "label": n % 2} for n in range(4)]
    hub.write(tmp_path, "baber/piqa", None, validation=rows)
    result = evalkit.evaluate(checkpoint, "lm_eval:piqa", data_dir=tmp_path)
    expected = tiny.text_log_likelihood(tiny.model(), "Question: Goal 0\nAnswer:", " one")
    assert result.items.replies[0][0] == pytest.approx(expected, abs=1e-3)
    catalogue._index.cache_clear()
    monkeypatch.setattr(catalogue.TaskIndex, "build", None)
    with pytest.raises(EvalkitError, match="examples"):
        evalkit.evaluate(checkpoint, "lm_eval:piqa", shots=1, data_dir=tmp_path)
    with pytest.raises(EvalkitError, match="Did you mean 'hellaswag'"):
        evalkit.evaluate(checkpoint, "lm_eval:helaswag")
    for name in ("humaneval", "mbpp"):
        with pytest.raises(EvalkitError, match="model writes"):
            evalkit.evaluate(checkpoint, f"lm_eval:{name}")


def test_other_runs_do_not_import_it(checkpoint):
    code = "import evalkit, sys; evalkit.evaluate(sys.argv[1], 'starter', limit=5)\n"
    subprocess.run(
        [sys.executable, "-c", f"{code}assert 'lm_eval' not in sys.modules", checkpoint], check=True
    )


def test_compare_reads_its_logs(task, checkpoint, tmp_path, capsys):
    task("picks")
    right = []
    for name, model in (("a", checkpoint), ("b", tiny.save(tmp_path / "b", tiny.model(seed=3)))):
        tracker = EvaluationTracker(output_path=f"logs-{name}")
        logged = harness(model, "picks", evaluation_tracker=tracker)
        samples = logged.pop("samples")
        right.append([sample["acc"] for sample in samples["picks"]])
        tracker.save_results_aggregated(logged, samples)
        tracker.save_results_samples("picks", samples["picks"])
    capsys.readouterr()
    cli.main(["compare", "logs-a", "logs-b"])
    row = next(line for line in capsys.readouterr().out.splitlines() if "picks" in line)
    assert all(f"{sum(own) / len(ROWS) * 100:.2f}" in row for own in right)


def test_logs_of_other_settings_or_of_two_models_are_not_one_run(task, checkpoint, capsys):
    def log(folder, name, model, **options):
        tracker = EvaluationTracker(output_path=folder)
        logged = harness(checkpoint, name, evaluation_tracker=tracker, **options)
        samples = logged.pop("samples")
        tracker.general_config_tracker.model_name = model
        tracker.save_results_aggregated(logged, samples)
        tracker.save_results_samples(name, samples[name])

    task("writes"), task("picks")
    log("long", "writes", "one", limit=3)
    log("short", "writes", "one", limit=3, gen_kwargs={"max_gen_toks": 1})
    capsys.readouterr()
    cli.main(["compare", "long", "short"])
    assert "not comparable" in capsys.readouterr().out
    log("long", "picks", "another", limit=3)
    assert cli.main(["compare", "long", "short"]) == 1
    assert "of another and one" in capsys.readouterr().err


def test_a_floor_for_some_shots_is_an_error_in_a_group_that_mixes_them(task, checkpoint):
    task("picks", "first", num_fewshot=1), task("picks", "second", num_fewshot=2)
    Path("both.yaml").write_text(yaml.dump({"group": "both", "task": ["first", "second"]}))
    Path("floors.toml").write_text('[floors]\n"lm_eval:first"."own+1shot".acc = 1')
    result = evalkit.evaluate(checkpoint, "lm_eval:both.yaml", limit=8)
    assert result.setup.prompt == "own+mixedshot"
    with pytest.raises(EvalkitError, match="is for one number of shots"):
        list(Keeper(read_thresholds(Path("floors.toml"))).unasked(result, []))


@pytest.mark.parametrize("seed", ["random_seed", "numpy_random_seed", "torch_random_seed"])
def test_a_scripts_seed_decides_the_samples(task, checkpoint, seed):
    how = {"until": [], "max_gen_toks": 6, "do_sample": True, "temperature": 1}
    task("writes", generation_kwargs=how)
    first, other, again = (
        replies(harness(evalkit.as_lm_eval(checkpoint), "writes", limit=4, **{seed: n}), "writes")
        for n in (1, 2, 1)
    )
    assert first == again != other
