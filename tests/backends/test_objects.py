"""A user's own object as a model."""

from types import SimpleNamespace

import numpy as np
import pytest

import evalkit
from evalkit import EvalkitError, Item
from evalkit.api import context
from evalkit.backends.store import cache_path
from evalkit.settings import Settings

ITEMS = [Item(f"q{n}", ["x", "yy"], n % 4 == 0, id=f"id{n}") for n in range(400)]


class Brief:
    def __init__(self, sign=-1):
        self.sign = sign
        self.asked = []

    def loglikelihood(self, pairs):
        self.asked += pairs
        return np.array([self.sign * len(answer) - 9.0 for _, answer in pairs])


class Echo:
    def generate(self, prompts, **settings):
        return [f"{prompt} {settings}" for prompt in prompts]


def test_it_is_scored_in_order_and_never_cached():
    own = Brief()
    model = evalkit.load_model(own)
    assert evalkit.evaluate(model, ITEMS, "cloze").acc == 0.75
    own.sign = 1
    assert evalkit.evaluate(model, ITEMS, "cloze").acc == 0.25
    assert len(own.asked) == 2 * 800
    assert not cache_path().exists()


def test_generation_gets_every_setting_and_can_fight_a_duel():
    settings = {"max_new_tokens": 3, "temperature": 0.5, "seed": 7}
    assert evalkit.load_model(Echo()).generate(["a"], **settings) == [f"a {settings}"]
    assert evalkit.head_to_head(Echo(), {"a": "b"}, lambda _, text: len(text)).win_rate == 1


def test_a_job_that_it_lacks_is_named():
    with pytest.raises(EvalkitError, match=r"starter/type0: Echo has no loglikelihood\(\) method"):
        evalkit.evaluate(Echo(), "starter")
    with pytest.raises(EvalkitError, match=r"Brief has no generate\(\) method"):
        evalkit.head_to_head(Brief(), {"a": "b"}, lambda _, text: len(text))
    with pytest.raises(EvalkitError, match="or an object with loglikelihood"):
        evalkit.load_model(object())
    with pytest.raises(EvalkitError, match=r"as in Echo\(\)"):
        evalkit.load_model(Echo)


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (lambda pairs: [-1.0], "gave 1 answers for 4 inputs"),
        (lambda pairs: None, "must return a list"),
        (lambda pairs: [-1, -1, float("nan"), -1], "Item id1 got nan"),
        (lambda pairs: [2.5] * 4, "a loss needs its sign changed"),
        (lambda pairs: [(-1.0, True)] * 4, "Item id0 got"),
        (lambda pairs: pairs.reverse() or [-1] * 4, "reordered its input"),
        (lambda context, answer: -1, r"must take \(pairs\)"),
    ],
)
def test_a_bad_answer_is_an_error(method, message):
    with pytest.raises(EvalkitError, match=message):
        evalkit.evaluate(SimpleNamespace(loglikelihood=method), ITEMS[:2], "cloze")


def test_a_missing_generation_is_not_an_empty_answer():
    model = evalkit.load_model(SimpleNamespace(generate=lambda prompts, **_: ["a", None]))
    with pytest.raises(EvalkitError, match="Request 2 got None"):
        model.generate(["one", "two"])


def test_objects_that_differ_are_told_apart():
    digests = [evalkit.load_model(own).info.digest for own in (Brief(), Brief(), Brief(1))]
    assert digests[0] == digests[1] != digests[2]
    assert evalkit.load_model(Brief(), name="ours", version="2").info.name == "ours"


def test_an_object_that_changes_during_an_early_stop_is_an_error_not_a_mixture():
    own = Brief()
    with context.using(context.Context(Settings(early_stop=True))):
        result = evalkit.evaluate(own, ITEMS, "cloze")
    assert result.partial
    own.sign = 1
    with pytest.raises(EvalkitError, match="changed while"):
        float(result.acc)
