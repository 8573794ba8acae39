"""An answer is scored, and ends, where the chat template puts it."""

import pytest
import torch

import evalkit
from evalkit import EvalkitError
from evalkit.backends.transformers.encoder import TokenizerEncoder
from tests import tiny

ASKED = [{"role": "user", "content": "Why?"}]


def template(header, join="", end="</s>"):
    return (
        "{% for m in messages %}{% if m.role == 'user' %}Q: {{ m.content }}<sep>{% else %}"
        f"{{{{ {header + join!r} ~ m.content ~ {end!r} }}}}{{% endif %}}{{% endfor %}}"
        f"{{% if add_generation_prompt %}}{{{{ {header!r} }}}}{{% endif %}}"
    )


@pytest.mark.parametrize(
    ("header", "join"),
    [
        ("<s>", ""),
        ("[/INST]", ""),
        ("[/INST]", " "),
        ("assistant\n", ""),
        ("assistant", "\n"),
        ("Assistant: ", ""),
        ("<s>assistant", "<sep>final<sep>"),
    ],
)
@pytest.mark.parametrize("answer", [" Because.", "Because."])
def test_the_scored_tokens_are_the_templates_own(header, join, answer):
    tokenizer = tiny.tokenizer(chat=template(header, join))
    (tokens,) = TokenizerEncoder(tokenizer, None, False).continuations([(ASKED, answer)])
    assert [*tokens.context, *tokens.answer] == tokenizer.encode(
        f"Q: Why?<sep>{header}{join}Because."
    )
    assert tokenizer.decode(tokens.answer).lstrip(" ") == "Because."


def test_a_judge_and_an_implicit_reward_read_past_the_channel(forward_calls):
    tokenizer = tiny.tokenizer(chat=template("<s>", "<sep>final<sep>"))
    for options in ({"kind": "pairwise"}, {"reference": tiny.model(seed=1)}):
        judge = evalkit.load_reward_model(tiny.model(), tokenizer=tokenizer, **options)
        forward_calls.clear()
        judge.prefer(["Why?"], ["So."], ["No."])
        assert "<s><sep>final<sep>" in tokenizer.decode(torch.cat(forward_calls, 1)[0])


@pytest.mark.parametrize("end", ["<pad>", "<pad>\n", "\n#"])
def test_generation_stops_at_the_end_of_the_turn_though_eos_is_another_token(end):
    tokenizer = tiny.tokenizer(chat=template(">", end=end), pad_token="<pad>")
    model = evalkit.load_model(tiny.reciting(tokenizer, f">ok{end}junx"), tokenizer=tokenizer)
    assert model.generate(["Why?"], max_new_tokens=8) == ["ok"]


def test_a_template_that_drops_the_question_is_an_error():
    tokenizer = tiny.tokenizer(chat="{% for m in messages %}{{ m.role }}{% endfor %}")
    with pytest.raises(EvalkitError, match="leaves their text out"):
        evalkit.load_model(tiny.model(), tokenizer=tokenizer).loglikelihood([(ASKED, "So.")])
