"""A few checks on real weights, which are downloaded from the Hub."""

import pytest
import torch
import transformers

import evalkit
from evalkit.data.source import bundled
from evalkit.gates.gate import check
from evalkit.gates.thresholds_file import read_thresholds
from tests import tiny

INSTRUCT = "HuggingFaceTB/SmolLM2-135M-Instruct"


def pretrained(name, auto="AutoModelForCausalLM"):
    built = getattr(transformers, auto).from_pretrained(name, dtype=torch.float32)
    return built, transformers.AutoTokenizer.from_pretrained(name)


def test_smollm_equals_its_own_forward_pass_and_generation():
    built, tokenizer = pretrained(INSTRUCT)
    model = evalkit.load_model(INSTRUCT, "cpu")
    context, choices = evalkit.load_prompt("type5")(evalkit.load_benchmark("starter")[0])
    expected = [tiny.text_log_likelihood(built, context, choice, tokenizer) for choice in choices]
    assert model.loglikelihood([(context, c) for c in choices]) == pytest.approx(expected, abs=1e-3)
    turns = [{"role": "user", "content": "What is the capital of France?"}]
    inputs = tokenizer.apply_chat_template(turns, add_generation_prompt=True, return_tensors="pt")
    new = built.generate(**inputs, max_new_tokens=12, do_sample=False)[
        0, inputs["input_ids"].shape[1] :
    ]
    answers = model.generate([turns, "Hello there, how are you today?"], max_new_tokens=12)
    assert answers[0] == tokenizer.decode(new, skip_special_tokens=True).strip()


def test_the_shipped_floor_passes_smollm_and_fails_a_damaged_copy():
    built, tokenizer = pretrained(INSTRUCT)
    with torch.no_grad():
        for layer in built.model.layers[:8]:
            layer.mlp.down_proj.weight.zero_()
    thresholds = read_thresholds(bundled("evals") / "thresholds.toml")
    built.name_or_path = "damaged"
    models = INSTRUCT, evalkit.load_model(built, tokenizer=tokenizer)
    scores = [evalkit.evaluate(model, "starter", "cloze").acc for model in models]
    verdicts = [check(score, thresholds.criteria(score)) for score in scores]
    assert [verdict.status for verdict in verdicts] == ["passed", "failed"]


def test_flan_t5_equals_its_own_forward_pass():
    built, tokenizer = pretrained("google/flan-t5-small", "AutoModelForSeq2SeqLM")
    context, answers = "Question: What colour is the sky?\nAnswer:", [" blue", " a shade of green"]
    expected = []
    for answer in answers:
        labels = torch.tensor([tokenizer.encode(answer, add_special_tokens=False)])
        loss = built(**tokenizer(context, return_tensors="pt"), labels=labels).loss
        expected.append(-loss.item() * labels.numel())
    model = evalkit.load_model("google/flan-t5-small", "cpu")
    assert model.loglikelihood([(context, a) for a in answers]) == pytest.approx(expected, abs=1e-3)
    own = built.generate(**tokenizer(context, return_tensors="pt"), max_new_tokens=8)
    assert model.generate([context], max_new_tokens=8) == tokenizer.batch_decode(
        own, skip_special_tokens=True
    )


def test_a_cross_encoder_equals_its_own_forward_pass():
    name = "cross-encoder/ms-marco-MiniLM-L6-v2"
    built, tokenizer = pretrained(name, "AutoModelForSequenceClassification")
    prompt, answers = "How many legs has a spider?", ["Spiders have eight legs.", "It is sunny."]
    expected = [built(**tokenizer(prompt, a, return_tensors="pt")).logits.item() for a in answers]
    scores = evalkit.load_reward_model(name, device="cpu").score([prompt] * 2, answers)
    assert scores == pytest.approx(expected, abs=1e-3)


def test_the_shipped_ceiling_passes_eight_bits_and_fails_six():
    thresholds = read_thresholds(bundled("evals") / "thresholds.toml")
    statuses = []
    for bits in (8, 6):
        built, tokenizer = pretrained(INSTRUCT)
        for weight in (own.data for own in built.model.layers.parameters() if own.ndim == 2):
            step = weight.abs().amax(1, keepdim=True) / (2 ** (bits - 1) - 1)
            weight.copy_((weight / step).round() * step)
        model = evalkit.load_model(built, tokenizer=tokenizer)
        kl = evalkit.divergence(model, INSTRUCT, "starter_text").kl
        statuses.append(check(kl, thresholds.criteria(kl)).status)
    assert statuses == ["passed", "failed"]
