import json

import pytest

import evalkit
from evalkit import EvalkitError
from evalkit.conversation import plain_text

USER = {"role": "user", "content": "Q"}


def reply(text):
    return {"role": "assistant", "content": text}


@pytest.fixture
def load(tmp_path):
    def load(*rows, **settings):
        (tmp_path / "pairs.json").write_text(json.dumps(rows))
        items = evalkit.load_preferences(tmp_path / "pairs.json", **settings)
        return [(plain_text(i.prompt), *i.chosen, *i.rejected, i.tie) for i in items]

    return load


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": "Q", "chosen": "good", "rejected": "bad"},
        {"prompt": "Q", "chosen": ["good"], "rejected": ["bad"]},
        {"prompt": [USER], "chosen": [reply("good")], "rejected": [reply("bad")]},
        {"chosen": [USER, reply("good")], "rejected": [USER, reply("bad")]},
        {"prompt": "Q", "chosen": [USER, reply("good")], "rejected": [USER, reply("bad")]},
        {"chosen": "\n\nHuman: Q\n\nAssistant: good", "rejected": "\n\nHuman: Q\n\nAssistant: bad"},
        {"input": "Q", "output_1": "bad", "output_2": "good", "label": 2},
        {"Prompt": "Q", "Response A": "good", "Response B": "bad", "Winner": "model_a"},
        {"instruction": "Q", "input": "", "response1": "good", "response2": "bad"}
        | {"annotator1": 1, "annotator2": 2, "annotator3": 1},
    ],
)
def test_layouts(load, row):
    assert load(row) == [("Q", "good", "bad", False)]


def test_ties_booleans_and_empty_answers(load):
    rows = [
        {"instruction": "Q", "input": "x", "response1": True, "response2": "", "label": n}
        for n in (0, 2)
    ]
    assert load(*rows) == [("Q\n\nx", "true", "", True), ("Q\n\nx", "", "true", False)]


def test_a_label_of_zero_is_not_guessed(load):
    rows = [{"prompt": "Q", "response_a": "x", "response_b": "y", "label": n} for n in (0, 1)]
    with pytest.raises(EvalkitError, match="labels=from0"):
        load(*rows)
    assert load(*rows, labels="from0") == [("Q", "x", "y", False), ("Q", "y", "x", False)]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"prompt": "Q", "chosen": "x", "rejected": None}, "rejected is missing"),
        ({"chosen": "x", "rejected": "y"}, "the prompt is empty"),
        ({"prompt": "Q", "a": "x", "b": "y", "label": -1}, "the label '-1'"),
        (
            {"chosen": [USER, reply("x")], "rejected": [USER, USER, reply("y")]},
            "conversations differ",
        ),
        ({"chosen": [USER], "rejected": [USER]}, "does not end with an assistant turn"),
    ],
)
def test_a_bad_row_is_named(load, row, message):
    with pytest.raises(EvalkitError, match=f"pairs.json line 1: .*{message}"):
        load(row)
