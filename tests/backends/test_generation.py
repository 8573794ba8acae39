"""How answers end, what is kept of them, and that batching changes none."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

import evalkit
from evalkit import EvalkitError, Generate
from evalkit.backends.replies import read_reply
from evalkit.backends.transformers import decoding, pages
from evalkit.backends.transformers.budget import Budget
from evalkit.backends.transformers.sampling import Sampler
from tests import tiny

THINKS = "{{ messages[-1].content }}{{ '<think>' if enable_thinking else '!' }}"


def speaker(text, chat=None, added=()):
    tokenizer = tiny.tokenizer(chat=chat)
    tokenizer.add_tokens(list(added))
    return evalkit.load_model(tiny.reciting(tokenizer, text), tokenizer=tokenizer)


def answer(model, *arguments, **settings):
    return model.ask([Generate(*arguments, **settings)], "")[0][:4]


def endless(family="llama", **settings):
    built = tiny.model(family, eos_token_id=None, **settings)
    tokenizer = tiny.tokenizer(chat=None)
    tokenizer.eos_token = None
    return evalkit.load_model(built, tokenizer=tokenizer)


def test_a_stop_is_matched_on_the_text_and_ends_the_work(forward_calls):
    model = speaker("?abcdefghijklmnop")
    forward_calls.clear()
    assert answer(model, "?", 15, stop=["zz", "cd"]) == ("ab", False, False, "")
    assert len(forward_calls) <= 5
    assert answer(model, "?", 3, stop="cd") == ("abc", False, True, "")
    # Inside one token.
    assert speaker("?xbcdy", added=["bcd"]).generate(["?"], stop="c") == ["xb"]


def test_a_completion_keeps_its_white_space_and_skips_the_template():
    model = speaker(":\n\tx \r</s>", chat="{{ messages[-1].content }}\n")
    assert model.generate(["def f():"], chat=False) == ["\n\tx \r"]
    assert model.generate(["Write f:"]) == ["\tx"]


def test_sentencepiece_keeps_the_space_that_begins_a_completion():
    pieces = ["<s>", "</s>", "▁a", "▁x", "▁y"]
    core = Tokenizer(models.WordLevel({piece: n for n, piece in enumerate(pieces)}, "<s>"))
    core.pre_tokenizer, core.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=core, eos_token="</s>")
    model = evalkit.load_model(tiny.reciting(tokenizer, "x y</s>"), tokenizer=tokenizer)
    assert model.generate(["x"], chat=False) == [" y"]


@pytest.mark.parametrize("special", [False, True])
def test_stops_and_answers_see_only_what_follows_the_thinking(special):
    tokenizer = tiny.tokenizer(chat=THINKS)
    tokenizer.add_tokens(["<think>", "</think>"], special_tokens=special)
    tokenizer.add_tokens(["b.", "y."])
    built = tiny.reciting(tokenizer, "<think>ab.c</think>\nxy.z")
    model = evalkit.load_model(built, tokenizer=tokenizer)
    assert answer(model, "?", 20, stop=[".", "\n"], thinking=True) == ("xy", False, False, "ab.c")
    assert answer(model, "?", 3, thinking=True) == ("", False, True, "ab.c")


def test_thinking_that_closes_with_the_end_of_a_turn_goes_on():
    chat = (
        "{% for m in messages %}{{ m.content }}<|end|>{% endfor %}"
        "{{ '>' if add_generation_prompt }}"
    )
    tokenizer = tiny.tokenizer(chat=chat)
    tokenizer.add_tokens(["<|end|>"], special_tokens=True)
    opening, closing = (
        "<|channel|>analysis<|message|>",
        "<|start|>assistant<|channel|>final<|message|>",
    )
    tokenizer.add_tokens([opening, closing])
    built = tiny.reciting(tokenizer, f">{opening}hm<|end|>{closing}ok</s>")
    model = evalkit.load_model(built, tokenizer=tokenizer)
    assert model.generate(["?"], thinking=True, max_new_tokens=20) == ["ok"]


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("so 3</think>\n\n4", "4"),
        ("\n<think>3", ""),
        ("[THINK]3[/THINK]4", "4"),
        ("<|channel>thought\n3<channel|>4", "4"),
        ("Use <think> and </think> tags.", "Use <think> and </think> tags."),
        ("\n\n    return 4\n", "    return 4"),
        (" 4", "4"),
    ],
)
def test_replies(written, expected):
    assert read_reply(written).answer == expected


@pytest.mark.parametrize("family", ["llama", "stablelm"])
def test_a_repeated_prompt_is_sampled_anew_and_read_once(family, forward_calls):
    model = endless(family, rotary_dim=4)
    forward_calls.clear()
    samples = model.generate(["x" * 100] * 8, max_new_tokens=6, temperature=1)
    assert len(set(samples)) == 8
    assert sum(tokens.numel() for tokens in forward_calls) < 200
    assert model.generate(["x" * 100] * 3, max_new_tokens=6, temperature=1) == samples[:3]


@pytest.mark.parametrize(
    ("sampler", "expected"),
    [
        (Sampler(1.0), [0.05, 0.5, 0, 0.15, 0.3]),
        (Sampler(0.5), [0.0068, 0.6849, 0, 0.0616, 0.2466]),
        (Sampler(1.0, top_p=0.7), [0, 0.625, 0, 0, 0.375]),
        (Sampler(1.0, top_p=0.01), [0, 1, 0, 0, 0]),
    ],
)
@pytest.mark.parametrize("varying", ["seed", "step"])
def test_samples_follow_the_distribution(sampler, expected, varying):
    count = 40_000
    logits = torch.tensor([0.05, 0.5, 0, 0.15, 0.3]).log().expand(count, -1)
    both = range(count), [7] * count
    tokens = sampler.choose(logits, *(both if varying == "seed" else both[::-1]))
    shares = (tokens.bincount(minlength=5) / count).tolist()
    assert shares == pytest.approx(expected, abs=0.008)
    assert [share == 0 for share in shares] == [share == 0 for share in expected]


@settings(max_examples=15)
@given(
    prompts=st.lists(st.text("ab", min_size=1, max_size=6), min_size=1, max_size=8, unique=True),
    stems=st.lists(st.sampled_from(["", "p" * 40, "p" * 40 + "q" * 30]), min_size=8, max_size=8),
    answers=st.integers(2, 6),
    cache_bytes=st.sampled_from([1, 80_000, 2**20]),
)
def test_no_batch_stem_or_shortage_of_memory_changes_an_answer(
    prompts, stems, answers, cache_bytes
):
    model = endless("mistral", sliding_window=50)
    prompts = [stem + prompt for stem, prompt in zip(stems, prompts, strict=False)]
    how = {"max_new_tokens": 100, "temperature": 1.0, "stop": ["A", "B", "C"], "chat": False}
    model.backend.engine.budget = Budget(512, 512, answers=1)
    alone = model.generate(prompts, **how)
    model.backend.engine.budget = Budget(16, 512, answers, cache_bytes)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(decoding, "_LEAST_SAVING", 8)
        patch.setattr(decoding, "_SPARE_PAGES", 0)
        assert model.generate(prompts, **how) == alone


def test_a_shared_prefix_is_read_and_kept_once_while_rows_are_refilled(forward_calls, monkeypatch):
    model = endless()
    model.backend.engine.budget = Budget(512, 512, answers=8)
    sizes = []
    zeros = pages._zeros
    monkeypatch.setattr(pages, "_zeros", lambda *own: sizes.append(own[1]) or zeros(*own))
    forward_calls.clear()
    prompts = [f"{'example ' * 200}{n:02}" for n in range(40)]
    model.generate(prompts, max_new_tokens=30, temperature=1, stop=list("ABCDEFGHIJKLMNOPQRSTUVW"))
    fed = [tokens.numel() for tokens in forward_calls]
    assert sum(fed) < 1600 + 40 * 32
    assert max(sizes) * pages.PAGE < 1600
    assert fed.count(8) > len(fed) / 3


@pytest.mark.parametrize("fails_at", [2, 3, 9])
def test_running_out_of_memory_loses_and_changes_nothing(fails_at):
    model = endless()
    prompts = [f"{n}{'x' * 200}" for n in range(6)]
    expected = model.generate(prompts, max_new_tokens=12, temperature=1)
    calls = iter(range(1, 10**6))

    def fail(*_):
        if next(calls) == fails_at:
            raise torch.OutOfMemoryError

    model.backend.engine.model.register_forward_hook(fail)
    assert model.generate(prompts, max_new_tokens=12, temperature=1) == expected
    assert model.backend.engine.budget.answers == Budget.answers // 2


def test_memory_that_never_suffices_is_an_error(monkeypatch):
    def fail(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(pages, "_zeros", fail)
    with pytest.raises(EvalkitError, match="Out of memory at the smallest batch"):
        endless().generate(["a"])


def test_answers_are_cached_as_they_finish(checkpoint, monkeypatch):
    requests = [Generate(str(n), 60, 1.0, stop=list("ABCDEFGHIJKLMNOP")) for n in range(8)]
    work = evalkit.load_model(checkpoint).backend.answer(requests)
    first = next(work)
    work.close()
    assert 0 < len(first) < len(requests)
    monkeypatch.setattr(decoding.Decoder, "write", None)
    again = evalkit.load_model(checkpoint).ask([requests[at] for at in first], "")
    assert again == list(first.values())


@pytest.mark.parametrize(
    "wrong", [{"top_p": 0}, {"stop": [""]}, {"temperature": -1}, {"thinking": True, "chat": False}]
)
def test_bad_settings_are_errors(wrong):
    with pytest.raises(EvalkitError, match=f"(?i){next(iter(wrong))}"):
        Generate("?", **wrong)
