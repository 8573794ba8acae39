import json
import random
import shutil
import subprocess
import sys
from importlib.util import find_spec

import pytest
import torch
import transformers
from safetensors.torch import load_file

import evalkit
from evalkit.backends.transformers.encoder import TokenizerEncoder
from evalkit.cli import main
from evalkit.train import mcqa, reward
from tests import hub, tiny

SHORT = '{% set score = "letter" %}{{ options }} {{ question }}:'


def write(path, rows):
    path.write_text(json.dumps(list(rows)))
    return path


def questions(path, numbers):
    """The question's last character says which letter is right."""
    return write(
        path,
        (
            {
                "question": f"{n**3} {'wxyz'[n % 4]}",
                "choices": list("pqrs"),
                "answer": "ABCD"[n % 4],
            }
            for n in numbers
        ),
    )


def preferences(path, count):
    """Answers that end in "!" are better, whatever their length."""
    word = random.Random(0).randrange
    return write(
        path,
        (
            {"prompt": f"Q{n // 2}", "chosen": f"{word(999)}!", "rejected": f"{word(999)}?"}
            for n in range(count)
        ),
    )


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    built = transformers.AutoModelForCausalLM.from_config(tiny.model().config)
    return tiny.save(tmp_path_factory.mktemp("start"), built)


def train(recipe, model, data, output, *options):
    arguments = [recipe, "--model", model, "--data", data, "--output", output, *options]
    return main(["train", *map(str, arguments)])


QUICK = ["--learning-rate=3e-3", "--batch-size=16", "--gradient-accumulation=1"]


@pytest.mark.parametrize("family", ["llama", "bloom"])
def test_the_loss_equals_one_from_the_full_logits(tmp_path, family):
    built, tokenizer = tiny.model(family), tiny.shared_tokenizer()
    items = evalkit.load_benchmark(questions(tmp_path / "q.json", [1, 99, 2222, 3]))
    renderer = evalkit.load_prompt("type0_letter")
    rows = mcqa.questions(items, renderer, TokenizerEncoder(tokenizer, None))
    assert len({len(row.prompt) for row in rows}) > 2
    expected = []
    for item in items:
        logits = built(torch.tensor([tokenizer.encode(renderer(item).context)])).logits[0, -1]
        expected.append(-logits[tokenizer.encode(" A B C D")].log_softmax(0)[item.answer].item())
    assert mcqa.row_losses(built, mcqa.collate(rows)).tolist() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("count", [64, 71])
def test_accumulation_gives_the_same_update_as_one_batch(start, tmp_path, count, monkeypatch):
    # A GPU would round to bfloat16, and its optimiser to eight bits.
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda: False)
    monkeypatch.setattr("evalkit.train.fitting.find_spec", lambda name: None)
    data = questions(tmp_path / "q.json", range(count))
    # With this epsilon the update is proportional to the gradient, so a wrong scale would show.
    shared = [
        "--epochs=1",
        "--warmup=0",
        "--learning-rate=1",
        "--adam-epsilon=1",
        f"--prompt={SHORT}",
    ]
    train("mcqa", start, data, tmp_path / "a", *shared)
    train(
        "mcqa", start, data, tmp_path / "b", *shared, "--batch-size=64", "--gradient-accumulation=1"
    )
    before, a, b = (
        load_file(f / "model.safetensors") for f in (start, tmp_path / "a", tmp_path / "b")
    )
    assert max((a[name] - before[name]).abs().max() for name in a) > 1e-3
    torch.testing.assert_close(a, b, atol=1e-5, rtol=0)


def test_mcqa_teaches_a_rule_and_resumes(start, tmp_path, capsys):
    data, unseen = (
        questions(tmp_path / "q.json", range(256)),
        questions(tmp_path / "u.json", range(300, 400)),
    )
    output, options = tmp_path / "run", [*QUICK, "--epochs=8", f"--prompt={SHORT}"]
    assert train("mcqa", start, data, output, *options) == 0
    before, after = (evalkit.evaluate(model, unseen, SHORT).acc for model in (start, output))
    assert before < 0.5
    assert after > 0.95

    finished = {name: w.clone() for name, w in load_file(output / "model.safetensors").items()}
    shutil.rmtree(output / "checkpoint-128")
    (output / "checkpoint-96/trainer_state.json").unlink()
    (output / "model.safetensors").unlink()
    assert train("mcqa", start, data, output, *options) == 0
    assert "Resuming from " + str(output / "checkpoint-64") in capsys.readouterr().out
    torch.testing.assert_close(load_file(output / "model.safetensors"), finished)
    assert train("mcqa", start, data, output, *options, "--seed=1") == 1
    assert "holds a run with another seed" in capsys.readouterr().err


