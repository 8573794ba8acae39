"""Perplexity and divergence equal plain forward passes."""

import gc
import json
import math
import tracemalloc
from copy import deepcopy
from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import evalkit
from evalkit import EvalkitError
from evalkit.backends.transformers import engine
from evalkit.data import texts as readers
from evalkit.settings import Settings
from evalkit.tasks import divergence
from tests import hub, tiny

TEXTS = [" ".join(f"{n * k * 7919 % 1000}é" for n in range(10 + 9 * k)) for k in range(1, 9)]
CHAT = [
    {"role": "user", "content": "Name a planet."},
    {"role": "assistant", "content": "Mars is one."},
    {"role": "user", "content": "Another?"},
    {"role": "assistant", "content": "Venus."},
]


def wrapped(built, tokenizer=None):
    return evalkit.load_model(built, tokenizer=tokenizer or tiny.shared_tokenizer())


def noisy(built, size):
    twin = deepcopy(built)
    torch.manual_seed(1)
    for weight in twin.parameters():
        weight.data += size * torch.randn_like(weight)
    return twin


@torch.no_grad()
def log_probs(built, text, window):
    """For each token in turn, with the tokens that they predict."""
    tokens = [0, *tiny.shared_tokenizer().encode(text)]
    rows = []
    for first, stop in pairwise([*range(1, len(tokens), window), len(tokens)]):
        seen = tokens[max(stop - window - 1, 0) : stop - 1]
        rows.append(built(torch.tensor([seen])).logits[0, first - stop :])
    return torch.cat(rows).double().log_softmax(-1), tokens[1:]


@settings(max_examples=15)
@given(
    texts=st.lists(st.text("ab é", min_size=1, max_size=60).filter(str.strip), min_size=1),
    window=st.sampled_from([2, 7, 64]),
)
def test_perplexity_scores_each_token_once(texts, window):
    built = tiny.model()
    passes = [log_probs(built, text, window) for text in texts]
    nats = -sum(own[range(len(tokens)), tokens].sum().item() for own, tokens in passes)
    result = evalkit.perplexity(wrapped(built), texts, window)
    size = len("".join(texts).encode())
    assert float(result.bits_per_byte) == pytest.approx(nats / math.log(2) / size, rel=1e-5)
    assert float(result.perplexity) == pytest.approx(math.exp(nats / size), rel=1e-4)


def test_perplexity_is_paired_and_compares_only_like_with_like():
    built = tiny.model()
    before = evalkit.perplexity(wrapped(built), TEXTS, 32)
    worse = deepcopy(built)
    worse.lm_head.weight.data *= 3
    after = evalkit.perplexity(wrapped(worse), TEXTS, 32)
    for name in ("bits_per_byte", "perplexity"):
        assert evalkit.compare(after.score(name), before.score(name)).status == "failed"
        assert evalkit.compare(before.score(name), after.score(name)).status == "passed"
    with pytest.raises(EvalkitError, match="window"):
        evalkit.compare(evalkit.perplexity(wrapped(built), TEXTS, 16).perplexity, before.perplexity)
    other = evalkit.perplexity(wrapped(built, tiny.tokenizer([("2", "3")])), TEXTS, 32)
    evalkit.compare(other.bits_per_byte, before.bits_per_byte)
    with pytest.raises(EvalkitError, match="tokens"):
        evalkit.compare(other.perplexity, before.perplexity)


def test_a_window_beyond_the_models_is_an_error():
    with pytest.raises(EvalkitError, match="window is 2,048"):
        evalkit.perplexity(wrapped(tiny.model()), TEXTS, 4096)


def test_wikitext(tmp_path):
    name, config = readers.PUBLIC_TEXTS["wikitext"]
    hub.write(tmp_path, name, config, test=[{"page": text} for text in TEXTS])
    model = wrapped(tiny.model())
    result = evalkit.perplexity(model, "wikitext", data_dir=tmp_path)
    assert result.bits_per_byte == float(evalkit.perplexity(model, TEXTS).bits_per_byte)


@given(st.text("ab \n", min_size=1, max_size=300), st.integers(2, 50))
def test_a_plain_file_is_cut_with_no_loss(text, most):
    pieces = list(readers._pieces(text, most))
    assert "".join("".join(pieces).split()) == "".join(text.split())
    assert all(len(piece) <= most for piece in pieces)


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_plain_file_reads_the_same_however_it_was_saved(tmp_path, ending, encoding):
    (tmp_path / "notes.txt").write_text("Café\n\nau lait\n", encoding, newline=ending)
    (document,) = readers.read_texts(tmp_path / "notes.txt", Settings())
    assert document.body == "Café\n\nau lait"


