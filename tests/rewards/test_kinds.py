"""Every kind equals its own unbatched forward pass."""

import peft
import pytest
import torch
import transformers
from scipy.special import expit

import evalkit
from evalkit import EvalkitError
from tests import tiny
from tests.backends.test_loading import edit_json

TURNS = [
    {"role": role, "content": text}
    for role, text in [("user", "Hi"), ("assistant", "Yes?"), ("user", "Go")]
]
PROMPTS = ["Name a colour.", "Name a colour.", TURNS]
A = ["Red.", "A much longer answer, in blue.", ""]
B = ["Seven.", "No.", "Gone."]
NAMES = ["helpfulness", "correctness", "coherence", "complexity", "verbosity"]


def turns(prompt):
    return [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt


@torch.no_grad()
def outputs(built, tokenizer, answers):
    chats = [
        [*turns(p), {"role": "assistant", "content": a}]
        for p, a in zip(PROMPTS, answers, strict=True)
    ]
    return [built(**tokenizer.apply_chat_template(chat, return_tensors="pt")) for chat in chats]


@pytest.mark.parametrize("family", ["llama", "gemma2", "qwen3", "gpt2", "opt", "gptj"])
@pytest.mark.parametrize("pad", [None, 1, 2], ids=["pad unset", "pad is eos", "own pad"])
def test_bradley_terry_decoders(tmp_path, family, pad):
    built = tiny.classifier(family, pad_token_id=pad, rotary_dim=4)
    tokenizer = tiny.tokenizer(chat=tiny.CHAT.replace("</s>\n", "</s>"))
    judge = evalkit.load_reward_model(tiny.save(tmp_path, built, tokenizer))
    a, b = ([o.logits.item() for o in outputs(built, tokenizer, side)] for side in (A, B))
    assert judge.kind == "bradley_terry"
    assert judge.score(PROMPTS, A) == pytest.approx(a, abs=1e-4)
    expected = [expit(x - y) for x, y in zip(a, b, strict=True)]
    assert judge.prefer(PROMPTS, A, B) == pytest.approx(expected, abs=1e-4)


def test_bradley_terry_encoder_reads_a_text_pair(tmp_path):
    built = tiny.classifier("bert", pad_token_id=2)
    tokenizer = tiny.tokenizer(
        wrap="<s> $A <sep>",
        pair="<s> $A <sep> $B:1 <sep>:1",
        chat=None,
        sep_token="<sep>",
        model_input_names=["input_ids", "token_type_ids", "attention_mask"],
    )
    judge = evalkit.load_reward_model(tiny.save(tmp_path, built, tokenizer))
    expected = [
        built(**tokenizer(["Q?"], [text], return_tensors="pt")).logits.item() for text in A + B
    ]
    assert judge.score(["Q?"] * 6, A + B) == pytest.approx(expected, abs=1e-4)


def test_the_prompt_is_computed_once_for_a_pair_and_nothing_is_padded(tmp_path, forward_calls):
    judge = evalkit.load_reward_model(tiny.save(tmp_path, tiny.classifier()))
    forward_calls.clear()
    judge.prefer(["p" * 100], ["a" * 30], ["b" * 5])
    header, footer = len("_user\n") + len("_\n_assistant\n"), len("_\n")
    assert sum(tokens.numel() for tokens in forward_calls) == header + 100 + 30 + 5 + 2 * footer


def test_absolute_needs_its_attributes_declared(tmp_path):
    built = tiny.classifier(num_labels=5)
    tiny.save(tmp_path, built)
    for kind in (None, "bradley_terry", "absolute"):
        with pytest.raises(EvalkitError, match=r"has 5 .*--reward-attributes"):
            evalkit.load_reward_model(tmp_path, kind)
    judge = evalkit.load_reward_model(
        tmp_path, attributes=NAMES, weights={"helpfulness": 2, "verbosity": -1}
    )
    logits = torch.cat([o.logits for o in outputs(built, tiny.shared_tokenizer(), A)])
    assert judge.score(PROMPTS, A) == pytest.approx(
        (2 * logits[:, 0] - logits[:, 4]).tolist(), abs=1e-4
    )
    assert judge.attributes(PROMPTS, A).coherence.tolist() == pytest.approx(
        logits[:, 2].tolist(), abs=1e-4
    )
    with pytest.raises(EvalkitError, match="Did you mean 'verbosity'"):
        evalkit.load_reward_model(tmp_path, attributes=NAMES, weights={"verbose": 1})


GATED = """
import types, transformers
class Gated(transformers.LlamaForSequenceClassification):
    def forward(self, input_ids, attention_mask=None):
        hidden = self.model(input_ids).last_hidden_state
        rewards = hidden[:, -1, :19]
        score = (rewards * hidden[:, 3, :19].softmax(-1)).sum(-1)
        return types.SimpleNamespace(rewards=rewards, score=score, logits=score)
"""


def test_hybrid_as_armorm_returns_it(tmp_path):
    tiny.save(tmp_path, tiny.classifier())
    (tmp_path / "gated.py").write_text(GATED)
    edit_json(
        tmp_path / "config.json", auto_map={"AutoModelForSequenceClassification": "gated.Gated"}
    )
    built = transformers.AutoModelForSequenceClassification.from_pretrained(
        tmp_path, trust_remote_code=True
    )
    expected = outputs(built, tiny.shared_tokenizer(), A)
    judge = evalkit.load_reward_model(tmp_path, trust_remote_code=True)
    assert judge.kind == "hybrid"
    assert judge.score(PROMPTS, A) == pytest.approx([o.score.item() for o in expected], abs=1e-4)
    verbosity = [o.rewards[0, 4].item() for o in expected]
    assert judge.attributes(PROMPTS, A).verbosity.tolist() == pytest.approx(verbosity, abs=1e-4)


def test_hybrid_as_one_head(tmp_path):
    built = tiny.classifier(num_labels=6)
    judge = evalkit.load_reward_model(tiny.save(tmp_path, built), "hybrid", attributes=NAMES)
    expected = [o.logits[0, 5].item() for o in outputs(built, tiny.shared_tokenizer(), A)]
    assert judge.score(PROMPTS, A) == pytest.approx(expected, abs=1e-4)


def test_pairwise_with_rlhflows_template_averages_both_orders(tmp_path):
    built, tokenizer = tiny.model(), tiny.tokenizer(wrap="<s> $A")
    judge = evalkit.load_reward_model(tiny.save(tmp_path, built, tokenizer), template="rlhflow")

    def first_wins(a, b):
        context = "\n\n<turn> user\n Hi\n<turn> assistant\n Yes?\n<turn> user\n Go\n"
        text = f"[CONTEXT] {context} [RESPONSE A] {a} [RESPONSE B] {b} \n"
        ids = tokenizer.apply_chat_template(turns(text), add_generation_prompt=True)["input_ids"]
        logits = built(torch.tensor([ids[1:]])).logits[0, -1]
        return logits[tokenizer.convert_tokens_to_ids(["A", "B"])].softmax(0)[0].item()

    expected = (first_wins("x", "yy") + 1 - first_wins("yy", "x")) / 2
    assert judge.prefer([TURNS], ["x"], ["yy"]) == pytest.approx([expected], abs=1e-5)


def test_any_chat_model_can_judge(checkpoint):
    judge = evalkit.load_reward_model(checkpoint, "pairwise")
    forward, backward = judge.prefer(PROMPTS, A, B), judge.prefer(PROMPTS, B, A)
    assert forward == pytest.approx([1 - p for p in backward])
    assert 0.5 not in forward
    assert judge.prefer(["Q"], ["same"], ["same"]) == [0.5]
    with pytest.raises(EvalkitError, match="scores no answer alone"):
        judge.score(PROMPTS, A)


def test_implicit_gives_the_reference_the_policys_tokens(checkpoint, tmp_path):
    policy, reference = tiny.model(), tiny.model(seed=1)
    tiny.save(tmp_path, reference, tiny.tokenizer(chat=None))
    judge = evalkit.load_reward_model(checkpoint, reference=tmp_path)
    expected = []
    for prompt, answer in zip(PROMPTS, B, strict=True):
        context = tiny.shared_tokenizer().apply_chat_template(
            turns(prompt), tokenize=False, add_generation_prompt=True
        )
        own, other = (tiny.text_log_likelihood(m, context, answer) for m in (policy, reference))
        expected.append(own - other)
    assert judge.score(PROMPTS, B) == pytest.approx(expected, abs=1e-3)
    assert judge.score(["Q"], [""]) == [0]
    with pytest.raises(EvalkitError, match="are one model"):
        evalkit.load_reward_model(checkpoint, reference=checkpoint)


def test_functions():
    judge = evalkit.load_reward_model(lambda prompt, response: len(response))
    assert judge.prefer(["Q"], ["abc"], ["a"]) == pytest.approx([expit(2)])
    assert evalkit.load_reward_model("operator:eq", "function").score(["a", "a"], ["a", "b"]) == [
        1,
        0,
    ]
    for value in (None, float("nan"), float("inf")):
        with pytest.raises(EvalkitError, match="Row 1: the reward function gave"):
            evalkit.load_reward_model(lambda prompt, response, value=value: value).score(
                ["Q"], ["a"]
            )
    with pytest.raises(EvalkitError, match="one text for each"):
        judge.prefer(["Q"], ["a", "b"], ["c"])


def test_a_missing_head_is_an_error_unless_the_adapter_brings_one(checkpoint, tmp_path):
    with pytest.raises(EvalkitError, match=r"no weights for score\.weight"):
        evalkit.load_reward_model(checkpoint)
    for task in ("SEQ_CLS", None):
        built = transformers.AutoModelForSequenceClassification.from_pretrained(
            checkpoint, num_labels=1
        )
        config = peft.LoraConfig(task_type=task, target_modules=["q_proj"], init_lora_weights=False)
        adapted = peft.get_peft_model(built, config).eval()
        adapted.save_pretrained(tmp_path / str(task))
        if task:
            expected = [o.logits.item() for o in outputs(adapted, tiny.shared_tokenizer(), A)]
    judge = evalkit.load_reward_model(tmp_path / "SEQ_CLS")
    assert judge.score(PROMPTS, A) == pytest.approx(expected, abs=1e-4)
    with pytest.raises(EvalkitError, match=r"no weights for score\.weight"):
        evalkit.load_reward_model(tmp_path / "None")


def test_an_answer_beyond_the_window_is_an_error_or_is_counted(tmp_path):
    tiny.save(tmp_path, tiny.classifier(max_position_embeddings=64))
    pairs = [{"id": "long", "prompt": "Q", "chosen": "x" * 99 + "a", "rejected": "x" * 99 + "b"}]
    with pytest.raises(EvalkitError, match=r"Item long .*window is 64"):
        evalkit.evaluate_reward(tmp_path, pairs)
    result = evalkit.evaluate_reward(evalkit.load_reward_model(tmp_path, truncate=True), pairs)
    assert result.items[["truncated", "tied"]].to_numpy().tolist() == [[True, False]]


def test_a_constant_reward_is_an_error_not_a_fair_draw(tmp_path):
    built = tiny.classifier()
    torch.nn.init.zeros_(built.score.weight)
    with pytest.raises(EvalkitError, match="constant output"):
        evalkit.load_reward_model(tiny.save(tmp_path, built)).prefer(PROMPTS, A, B)
