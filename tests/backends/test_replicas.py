"""A real local Ray with two workers."""

import ipaddress
import os
import signal

import psutil
import pytest

import evalkit
from evalkit import EvalkitError, Item

ray = pytest.importorskip("ray", reason="Ray has no build for this Python")


@pytest.fixture(scope="module")
def spread(checkpoint):
    yield evalkit.load_model(checkpoint, replicas=2, cache=False)
    ray.shutdown()


def test_scores_equal_a_single_process(spread, checkpoint):
    ours, alone = (evalkit.evaluate(m, "starter", limit=40) for m in (spread, checkpoint))
    assert ours.setup == alone.setup
    for a, b in zip(ours.items.loglikelihoods, alone.items.loglikelihoods, strict=True):
        assert a == pytest.approx(b, abs=1e-3)
    prompts = ["one", "two", "three"]
    expected = evalkit.load_model(checkpoint).generate(prompts, max_new_tokens=5)
    assert spread.generate(prompts, max_new_tokens=5) == expected


def test_killing_a_worker_loses_no_item_and_counts_none_twice(spread, checkpoint):
    pairs = [(f"{n} {'words ' * 50}", answer) for n in range(400) for answer in "ab"]
    victim = spread.backend.uncached.workers[0]
    process = ray.get(victim.__ray_call__.remote(lambda _: os.getpid()))
    answers = []
    for done in spread.backend.uncached.answer([evalkit.Loglikelihood(*pair) for pair in pairs]):
        if not answers:
            os.kill(process, signal.SIGKILL)
        answers += done.items()
    assert ray.get(victim.__ray_call__.remote(lambda _: os.getpid())) != process
    assert sorted(index for index, _ in answers) == list(range(len(pairs)))
    expected = evalkit.load_model(checkpoint).loglikelihood(pairs)
    assert [answer.value for _, answer in sorted(answers)] == pytest.approx(expected, abs=1e-3)


def test_an_error_in_a_worker_names_the_item(spread):
    items = [Item("short", ["a", "b"], 0), Item("x" * 3000, ["a", "b"], 0, id="long")]
    with pytest.raises(EvalkitError, match=r"^Item long needs"):
        evalkit.evaluate(spread, items, "cloze")


def test_it_listens_on_loopback_alone_and_starts_no_dashboard(spread):
    processes = [p for p in psutil.Process().children(recursive=True) if p.status() != "zombie"]
    listening = [c for p in processes for c in p.net_connections() if c.status == "LISTEN"]
    addresses = [ipaddress.ip_address(c.laddr.ip.removeprefix("::ffff:")) for c in listening]
    assert addresses
    assert all(address.is_loopback for address in addresses)
    assert not any(arg.endswith("dashboard.py") for p in processes for arg in p.cmdline())
