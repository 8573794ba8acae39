"""The engine equals a one-by-one forward pass, whatever the architecture."""

import math
import platform
from dataclasses import replace
from functools import cache, partial

import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

import evalkit
from evalkit.backends.transformers import attention, delta_rule
from evalkit.backends.transformers.budget import Budget
from evalkit.backends.transformers.kernels import KNOWN_FAMILIES
from tests import tiny

WINDOW = {"sliding_window": 5}
MIXED = {**WINDOW, "layer_types": ["sliding_attention", "full_attention"]}
EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
BARE = {"vocab_size": tiny.VOCABULARY, "hidden_size": 32, "num_hidden_layers": 2}
HEADS = {**BARE, "num_attention_heads": 4}


def rope(kind, **parameters):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 1e4, **parameters}}


SHARING = {
    "llama": {},
    "llama/yarn": rope("yarn", factor=4.0, original_max_position_embeddings=512),
    "llama/linear": rope("linear", factor=2.0),
    "llama/llama3": rope(
        "llama3",
        factor=8.0,
        low_freq_factor=1,
        high_freq_factor=4,
        original_max_position_embeddings=16,
    ),
    "cohere": {"logit_scale": 0.5},
    "cohere2": MIXED,
    "gemma": {},
    "gemma2": {**WINDOW, "attn_logit_softcapping": 0.5, "final_logit_softcapping": 3.0},
    "gemma3_text": {**MIXED, "query_pre_attn_scalar": 8},
    "gemma3": {
        "sizes": {},
        "text_config": {**tiny.SIZES, **MIXED, "query_pre_attn_scalar": 8},
        "vision_config": {**HEADS, "intermediate_size": 8, "image_size": 28, "patch_size": 14},
        "mm_tokens_per_image": 4,
    },
    "glm4": {},
    "gpt2": {"sizes": HEADS},
    "gpt2/layer_scaled": {"sizes": HEADS, "scale_attn_by_inverse_layer_idx": True},
    "gpt_neox": {"sizes": HEADS, "intermediate_size": 48},
    "granite": {"logits_scaling": 2.0, "attention_multiplier": 0.3},
    "ministral": MIXED,
    "mistral": WINDOW,
    "mixtral": {**WINDOW, **EXPERTS},
    "olmo": {"clip_qkv": 1.0},
    "olmo2": {},
    "olmo3": MIXED,
    "opt": {"sizes": HEADS, "ffn_dim": 48, "word_embed_proj_dim": 16},
    "phi": {},
    "phi3": WINDOW,
    "qwen2": {**WINDOW, "use_sliding_window": True, "max_window_layers": 1},
    "qwen2/window_off": {**WINDOW, "use_sliding_window": False},
    "qwen3": {**WINDOW, "use_sliding_window": True, "max_window_layers": 1},
    "qwen3_moe": {**WINDOW, **EXPERTS, "use_sliding_window": True, "moe_intermediate_size": 16},
    "smollm3": {**WINDOW, "use_sliding_window": True, "no_rope_layer_interval": 2},
    "starcoder2": WINDOW,
}
VISION = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
QWEN_VISION = {
    "depth": 1,
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_heads": 2,
    "out_hidden_size": 32,
}
MROPE = rope("default", mrope_section=[2, 1, 1], partial_rotary_factor=1.0)
SPARSE = {"num_experts_per_tok": 2, "moe_intermediate_size": 16}
DELTA = {
    "layer_types": ["linear_attention", "full_attention"],
    **{f"linear_{part}_head_dim": 8 for part in ("key", "value")},
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
LATENT = {
    "kv_lora_rank": 8,
    "q_lora_rank": 8,
    "qk_rope_head_dim": 4,
    "qk_nope_head_dim": 4,
    "v_head_dim": 8,
}
MAMBA = {"mamba_n_heads": 4, "mamba_d_state": 4, "mamba_chunk_size": 8}


def multimodal(vision, **text):
    return {
        "auto": "AutoModelForImageTextToText",
        "sizes": {},
        "text_config": tiny.SIZES | text,
        "vision_config": vision,
    }


SHARING |= {
    "deepseek_v3": {
        "sizes": HEADS | {"intermediate_size": 48, "num_key_value_heads": 4},
        "n_routed_experts": 4,
        "n_group": 1,
        "topk_group": 1,
        "first_k_dense_replace": 1,
        **SPARSE | LATENT,
    },
    "gemma4_text": MIXED
    | {"vocab_size_per_layer_input": 300, "hidden_size_per_layer_input": 8, "global_head_dim": 16},
    "glm4_moe": SPARSE | {"n_routed_experts": 4},
    "ministral3": {},
    "olmoe": {"num_experts": 4, "num_experts_per_tok": 2},
    "mistral3": multimodal(VISION | {"model_type": "pixtral", "head_dim": 8}, model_type="mistral"),
    "qwen2_5_vl": multimodal(QWEN_VISION, **MROPE),
    "qwen3_vl": multimodal(QWEN_VISION | {"deepstack_visual_indexes": []}, **MROPE),
    "llama/dynamic": rope("dynamic", factor=3.0) | {"max_position_embeddings": 24},
    "phi3/longrope": {
        "original_max_position_embeddings": 12,
        **rope("longrope", short_factor=[1.0] * 4, long_factor=[9.0] * 4),
    },
    "gptj": {"sizes": HEADS, "rotary_dim": 4},
    "exaone4": MIXED,
    "seed_oss": {},
}
COPYING = {
    "bloom": {"sizes": HEADS},
    "mpt": {"sizes": HEADS},
    "falcon": {"sizes": HEADS, "alibi": True},
    "stablelm": {},
    # These use one attention module several times in a pass.
    "diffllama": {},
    "hrm_text": {},
    "gpt_neo": {"sizes": HEADS, "attention_types": [[["global", "local"], 1]], "window_size": 5},
    "gpt_oss": {**WINDOW, **EXPERTS},
    "granitemoehybrid": MAMBA
    | {
        "layer_types": ["mamba", "attention"],
        "num_local_experts": 2,
        "shared_intermediate_size": 16,
    },
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "llama4_text": {"intermediate_size_mlp": 48, "num_local_experts": 2, "attention_chunk_size": 7},
    "qwen3_5": multimodal(QWEN_VISION, **DELTA, **MROPE),
    "qwen3_next": DELTA | SPARSE | {"num_experts": 4, "shared_expert_intermediate_size": 16},
    "qwen3_5_text": DELTA | MROPE,
}
PLAIN = {
    "jamba": {
        "attn_layer_period": 2,
        "attn_layer_offset": 1,
        "num_experts": 2,
        "use_mamba_kernels": False,
    },
    "mamba": {"sizes": BARE, "state_size": 4},
    "rwkv": {"sizes": BARE, "attention_hidden_size": 32, "intermediate_size": 48},
}
FAMILIES = SHARING | COPYING | PLAIN
WAYS = (
    dict.fromkeys(SHARING, "tree") | dict.fromkeys(COPYING, "copies") | dict.fromkeys(PLAIN, "none")
)

# Few letters, so that requests share prefixes, repeat, and lie inside one another.
PAIRS = st.lists(
    st.tuples(st.text("ab", min_size=1, max_size=24), st.text("abc", min_size=1, max_size=9)),
    min_size=1,
    max_size=8,
)


@cache
def loaded(name):
    built = tiny.model(name.partition("/")[0], **FAMILIES[name])
    return built, evalkit.load_model(built, tokenizer=tiny.shared_tokenizer())


@pytest.fixture(params=[0, 8, math.inf], ids=["default", "mixed", "onednn"])
def kernels(request, monkeypatch):
    """Each choice, whichever this processor would pick."""
    if request.param and platform.machine() not in ("x86_64", "AMD64"):
        pytest.skip("oneDNN is used only on x86")
    monkeypatch.setattr("evalkit.backends.transformers.kernels._ONEDNN_ROWS", request.param)


def assert_equals_one_by_one(built, model, pairs):
    expected = [tiny.text_log_likelihood(built, *pair) for pair in pairs]
    assert model.loglikelihood(pairs) == pytest.approx(expected, abs=3e-4)


@pytest.mark.parametrize("name", FAMILIES)
@settings(max_examples=10)
@given(pairs=PAIRS, tokens=st.sampled_from([3, 16, 512]), logit_rows=st.sampled_from([2, 512]))
def test_equals_one_by_one(name, pairs, tokens, logit_rows):
    built, model = loaded(name)
    assert model.backend.uncached.engine.way == WAYS[name]
    model.backend.uncached.engine.budget = Budget(tokens, logit_rows)
    beyond_any_window = [("ab" * 9 + "a", "cabcab"), ("ab" * 9 + "b", "c")]
    assert_equals_one_by_one(built, model, pairs + beyond_any_window)


@pytest.mark.parametrize("name", [name for name in SHARING | COPYING if name != "llama/dynamic"])
def test_a_question_is_read_once_for_all_its_choices(name):
    built, model = loaded(name)
    model.backend.uncached.engine.budget = Budget(512, 512)
    items = [evalkit.Item(f"{n} {'Why? ' * 20}", list("abcdefghij"), 0) for n in (7, 88, 999)]
    texts = list(map(evalkit.load_prompt("type5"), items))
    pairs = [(text.context, answer) for text in texts for answer in text.continuations]
    fed = []
    with built.get_input_embeddings().register_forward_pre_hook(
        lambda _, ids: fed.append(ids[0].numel())
    ):
        scores = model.loglikelihood(pairs)
    assert 8 * sum(fed) < sum(len(context) for context, _ in pairs)
    expected = [tiny.text_log_likelihood(built, *pair) for pair in pairs[::7]]
    assert scores[::7] == pytest.approx(expected, abs=1e-3)


def test_linear_attention_generates_with_its_state_in_place(monkeypatch):
    steps, step = [], delta_rule._step
    monkeypatch.setattr(
        delta_rule, "_step", lambda *a, **k: steps.append(step(*a, **k)) or steps[-1]
    )
    built, model = loaded("qwen3_5_text")
    monkeypatch.setattr(built.generation_config, "eos_token_id", None)
    model.generate(["Why not"], max_new_tokens=4, chat=False)
    assert len({state.data_ptr() for _, state in steps[1:]}) == 1 < len(steps[1:])


def test_every_known_family_is_checked_here():
    assert {name.partition("/")[0] for name in FAMILIES} >= KNOWN_FAMILIES


@pytest.mark.parametrize("name", ["llama", "stablelm", "lfm2", "qwen3_next", "gpt_oss", "jamba"])
def test_sixteen_bits_take_the_same_way(name):
    built = tiny.model(name, **FAMILIES[name]).bfloat16()
    assert (
        evalkit.load_model(built, tokenizer=tiny.shared_tokenizer()).backend.engine.way
        == WAYS[name]
    )


def test_a_way_that_transformers_breaks_is_not_used(monkeypatch):
    def way(built):
        return evalkit.load_model(built, tokenizer=tiny.shared_tokenizer()).backend.engine.way

    attend = attention.Pack.attend
    monkeypatch.setattr(
        attention.Pack, "attend", lambda *own, **options: attend(*own, **options | {"window": None})
    )
    built = tiny.model("mistral", sliding_window=1024)
    assert (way(tiny.model()), way(built), built.config.sliding_window) == ("tree", "copies", 1024)
    monkeypatch.setattr("evalkit.backends.transformers.copying.deepcopy", lambda cache: None)
    assert way(built) == way(tiny.model("llama4_text", **COPYING["llama4_text"])) == "none"


@pytest.mark.parametrize("name", ["llama", "mistral", "gemma2"])
@pytest.mark.parametrize(("as_on_a_gpu", "threads"), [(False, 1), (False, 2), (True, 1)])
def test_long_prefixes_carry_over_blocks_packs_and_lanes(
    name, as_on_a_gpu, threads, kernels, monkeypatch, request
):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(threads)
    if as_on_a_gpu:
        tiling, cuda = attention._tiling, torch.device("cuda")
        monkeypatch.setattr(attention, "_tiling", lambda *span: tiling(*span[:2], cuda))
    built, model = loaded(name)
    model.backend.uncached.engine.budget = Budget(300, 512)
    passage = "".join(f"{n * 7919 % 1000}," for n in range(170))
    pairs = [(passage[:cut] + q, a) for cut in (90, 400, 650) for q in "xy" for a in ("no", "nay")]
    assert_equals_one_by_one(built, model, pairs)
    assert torch.get_num_threads() == threads


def test_an_unseen_architecture_is_right_by_default():
    class Smeared(transformers.LlamaForCausalLM):
        """Takes Llama's name, but mixes neighbours outside attention and ignores masks."""

        def forward(self, input_ids, **ignored):
            embedded = self.get_input_embeddings()(input_ids).cumsum(1)
            output = super().forward(inputs_embeds=embedded)
            output.logits = torch.tanh(output.logits / 3) * 3
            return output

    built = Smeared(tiny.model().config).eval()
    built.load_state_dict(tiny.model().state_dict())
    model = evalkit.load_model(built, tokenizer=tiny.shared_tokenizer())
    assert_equals_one_by_one(
        built, model, [("abc", "de"), ("abc", "fg"), ("a", "bcde"), ("xy", "z")]
    )


@settings(max_examples=15)
@given(pairs=PAIRS)
@pytest.mark.parametrize("family", ["t5", "bart"])
def test_encoder_decoders(family, pairs):
    settings = {"d_ff": 48, "d_kv": 8} if family == "t5" else {"decoder_layers": 2}
    built = seq2seq(family, **settings)
    tokenizer = tiny.tokenizer(wrap="$A </s>")
    expected = []
    for context, answer in pairs:
        labels = torch.tensor([tokenizer.encode(answer, add_special_tokens=False)])
        output = built(input_ids=torch.tensor([tokenizer.encode(context)]), labels=labels)
        expected.append(-output.loss.item() * labels.numel())
    actual = evalkit.load_model(built, tokenizer=tokenizer).loglikelihood(pairs)
    assert actual == pytest.approx(expected, abs=3e-4)


@cache
def seq2seq(family, **settings):
    special = {"pad_token_id": 2, "decoder_start_token_id": 2}
    return tiny.model(family, "AutoModelForSeq2SeqLM", sizes=HEADS, **special, **settings)


PREFIX = "shared by several"
PROMPTS = ["a", "abc", "zz", "xy", "w" * 40, *(PREFIX + end for end in ("", "!", "?", " more"))]


@pytest.mark.parametrize(
    ("name", "pass_tokens"), [(name, 0) for name in FAMILIES] + [(name, 9) for name in COPYING]
)
def test_generation_equals_transformers_own_one_by_one(name, pass_tokens, monkeypatch):
    built, _ = loaded(name)
    tokenizer = tiny.tokenizer(chat=None)
    # Many stop tokens, so that answers end at different steps.
    stops = list(range(1, tiny.VOCABULARY, 14))
    monkeypatch.setattr(built.generation_config, "eos_token_id", stops)
    for module in ("decoding", "copying"):
        monkeypatch.setattr(f"evalkit.backends.transformers.{module}._LEAST_SAVING", 8)
    expected = []
    for prompt in PROMPTS:
        inputs = torch.tensor([tokenizer.encode(prompt)])
        output = built.generate(inputs, attention_mask=inputs >= 0, max_new_tokens=12)
        words = [token for token in output[0, len(prompt) :].tolist() if token not in stops]
        expected.append(tokenizer.decode(words, skip_special_tokens=True))
    model = evalkit.load_model(built, tokenizer=tokenizer)
    for budget, order in ((Budget(8, 512, answers=3), 1), (Budget(512, 512), -1)):
        model.backend.uncached.engine.budget = replace(budget, pass_tokens=pass_tokens)
        assert model.generate(PROMPTS[::order], max_new_tokens=12, chat=False) == expected[::order]


@pytest.mark.parametrize("name", [name for name in SHARING | COPYING if "/" not in name])
def test_saved_checkpoints_score_the_same_on_any_kernels(name, kernels, tmp_path):
    built, _ = loaded(name)
    model = evalkit.load_model(tiny.save(tmp_path, built))
    assert_equals_one_by_one(built, model, [("abababab", "cab"), ("ababab", "cc")])


@pytest.mark.parametrize("name", ["olmoe", "qwen3_next", "gpt_oss"])
def test_experts_score_the_same_on_any_kernels(name, kernels):
    built, model = loaded(name)
    # One token leaves some experts with no rows, and forty give some of them many.
    for pair in [("a", "b"), ("abc" * 13, "cab")]:
        assert_equals_one_by_one(built, model, [pair])
    assert torch.nn.functional.grouped_mm.__module__ == "torch.nn.functional"
