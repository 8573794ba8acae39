"""What a model keeps between passes, or has layer by layer, changes no answer."""

import copy

import peft
import pytest
import torch

import evalkit
from tests import tiny
from tests.backends.test_families import FAMILIES


def wrapped(built):
    return evalkit.load_model(built, tokenizer=tiny.shared_tokenizer())


def test_dynamic_rope_forgets_a_longer_request():
    built = tiny.model("llama", **FAMILIES["llama/dynamic"])
    pairs = [("ab" * length, "cab") for length in (30, 12, 11, 20)]
    fresh = [tiny.text_log_likelihood(copy.deepcopy(built), *pair) for pair in pairs]
    model = wrapped(built)
    assert model.loglikelihood(pairs) == pytest.approx(fresh, abs=3e-4)
    assert model.loglikelihood(pairs[1:2]) == pytest.approx(fresh[1:2], abs=3e-4)


def test_gemma_4_shares_text_though_it_sees_images_both_ways():
    built = tiny.model(
        "gemma4_text", **FAMILIES["gemma4_text"], use_bidirectional_attention="vision"
    )
    model = wrapped(built)
    assert model.backend.engine.way == "tree"
    expected = model.generate(["Why", "Why not"], max_new_tokens=4)
    for way in ("copies", "none"):
        model.backend.engine.way = way
        assert model.generate(["Why", "Why not"], max_new_tokens=4) == expected


def test_a_switch_to_another_kind_of_adapter_is_an_error():
    built = peft.get_peft_model(tiny.model(), peft.LoraConfig(task_type="CAUSAL_LM"))
    model = wrapped(built)
    built.add_adapter("x", peft.LoraConfig(task_type="CAUSAL_LM", alora_invocation_tokens=[7]))
    built.set_adapter("x")
    with pytest.raises(evalkit.EvalkitError, match="another kind of adapter"):
        model.loglikelihood([("Why", " not")])


def test_a_scheme_that_unpacks_to_another_dtype_says_so():
    built = tiny.model()
    built.is_quantized = True
    built.model.layers[0].mlp.to(torch.bfloat16)
    with pytest.raises(evalkit.EvalkitError, match="--dtype bfloat16"):
        wrapped(built)