@pytest.mark.parametrize("noise", [0.003, 0.03, 0.3])
@pytest.mark.parametrize("sharpness", [1, 4])
def test_kl_is_within_a_hundredth_of_plain_passes(noise, sharpness):
    reference = tiny.model()
    reference.lm_head.weight.data *= sharpness
    moved = noisy(reference, noise)
    p, q = (torch.cat([log_probs(own, t, 50)[0] for t in TEXTS]) for own in (reference, moved))
    by_token = (p.exp() * (p - q)).sum(-1).numpy()
    result = evalkit.divergence(wrapped(moved), wrapped(reference), TEXTS, 50)
    assert float(result.kl) == pytest.approx(by_token.mean(), rel=0.01)
    assert float(result.top_token_agreement) == (p.argmax(-1) == q.argmax(-1)).double().mean()
    assert result.percentiles[90] == pytest.approx(np.percentile(by_token, 90), rel=0.05)
    assert result.most_moved(2).kl.tolist() == sorted(result.items.kl / result.items.tokens)[:-3:-1]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_model_is_at_zero_from_itself(checkpoint, dtype):
    model = evalkit.load_model(checkpoint, dtype=dtype)
    result = evalkit.divergence(model, model, [*TEXTS, CHAT])
    assert (float(result.kl), float(result.top_token_agreement)) == (0, 1)


def test_only_the_assistants_tokens_count_with_those_that_end_its_turns():
    reference = tiny.model()
    moved, encode = noisy(reference, 0.05), tiny.shared_tokenizer().encode
    text = tiny.shared_tokenizer().apply_chat_template(CHAT, tokenize=False)
    p, q = (
        own(torch.tensor([encode(text)])).logits[0].log_softmax(-1) for own in (reference, moved)
    )
    starts = {
        said: len(encode(text[: text.index(said)])) - 1 for said in ("Mars is one.", "Venus.")
    }
    places = [start + n for said, start in starts.items() for n in range(len(said) + 1)]
    result = evalkit.divergence(wrapped(moved), wrapped(reference), [CHAT])
    assert result.items.tokens.tolist() == [len(places)]
    exact = (p.exp() * (p - q)).sum(-1)[places].mean().item()
    assert float(result.kl) == pytest.approx(exact, rel=0.03)


def test_other_tokenizers_and_templates_are_errors():
    built = tiny.model()
    with pytest.raises(EvalkitError, match="different tokenizers"):
        evalkit.divergence(wrapped(built, tiny.tokenizer([("2", "3")])), wrapped(built), TEXTS)
    retemplated = tiny.tokenizer(chat=tiny.CHAT.replace("\n{{ m.content", "\n\n{{ m.content"))
    with pytest.raises(EvalkitError, match="chat templates"):
        evalkit.divergence(wrapped(built, retemplated), wrapped(built), [CHAT])


def test_the_reference_runs_once_and_never_beside_the_model(checkpoint, tmp_path, monkeypatch):
    def loaded_now():
        gc.collect()
        return sum(type(own) is engine.Engine for own in gc.get_objects())

    loads, start = [], engine.Engine.__init__

    def counted(self, model, *rest):
        loads.append((model.name_or_path, loaded_now() - others))
        start(self, model, *rest)

    others = loaded_now()
    monkeypatch.setattr(engine.Engine, "__init__", counted)
    copies = [tiny.save(tmp_path / str(n), noisy(tiny.model(), n / 100)) for n in (1, 2)]
    first = evalkit.load_model(copies[0])
    first.loglikelihood([("Already", " loaded")])
    near = evalkit.divergence(first, checkpoint, TEXTS)
    del first
    assert near.kl < evalkit.divergence(copies[1], checkpoint, TEXTS).kl
    assert loads == [(str(own), 1) for own in (copies[0], checkpoint, *copies)]


def test_memory_does_not_follow_the_text(checkpoint, monkeypatch):
    monkeypatch.setattr(divergence, "_GROUP", 2000)
    model = evalkit.load_model(checkpoint, cache=False)
    reference = wrapped(tiny.model(seed=1))

    def peak(count):
        texts = [f"{n} {TEXTS[-1] * 4}" for n in range(count)]
        tracemalloc.start()
        evalkit.divergence(model, reference, texts)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    peak(1)
    assert peak(40) < 1.2 * peak(4)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"text": " "}, "empty"),
        ({"messages": CHAT[:1]}, "assistant"),
        ({"title": "x"}, "text"),
        ({"text": "A title", "messages": CHAT}, "messages holds text"),
    ],
)
def test_a_row_with_nothing_to_score_or_more_than_is_read_is_an_error(tmp_path, row, message):
    (tmp_path / "texts.jsonl").write_text(json.dumps(row))
    with pytest.raises(EvalkitError, match=message):
        readers.read_texts(tmp_path / "texts.jsonl", Settings())


def test_a_system_column_begins_its_conversation():
    (document,) = readers.read_texts([{"system": "Be brief.", "messages": CHAT}], Settings())
    assert document.body == [{"role": "system", "content": "Be brief."}, *CHAT]
