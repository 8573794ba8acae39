"""Placement and recovery on make-believe cards."""

import pytest
import torch
from accelerate import dispatch_model

import evalkit
from evalkit.backends.transformers.budget import Budget
from evalkit.backends.transformers.checkpoint import Checkpoint
from tests import tiny
from tests.backends.test_families import FAMILIES, WAYS
from tests.backends.test_loading import edit_json
from tests.cards import cards, on_a_card

PAIRS = [(f"{'Examples. ' * 9}Why {n}?", answer) for n in (1, 22) for answer in (" because", " no")]
PROMPTS = [context for context, _ in PAIRS]


def wrapped(built):
    return evalkit.load_model(built, tokenizer=tiny.shared_tokenizer())


def on_two_cards(built):
    places = {name: "cuda:0" for name, _ in built.model.named_children() if name != "layers"}
    places |= {"layers.0": "cuda:0", "layers.1": "cuda:1", list(built.model._modules)[2]: "cuda:1"}
    head = "lm_head" if hasattr(built, "lm_head") else "score"
    places = {f"model.{name}": card for name, card in places.items()} | {head: "cuda:1"}
    return dispatch_model(
        built, places, main_device="cuda:0", skip_keys=built._skip_keys_device_placement
    )


def test_the_cards_refuse_what_real_ones_would():
    with cards():
        one, other = (torch.ones(2, dtype=torch.long, device=f"cuda:{n}") for n in (0, 1))
        for misuse in (lambda: one + other, lambda: one[other], one.numpy):
            with pytest.raises((RuntimeError, TypeError)):
                misuse()


@pytest.mark.parametrize("place", [on_a_card, on_two_cards])
@pytest.mark.parametrize("name", ["llama", "gemma2", "stablelm"])
def test_answers_are_those_of_the_processor(name, place, monkeypatch):
    monkeypatch.setattr("evalkit.backends.transformers.decoding._LEAST_SAVING", 8)

    def answers(place):
        model = wrapped(place(tiny.model(name, tie_word_embeddings=False, **FAMILIES[name])))
        head = place(tiny.classifier(name, **FAMILIES[name]))
        judge = evalkit.load_reward_model(head, tokenizer=tiny.shared_tokenizer())
        assert model.backend.engine.way == WAYS[name]
        numbers = [*model.loglikelihood(PAIRS), *judge.score(["Hi"] * 2, ["Yo", "No"])]
        return numbers, model.generate(PROMPTS, max_new_tokens=5, temperature=1, top_p=0.9)

    numbers, texts = answers(lambda built: built)
    with cards():
        assert answers(place) == (pytest.approx(numbers, abs=1e-4), texts)


@pytest.mark.parametrize("name", ["llama", "stablelm"])
def test_less_memory_than_was_reported_changes_no_answer(name):
    def answers(model):
        prompts = [f"{n} {'long prompt ' * 20}" for n in range(16)]
        texts = model.generate(prompts, max_new_tokens=8)
        return texts, pytest.approx(
            model.loglikelihood([(p, a) for p in prompts for a in ("xy", "zz")]), abs=1e-4
        )

    texts, numbers = answers(wrapped(tiny.model(name)))
    with cards() as card:
        model = wrapped(on_a_card(tiny.model(name)))
        card.capacity = card.used + 5 * 2**20
        got_texts, got_numbers = answers(model)
    assert (got_texts, got_numbers.expected) == (texts, numbers)
    assert card.shortages


def test_a_float32_head_is_not_copied_whole_where_that_would_not_fit():
    built = tiny.model(vocab_size=2**16, hidden_size=128).bfloat16()
    expected = wrapped(built).loglikelihood(PAIRS[:2])
    room = int(1.5 * built.lm_head.weight.nbytes)
    with cards(reported_free=room) as card:
        on_a_card(built)
        card.capacity = card.used + room
        assert wrapped(built).loglikelihood(PAIRS[:2]) == pytest.approx(expected, abs=0.3)


def test_apples_shortage_is_retried():
    def work():
        raise RuntimeError("MPS backend out of memory (MPS allocated: 17.9 GiB)")

    budget = Budget(512, 128)
    assert (budget.attempt(work, divisible=True), budget.tokens) == (None, 256)


def test_a_checkpoints_dtype_and_size_are_those_of_the_weights_that_load(tmp_path):
    tiny.save(tmp_path, tiny.model().bfloat16())
    edit_json(tmp_path / "config.json", dtype=None)
    weights = (tmp_path / "model.safetensors").read_bytes()
    for twin in ("consolidated.safetensors", "pytorch_model.bin"):
        (tmp_path / twin).write_bytes(weights)
    found = Checkpoint.find(str(tmp_path))
    assert (found.dtype, found.size) == ("bfloat16", len(weights))
