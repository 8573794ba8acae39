"""A real GPU gives the processor's answers."""

import copy

import pytest
import torch
import transformers

import evalkit
from evalkit.backends.transformers.budget import Budget
from tests import tiny
from tests.backends.test_families import FAMILIES, PROMPTS, WAYS, seq2seq
from tests.train.test_callback import KEY, TEXTS, Reporter

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

PASSAGE = "".join(f"{n * 7919 % 1000}," for n in range(100))
PAIRS = [
    (PASSAGE[:cut] + q, a) for cut in (3, 40, 300) for q in "xy" for a in ("n", "nay", "not so")
]


def wrapped(built):
    return evalkit.load_model(built, tokenizer=tiny.shared_tokenizer())


def of_family(name):
    return tiny.model(name.partition("/")[0], **FAMILIES[name])


def pairs_for(name):
    return PAIRS[:12] if name == "llama/dynamic" else PAIRS


@pytest.mark.parametrize("name", FAMILIES)
def test_float32_answers_are_the_processors(name, monkeypatch):
    for module in ("decoding", "copying"):
        monkeypatch.setattr(f"evalkit.backends.transformers.{module}._LEAST_SAVING", 8)

    def texts(model):
        how = {"max_new_tokens": 12, "chat": False}
        return [model.generate(PROMPTS, temperature=heat, top_p=0.9, **how) for heat in (0, 1)]

    processor, model = wrapped(of_family(name)), wrapped(of_family(name).cuda())
    assert model.backend.engine.way == processor.backend.engine.way
    expected, expected_texts = processor.loglikelihood(pairs_for(name)), texts(processor)
    for budget in (model.backend.engine.budget, Budget(37, 8, answers=3)):
        model.backend.engine.budget = budget
        assert model.loglikelihood(pairs_for(name)) == pytest.approx(expected, abs=1e-3)
        assert texts(model) == expected_texts


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("name", ["llama", "mistral", "gemma2", "olmoe", "gpt_oss", "qwen3_5_text"])
def test_sixteen_bits_share_prompts_and_stay_near_float32(name, dtype, monkeypatch):
    monkeypatch.setattr("evalkit.backends.transformers.decoding._LEAST_SAVING", 8)
    built = of_family(name).to(dtype)
    exact, model = wrapped(copy.deepcopy(built).float()), wrapped(built.cuda())
    assert model.backend.engine.way == WAYS[name]
    assert model.loglikelihood(PAIRS) == pytest.approx(exact.loglikelihood(PAIRS), rel=0.02)
    own, expected = (one.generate(PROMPTS, max_new_tokens=3, chat=False) for one in (model, exact))
    assert sum(map(str.__eq__, own, expected, strict=True)) >= len(PROMPTS) - 2


def test_a_checkpoint_goes_to_the_gpu_in_its_own_dtype(tmp_path):
    info = evalkit.load_model(tiny.save(tmp_path, tiny.model().bfloat16())).backend.info
    assert (info.device, info.dtype) == ("cuda", "bfloat16")


def test_rewards_perplexity_and_divergence_are_the_processors(tmp_path):
    def numbers(device):
        model, other = (wrapped(tiny.model(seed=seed).to(device)) for seed in (0, 1))
        head = tiny.classifier().to(device)
        judge = evalkit.load_reward_model(head, tokenizer=tiny.shared_tokenizer())
        t5 = copy.deepcopy(seq2seq("t5", d_ff=48, d_kv=8)).to(device)
        return [
            *judge.score(["Hi"] * 2, ["Yo", "No"]),
            *wrapped(t5).loglikelihood(PAIRS[:6]),
            float(evalkit.perplexity(model, TEXTS, 64).bits_per_byte),
            float(evalkit.divergence(model, other, TEXTS).kl),
            float(evalkit.divergence(model, model, TEXTS).kl),
        ]

    assert numbers("cuda") == pytest.approx(numbers("cpu"), abs=1e-3)


@pytest.mark.parametrize("name", ["llama", "stablelm"])
def test_running_out_of_memory_changes_no_answer(name, request):
    prompts = [f"{n} {'long prompt ' * 60}" for n in range(64)]
    pairs = [(prompt, answer) for prompt in prompts for answer in ("xy", "zz")]
    built = tiny.model(name, intermediate_size=4096).cuda()
    roomy, scorer, writer = (wrapped(built) for _ in range(3))
    numbers, texts = roomy.loglikelihood(pairs), roomy.generate(prompts, max_new_tokens=8)
    torch.cuda.empty_cache()
    request.addfinalizer(lambda: torch.cuda.set_per_process_memory_fraction(1.0))
    allowed = torch.cuda.memory_reserved() + 2**27
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    assert scorer.loglikelihood(pairs) == pytest.approx(numbers, abs=1e-3)
    assert writer.generate(prompts, max_new_tokens=8) == texts
    for model in (scorer, writer):
        assert model.backend.engine.budget.tokens < roomy.backend.engine.budget.tokens


def test_the_callback_leaves_training_alone_and_logs_what_the_checkpoint_scores(tmp_path):
    def trained(*callbacks):
        arguments = transformers.TrainingArguments(
            tmp_path, max_steps=6, logging_steps=1, bf16=True, save_strategy="no", report_to=[]
        )
        reporter = Reporter()
        trainer = transformers.Trainer(
            tiny.model(attention_dropout=0.3),
            arguments,
            train_dataset=[dict.fromkeys(("input_ids", "labels"), [5 + n] * 8) for n in range(64)],
            processing_class=tiny.shared_tokenizer(),
            data_collator=transformers.default_data_collator,
            callbacks=[reporter, *callbacks],
        )
        trainer.train()
        trainer.save_model(tmp_path / "saved")
        return [logs for _, logs in reporter.logged]

    alone, beside = trained(), trained(evalkit.EvalCallback(["starter"], 4, prompt="cloze"))
    losses = [[logs["loss"] for logs in run if "loss" in logs] for run in (alone, beside)]
    assert losses[1] == pytest.approx(losses[0], abs=1e-5)
    saved = evalkit.evaluate(tmp_path / "saved", "starter", "cloze")
    assert [logs[KEY] for logs in beside if KEY in logs][-1] == pytest.approx(float(saved.acc))
