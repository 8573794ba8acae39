"""Where a pass is dear, as on a GPU, models that share by copies take few of them."""

import pytest
import torch

import evalkit
from evalkit.backends.transformers.budget import Budget
from evalkit.backends.transformers.padding import PaddedPast
from tests import tiny
from tests.backends.test_families import COPYING

UNEVEN = ["a", "why" * 9, "a", "because " * 20, "so " * 99]


def watched(name, pass_tokens):
    """A model that never stops early, and the shape of each of its passes."""
    built = tiny.model(name, **COPYING[name])
    built.generation_config.eos_token_id = None
    model = evalkit.load_model(built, tokenizer=tiny.tokenizer(chat=None))
    model.backend.engine.budget = Budget(512, 512, pass_tokens=pass_tokens)
    model.generate(["Its trial comes first"], max_new_tokens=1)
    passes = []
    built.get_input_embeddings().register_forward_pre_hook(
        lambda _, ids: passes.append(tuple(ids[0].shape))
    )
    return model, passes


def written(model, prompts=UNEVEN):
    return model.generate(prompts, max_new_tokens=6, temperature=1)


@pytest.mark.parametrize("name", ["qwen3_5", "qwen3_next", "gpt_oss", "granitemoehybrid", "lfm2"])
def test_uneven_prompts_are_read_in_one_pass_and_give_the_same_samples(name):
    (padded, passes), (unpadded, _) = watched(name, 2048), watched(name, 0)
    assert written(padded) == written(unpadded)
    assert passes == [(4, 297), *[(5, 1)] * 5]


def test_a_prefix_that_saves_more_than_its_passes_cost_is_still_read_once():
    prompts = ["shared " * 40 + end for end in ("a", "bb", "ccc")]
    (model, passes), (unpadded, _) = watched("lfm2", 9), watched("lfm2", 0)
    assert written(model, prompts) == written(unpadded, prompts)
    assert passes[0] == (1, 280)


@pytest.mark.parametrize("name", ["lfm2", "qwen3_5_text", "gpt_oss"])
def test_a_model_that_ignores_its_mask_is_not_padded(name, monkeypatch):
    placement = PaddedPast._placement
    monkeypatch.setattr(
        PaddedPast, "_placement", lambda *own: placement(*own) | {"attention_mask": None}
    )
    (model, passes), (unpadded, _) = watched(name, 2048), watched(name, 0)
    assert written(model) == written(unpadded)
    assert passes[0] == (2, 1)


def test_llama_4_is_not_padded():
    model, passes = watched("llama4_text", 2048)
    written(model)
    assert passes[0] == (2, 1)


@pytest.mark.parametrize("failing", [1, 4])
def test_a_padded_batch_that_runs_out_of_memory_goes_on(failing):
    (model, passes), (unpadded, _) = watched("qwen3_5_text", 2048), watched("qwen3_5_text", 0)

    def run_out(*_):
        if len(passes) == failing:
            raise torch.OutOfMemoryError

    model.backend.engine.model.get_output_embeddings().register_forward_pre_hook(run_out)
    assert written(model) == written(unpadded)
    assert model.backend.engine.budget.tokens == 256


def test_uneven_questions_are_scored_in_two_passes():
    pairs = [(prompt + "?", answer) for prompt in UNEVEN for answer in ("yes", "not")]
    (model, passes), (unpadded, _) = watched("qwen3_5_text", 2048), watched("qwen3_5_text", 0)
    assert model.loglikelihood(pairs) == pytest.approx(unpadded.loglikelihood(pairs), abs=1e-3)
    assert len(passes) == 2
