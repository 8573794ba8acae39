"""The hazards between text and tokens."""

import random
from functools import cache

import pytest
import transformers
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Regex, Tokenizer, models, pre_tokenizers, trainers

import evalkit
from evalkit import EvalkitError, Item
from evalkit.backends.transformers.encoder import TokenizerEncoder
from tests import tiny

ASK = [{"role": "user", "content": "Hi"}]


def decoded(tokenizer, pairs, window=None, **options):
    requests = TokenizerEncoder(tokenizer, window).continuations(pairs, **options)
    return [(tokenizer.decode(r.context), tokenizer.decode(r.answer)) for r in requests]


def test_a_token_across_the_join_loses_nothing_and_choices_stay_comparable():
    tokenizer = tiny.tokenizer(merges=[(":", "y")], words=False)
    assert len(tokenizer.encode("Q:y")) == len(tokenizer.encode("Q:"))
    pairs = [("Q:", "yes"), ("Q:", "y"), ("Q:", "no")]
    assert decoded(tokenizer, pairs) == pairs


@cache
def trained(splitting):
    """So few letters that tokens grow long, and span words wherever the splitting lets them."""
    core = Tokenizer(models.BPE())
    core.pre_tokenizer = {
        "words": pre_tokenizers.ByteLevel(add_prefix_space=False),
        "digits by three": pre_tokenizers.Split(Regex(r"\d{1,3}| ?[a-z]+|\s+"), "isolated"),
        "none": pre_tokenizers.Metaspace(split=False),
    }[splitting]
    rng = random.Random(0)
    texts = ["".join(rng.choices("ab1 \n", k=60)) for _ in range(200)] + ["a " * 64] * 200
    core.train_from_iterator(texts, trainers.BpeTrainer(vocab_size=300, show_progress=False))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core)


RUNS = st.builds(str.__mul__, st.sampled_from(["a ", "ab", "1", " ", "\n"]), st.integers(1, 70))


@pytest.mark.parametrize("splitting", ["words", "digits by three", "none"])
@given(runs=st.lists(RUNS, min_size=1, max_size=4), answer=st.text("ab1 ", min_size=1, max_size=6))
def test_an_answer_has_the_tokens_that_it_has_in_the_whole_text(splitting, runs, answer):
    tokenizer = trained(splitting)
    context = "".join(["b", *runs]).rstrip()
    encoder = TokenizerEncoder(tokenizer, None)
    (request,) = encoder.continuations([(context, answer)])
    head, whole = tokenizer.encode(context), tokenizer.encode(context + answer)
    joins_cleanly = whole[: len(head)] == head
    assert request.context.tolist() == head
    assert request.answer.tolist() == (
        whole[len(head) :] if joins_cleanly else encoder._alone(answer)
    )


def test_a_space_at_the_end_of_the_context_starts_the_answer():
    assert decoded(tiny.tokenizer(), [("Answer: ", "A")]) == [("Answer:", " A")]


@pytest.mark.parametrize(
    ("wrap", "prompt", "context"),
    [
        (None, "Q", "Q"),
        (None, "", "<s>"),
        ("<s> $A", "Q", "<s>Q"),
        ("<s> $A", "<s>Q", "<s>Q"),
        ("<s> $A </s>", "Q", "<s>Q"),
        ("<s> $A", ASK, "<s>user\nHi</s>\n<s>assistant\n"),
    ],
)
def test_bos_comes_once_and_eos_is_never_scored(wrap, prompt, context):
    assert decoded(tiny.tokenizer(wrap=wrap), [(prompt, "x")]) == [(context, "x")]


def test_bos_is_added_where_the_chat_template_lacks_it():
    tokenizer = tiny.tokenizer(wrap="<s> $A", chat="[INST] {{ messages[0].content }} [/INST]")
    assert decoded(tokenizer, [(ASK, " A")]) == [("<s>[INST] Hi [/INST]", "A")]


def test_no_space_follows_a_header_that_ends_in_a_newline():
    assert decoded(tiny.tokenizer(), [(ASK, " A")])[0][1] == "A"


@pytest.mark.parametrize(
    "ending",
    ["{% if enable_thinking is false %}<think></think>\n{% endif %}", "<think>\n"],
)
def test_thinking_is_off(ending):
    ((context, _),) = decoded(tiny.tokenizer(chat=tiny.CHAT + ending), [(ASK, " A")])
    assert context.rstrip().endswith("</think>")


def test_a_template_that_prints_the_date_gives_the_same_text_every_day():
    tokenizer = tiny.tokenizer(chat="{{ strftime_now('%Y-%m-%d') }}" + tiny.CHAT)
    assert decoded(tokenizer, [(ASK, "A")])[0][0].startswith("2025-01-01")


def test_an_item_beyond_the_window_is_an_error_or_is_counted():
    built = tiny.model(max_position_embeddings=64)
    model = evalkit.load_model(built, tokenizer=tiny.shared_tokenizer())
    items = [Item("short", ["a", "b"], 0), Item("x" * 100, ["a", "b"], 0, id="long")]
    with pytest.raises(EvalkitError, match=r"Item long needs 119 tokens.*window is 64"):
        evalkit.evaluate(model, items, "cloze")
    result = evalkit.evaluate(model, items, "cloze", truncate=True)
    assert result.items.truncated.tolist() == [False, True]
    assert "1 of 2 items were cut to fit the model's window" in result.notes


def test_truncation_keeps_bos_and_the_end_of_the_context():
    tokenizer = tiny.tokenizer(wrap="<s> $A")
    assert decoded(tokenizer, [("abcdef", "xy")], window=5, truncate=True) == [("<s>def", "xy")]
    assert decoded(tokenizer, [("abc", "xy")], window=5) == [("<s>abc", "xy")]
