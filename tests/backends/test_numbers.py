"""Scores that must not depend on how the work was cut up, and models that must not score."""

import pytest
import torch
import transformers

import evalkit
from evalkit import EvalkitError, Item
from evalkit.backends.transformers.budget import Budget
from tests import tiny

PAIRS = [(f"Question {n}: {'why ' * n}", f" {word}") for n in range(9) for word in ("so", "since")]


def wrapped(built):
    return evalkit.load_model(built, tokenizer=tiny.shared_tokenizer())


def test_order_and_company_change_nothing():
    model = wrapped(tiny.model())
    together = model.loglikelihood(PAIRS)
    assert model.loglikelihood(PAIRS[::-1])[::-1] == pytest.approx(together, abs=1e-4)
    assert [model.loglikelihood([pair])[0] for pair in PAIRS] == pytest.approx(together, abs=1e-4)


def test_each_distinct_prefix_is_computed_once_across_packs(forward_calls):
    model = wrapped(tiny.model())
    model.backend.uncached.engine.budget = Budget(7, 512)
    forward_calls.clear()
    model.loglikelihood([("x" * 50 + "a", "bc"), ("x" * 50 + "a", "de"), ("x" * 50 + "f", "g")])
    assert sum(tokens.numel() for tokens in forward_calls) == 50 + len("abdf")


@pytest.mark.parametrize("family", ["llama", "stablelm"])
def test_the_head_sees_scored_positions_only(family):
    built = tiny.model(family, rotary_dim=4)
    model = wrapped(built)
    rows = []
    built.lm_head.register_forward_hook(lambda _, inputs, logits: rows.append(logits.shape[1]))
    model.loglikelihood([("x" * 200, "abc")])
    assert rows == [3]


def test_sixteen_bit_models_have_float32_logits():
    built = tiny.model().bfloat16()
    with torch.no_grad():
        rows = built.lm_head.weight
        a, b = tiny.shared_tokenizer().encode("ab")
        rows[a, 0] = 0
        rows[b] = rows[a]
        rows[b, 0] = 1e-5
    logits = built(torch.tensor([tiny.shared_tokenizer().encode("Q")])).logits[0, -1]
    assert logits[a] == logits[b]
    first, second = wrapped(built).loglikelihood([("Q", "a"), ("Q", "b")])
    assert first != second


def test_ties_are_counted_and_shown():
    result = evalkit.evaluate(wrapped(tiny.model()), [Item("Q", ["same", "same"], 1)], "cloze")
    assert result.acc == 0
    assert any("1 of 1 items had an exact tie" in note for note in result.notes)


@pytest.mark.parametrize(("fill", "message"), [(float("nan"), "NaN"), (0.0, "constant")])
def test_a_broken_model_is_an_error_not_a_score(fill, message):
    built = tiny.model()
    torch.nn.init.constant_(built.lm_head.weight, fill)
    with pytest.raises(EvalkitError, match=message):
        evalkit.evaluate(wrapped(built), "starter", "cloze")


def test_nan_on_one_item_names_it():
    built = tiny.model()
    with torch.no_grad():
        built.get_input_embeddings().weight[tiny.shared_tokenizer().encode("#")] = float("nan")
    with pytest.raises(EvalkitError, match=r"Item bad scored NaN"):
        evalkit.evaluate(wrapped(built), [Item("#", ["a", "b"], 0, id="bad")], "cloze")


def test_a_model_that_sees_the_answer_is_refused():
    with pytest.raises(EvalkitError, match="sees later tokens"):
        wrapped(tiny.model("bert", is_decoder=False))


@pytest.mark.parametrize("family", ["llama", "stablelm"])
def test_out_of_memory_retries_with_less(family):
    built = tiny.model(family, rotary_dim=4)
    model = wrapped(built)
    pairs = [(f"{n:03} long enough", "xyz") for n in range(40)]
    expected = model.loglikelihood(pairs)
    room, refusals = [40], []

    def refuse(_, inputs, output):
        if inputs[0].shape[:-1].numel() > room[0]:
            refusals.append(inputs[0].shape)
            raise torch.OutOfMemoryError

    # In the last layer, after the others have stored their keys.
    norms = [
        m for name, m in built.named_modules() if name.endswith(("1.input_layernorm", "1.ln_1"))
    ]
    norms[0].register_forward_hook(refuse)
    assert model.loglikelihood(pairs) == pytest.approx(expected, abs=1e-4)
    assert refusals
    room[0] = 0
    with pytest.raises(EvalkitError, match="Out of memory at the smallest batch"):
        model.loglikelihood(pairs)


def test_a_model_in_memory_is_left_as_it_was_and_followed_as_it_trains():
    built = tiny.model("gpt2", resid_pdrop=0.5).train()
    model = wrapped(built)
    before, digest = model.loglikelihood(PAIRS), model.info.digest
    assert model.loglikelihood(PAIRS) == before
    assert built.training
    assert built.config._attn_implementation == "eager"
    assert not any("forward" in vars(module) for module in built.modules())
    built(torch.tensor([[5, 6]]), labels=torch.tensor([[5, 6]])).loss.backward()
    torch.optim.SGD(built.parameters(), lr=0.1).step()
    assert model.loglikelihood(PAIRS) != before
    assert model.info.digest != digest


@pytest.mark.parametrize("family", ["llama", "stablelm"])
def test_samples_are_seeded_by_prompt_whatever_the_batch(family):
    model = wrapped(tiny.model(family, rotary_dim=4))
    options = {"max_new_tokens": 8, "temperature": 1.0}
    together = model.generate(["one", "two", "three"], seed=1, **options)
    assert model.generate(["two"], seed=1, **options) == together[1:2]
    assert model.generate(["two"], seed=2, **options) != together[1:2]


@pytest.mark.parametrize("family", ["llama", "stablelm"])
def test_generation_ignores_the_checkpoints_own_sampling(family):
    built = tiny.model(family, rotary_dim=4)
    greedy = wrapped(built).generate(["hello"], max_new_tokens=20)
    built.generation_config = transformers.GenerationConfig(do_sample=True, repetition_penalty=9.0)
    assert wrapped(built).generate(["hello"], max_new_tokens=20) == greedy