def test_reward_teaches_a_rule_and_holds_out_whole_prompts(start, tmp_path, capsys):
    data, output = preferences(tmp_path / "p.json", 240), tmp_path / "run"
    assert train("reward", start, data, output, *QUICK, "--epochs=4") == 0
    assert "Training on 192 pairs, with 48 held out" in capsys.readouterr().out
    unseen = evalkit.load_preferences(output / "held_out.jsonl")
    assert len({item.prompt for item in unseen}) == 24
    judge = evalkit.load_reward_model(output)
    assert evalkit.evaluate_reward(judge, unseen).acc > 0.95

    built = transformers.AutoModelForSequenceClassification.from_pretrained(output)
    rows = reward.pairs(unseen, TokenizerEncoder(tiny.shared_tokenizer(), None))
    trained_on = (-reward.row_losses(built, reward.collate(rows, built.config.pad_token_id))).exp()
    scored = evalkit.evaluate_reward(judge, unseen).items.gold_probability
    assert trained_on.tolist() == pytest.approx(scored.tolist(), abs=1e-4)


def test_a_named_benchmark_trains_on_its_training_split_with_the_defaults(start, tmp_path, capsys):
    rows = hub.arc_rows("train", 6) + hub.arc_rows("three", 2, "ABC")
    hub.write(tmp_path, "allenai/ai2_arc", "ARC-Easy", train=rows, test=hub.arc_rows("test", 30))
    assert train("mcqa", start, "arc_easy", tmp_path / "run", "--data-dir", tmp_path) == 0
    said = capsys.readouterr().out
    assert "Dropped 2 of 8 questions" in said
    has_eight_bits = torch.cuda.is_available() and find_spec("bitsandbytes")
    assert ("Using plain AdamW" in said) == (not has_eight_bits)
    used = json.loads((tmp_path / "run/evalkit-training.json").read_text())
    expected = {"learning_rate": 1e-5, "batch_size": 2, "gradient_accumulation": 32, "seed": 42}
    expected |= {
        "epochs": 2,
        "warmup": 0.04,
        "adam_beta1": 0.9,
        "adam_beta2": 0.999,
        "adam_epsilon": 1e-8,
    }
    assert {key: used[key] for key in expected} == expected


def test_faults_are_found_before_training(start, tmp_path, capsys):
    data = questions(tmp_path / "q.json", range(4))
    two_tokens = tiny.save(tmp_path / "two", own_tokenizer=tiny.tokenizer(merges=[]))
    two_choices = write(
        tmp_path / "c.json", [{"question": "q", "choices": ["x", "y"], "answer": "A"}]
    )
    all_ties = write(tmp_path / "t.json", [{"prompt": "q", "a": "x", "b": "y", "label": "tie"}])
    faults = {
        "' A' is 2 tokens": ("mcqa", two_tokens, data),
        "no question with exactly four choices": ("mcqa", start, two_choices),
        "It has no training split": ("mcqa", start, "gpqa"),
        "Use its train split": ("mcqa", start, "arc_easy:split=test"),
        "needs untied pairs": ("reward", start, all_ties),
    }
    for message, arguments in faults.items():
        assert train(*arguments, tmp_path / "run") == 1
        assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()
    assert train("mcqa", start, data, start) == 1
    assert "is not empty" in capsys.readouterr().err


def test_evaluation_imports_no_training_code(checkpoint):
    # numpy imports pytest wherever it can, so that one is made to fail.
    script = f"""
import sys
sys.modules["pytest"] = None
import evalkit
evalkit.evaluate({str(checkpoint)!r}, "starter", limit=2)
assert not {{"evalkit.train", "transformers.trainer", "ray"}} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_a_full_disk_is_one_line(checkpoint, tmp_path, monkeypatch, capsys):
    def full(*args, **options):
        raise RuntimeError("I/O error: No space left on device (os error 28)")

    monkeypatch.setattr(transformers.PreTrainedModel, "save_pretrained", full)
    data = questions(tmp_path / "q.json", range(16))
    assert train("mcqa", checkpoint, data, tmp_path / "out", "--epochs=1", *QUICK) != 0
    assert "Free some space" in capsys.readouterr().err
