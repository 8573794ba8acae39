"""A server that misbehaves gives an error or the right answers, and never a score of its own."""

import itertools
import random
import threading
import time
from pathlib import Path

import pytest

import evalkit
from evalkit import EvalkitError, Generate
from evalkit.backends.protocol import Answer
from evalkit.backends.served import dispatch
from evalkit.cli import main

CHAT = "/v1/chat/completions"
PROMPTS = [f"p{n:02}" for n in range(40)]


def reply(text, finish="stop", model="m", tokens=3, read=90, **message):
    choice = {"index": 0, "finish_reason": finish, "message": {"content": text, **message}}
    usage = {"prompt_tokens": read, "completion_tokens": tokens}
    return {"model": model, "choices": [choice], "usage": usage}


def echo(body):
    return reply(body["messages"][-1]["content"].upper())


@pytest.fixture
def hosted(serve):
    def hosted(chat=echo, models=("m",)):
        return serve({"/v1/models": lambda _: {"data": [{"id": id} for id in models]}, CHAT: chat})

    return hosted


def after(*replies):
    """These first, and then good ones."""
    waiting = list(replies)
    return lambda body: waiting.pop(0) if waiting else echo(body)


def test_replies_out_of_order_keep_their_prompts_and_every_setting_is_sent(hosted):
    mock = hosted(lambda body: time.sleep(random.Random(body["seed"]).random() / 20) or echo(body))
    assert evalkit.load_model(mock.url).generate(PROMPTS[::-1]) == [
        p.upper() for p in PROMPTS[::-1]
    ]
    neutral = {"temperature": 0, "top_p": 1, "frequency_penalty": 0, "presence_penalty": 0}
    assert mock.sent_to(CHAT)[0].items() >= (neutral | {"max_tokens": 512}).items()


@pytest.mark.parametrize(
    "fault",
    [
        (429, {"error": {"message": "Slow down"}}),
        (503, {"error": "Loading"}),
        (200, "<html>"),
        {"error": {"message": "Overloaded"}},
        {"choices": []},
        reply(None),
        reply(""),
        reply("Half an ans", "abort"),
    ],
)
def test_a_passing_fault_is_tried_again_within_bounds_and_never_scored(hosted, fault):
    assert evalkit.load_model(hosted(after(fault, fault)).url).generate(["a"]) == ["A"]
    mock = hosted(lambda _: fault)
    with pytest.raises(EvalkitError, match="the last of 8 tries"):
        evalkit.load_model(mock.url).generate(["a"])
    assert len(mock.sent_to(CHAT)) == 8


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ((429, {"error": {"message": "Pay", "code": "insufficient_quota"}}), "replied 429: Pay"),
        ((429, {}, ("Retry-After", "3600")), "a wait of 3,600 s"),
        ((400, {"error": {"message": "Only 1", "param": "temperature"}}), "replied 400: Only 1"),
        ((307, {}, ("Location", "/elsewhere")), "replied 307"),
        (reply("", "content_filter"), "content_filter"),
        (reply(None, refusal="I will not"), "refusal"),
        (reply("Long", tokens=900), "wrote 900 tokens"),
        (reply("Short", "length", tokens=20), "cut the answer after 20 of 512"),
    ],
)
def test_a_final_fault_is_an_error_at_once(hosted, fault, message):
    with pytest.raises(EvalkitError, match=message):
        evalkit.load_model(hosted(after(fault)).url).generate(["a"])


def test_retry_after_is_obeyed(hosted):
    times = []
    answer = after((429, {}, ("Retry-After", "0.3")))
    mock = hosted(lambda body: times.append(time.monotonic()) or answer(body))
    evalkit.load_model(mock.url).generate(["a"])
    assert times[1] - times[0] >= 0.3


def test_a_timeout_is_tried_once_more(hosted):
    mock = hosted(lambda body: time.sleep(3) or echo(body))
    with pytest.raises(EvalkitError, match=r"no reply in 0\.5 s.*last of 2 tries"):
        evalkit.load_model(f"{mock.url}#timeout=0.5").generate(["a"])


def test_a_prompt_that_was_cut_is_an_error(hosted):
    with pytest.raises(EvalkitError, match="read only 90 tokens of a prompt of 500 words"):
        evalkit.load_model(hosted().url).generate(["word " * 500])


def test_null_content_after_long_thinking_is_a_cut_answer(hosted):
    mock = hosted(lambda _: reply(None, "length", tokens=8, reasoning="Hm"))
    request = Generate("a", 8, thinking=True, stop="\n")
    assert evalkit.load_model(mock.url).ask([request], "") == [Answer("", False, True, "Hm")]
    assert "stop" not in mock.sent_to(CHAT)[0]


def test_stops_apply_on_our_side_and_not_to_thinking_that_nobody_asked_for(hosted):
    mock = hosted(lambda body: reply("<think>a" if "stop" in body else "<think>a.b</think>c.d"))
    assert evalkit.load_model(mock.url).generate(["a"], stop=list("12345.")) == ["c"]
    assert len(mock.sent_to(CHAT)[0]["stop"]) == 4


def test_a_hosted_model_gets_only_what_it_takes(hosted):
    def picky(body):
        refused = sorted(body.keys() & {"max_tokens", "stop", "presence_penalty"})
        return (400, {"error": {"message": "No", "param": refused[0]}}) if refused else echo(body)

    mock = hosted(picky)
    assert evalkit.load_model(mock.url).generate(["a b"], stop=" ", max_new_tokens=7) == ["A"]
    assert mock.sent_to(CHAT)[-1]["max_completion_tokens"] == 7


def test_a_server_killed_in_a_run_loses_nothing_that_was_finished(hosted):
    answered, is_dying = [], True

    def dying(body):
        if is_dying and len(answered) >= 25:
            mock.routes["/v1/models"] = lambda _: 1 / 0
            raise ConnectionError
        answered.extend([body] if body["max_tokens"] == 512 else [])
        return echo(body)

    mock = hosted(dying)
    models = mock.routes["/v1/models"]
    with pytest.raises(EvalkitError, match="Cannot reach"):
        evalkit.load_model(mock.url, revision="1").generate(PROMPTS)
    is_dying, mock.routes["/v1/models"] = False, models
    assert evalkit.load_model(mock.url, revision="1").generate(PROMPTS) == [
        p.upper() for p in PROMPTS
    ]
    assert len(answered) == len(PROMPTS)
    mock.kill()
    with pytest.raises(EvalkitError, match=r"Cannot reach.*refused"):
        evalkit.load_model(mock.url)


def test_nothing_is_replayed_without_a_revision_or_under_another(hosted):
    count = itertools.count()
    mock = hosted(lambda body: reply(str(next(count)) if body["max_tokens"] == 512 else "Hi"))
    plain = evalkit.load_model(mock.url)
    named = [evalkit.load_model(mock.url, revision=own) for own in "112"]
    assert [own.generate(["a"])[0] for own in (plain, plain, *named)] == list("01223")


def test_a_revision_is_not_shared_by_other_servers_or_by_an_alias_that_has_moved(hosted):
    one, other = hosted(), hosted(lambda _: reply("other"))
    models = [evalkit.load_model(own.url, revision="1") for own in (one, other)]
    assert [model.generate(["a"]) for model in models] == [["A"], ["other"]]
    one.routes[CHAT] = lambda _: reply("newer", model="m-0601")
    models.append(evalkit.load_model(one.url, revision="1"))
    assert models[-1].generate(["a"]) == ["newer"]
    assert len({model.info.digest for model in models}) == 3


@pytest.fixture
def wrong_sums(hosted, pytester):
    pytester.makepyfile(
        "import evalkit\ndef test_it(model, gate):\n"
        "    gate(evalkit.evaluate_answers(model, 'starter_sums').acc)"
    )
    return hosted(lambda _: reply("0"), ["m:latest"]).url


@pytest.mark.parametrize(
    ("key", "applies"),
    [
        ("URL", True),
        ("URL/#m", True),
        ("URL#revision=1", True),
        ("m", True),
        ("m:*", True),
        ("URL#n", False),
        ("URL#revision=2", False),
        ("http://127.0.0.1:*", True),
    ],
)
def test_a_floor_applies_under_any_name_for_a_served_model(wrong_sums, pytester, key, applies):
    section = f'models."{key.replace("URL", wrong_sums)}".floors.starter_sums'
    Path("thresholds.toml").write_text(f"[floors.starter_sums]\nacc = 0.0\n[{section}]\nacc = 0.9")
    result = pytester.runpytest(f"--model={wrong_sums}#concurrency=2", "--served-revision=1")
    assert result.ret == int(applies)


def test_a_url_alone_does_not_make_a_run_the_baselines_own_model(wrong_sums, pytester):
    statuses = []
    for tokens in (8, 9):
        pytester.runpytest(
            f"--model={wrong_sums}", f"--max-new-tokens={tokens}", "--measure", "--report=r"
        )
        statuses.append(bool(main(["promote", "r", "--to", "baseline.json"])))
    assert statuses == [False, True]


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("bob:s3cret@127.0.0.1:1/v1", "starts with http"),
        ("http://bob:s3/cret@127.0.0.1:1/v1", "In a password"),
        ("http://127.0.0.1:1/v1?key=s3cret", "takes no query"),
        ("http://127.0.0.1:1/v1#key_env=s3cret", "environment variable that is set"),
        ("http://127.0.0.1:1/v1#other", "name is given twice"),
    ],
)
def test_a_mistaken_url_is_an_error_that_shows_no_secret(url, message):
    with pytest.raises(EvalkitError, match=message) as error:
        evalkit.load_model(url, **({"name": "m"} if "//" in url else {}))
    assert "cret" not in str(error.value)


def test_other_apis_words_for_the_same_things(hosted):
    parts = [{"type": "thinking", "thinking": []}, {"type": "text", "text": "So"}]
    model = evalkit.load_model(hosted(lambda _: reply(parts, "MAX_TOKENS")).url)
    assert model.ask([Generate("a", 3)], "") == [Answer("So", hit_limit=True)]


def test_a_model_that_changes_in_a_run_is_an_error(hosted):
    model = evalkit.load_model(hosted(after(reply("a", model="m-0101"))).url)
    with pytest.raises(EvalkitError, match="changed during the run, from m"):
        model.generate(["a", "b"])


def test_the_model_is_named_where_there_are_several(hosted):
    mock = hosted(models=["small", "large"])
    with pytest.raises(EvalkitError, match=r"serves small; large\. Name one"):
        evalkit.load_model(mock.url)
    with pytest.raises(EvalkitError, match="Did you mean 'large'"):
        evalkit.load_model(mock.url, name="larg")
    evalkit.load_model(f"{mock.url}#large").generate(["a"])
    assert mock.sent_to(CHAT)[0]["model"] == "large"


def test_a_url_can_judge_and_be_either_side_of_a_duel(hosted):
    def prefers_capitals(body):
        return reply("A" if "[Reply A]\nP" in body["messages"][-1]["content"] else "Reply B.")

    loud, quiet, judge = hosted(), hosted(lambda _: reply("hush")), hosted(prefers_capitals)

    def duel(**options):
        pairwise = evalkit.load_reward_model(judge.url, "pairwise", **options)
        return evalkit.head_to_head(
            loud.url, f"{quiet.url}#revision=1", pairwise, prompts=PROMPTS[:4]
        )

    assert duel(revision="1").win_rate == 1
    assert any("#revision=NAME" in note for note in duel().notes)
    with pytest.raises(EvalkitError, match="--reward-kind pairwise"):
        evalkit.load_reward_model(judge.url)
    with pytest.raises(EvalkitError, match="said neither Yes nor No"):
        evalkit.evaluate_answers(loud.url, ["a"], quiet.url, rubric="Loud.")


def test_openais_key_goes_only_where_it_was_meant_to(hosted, monkeypatch):
    mock = hosted()
    secrets = {"OPENAI_API_KEY": "s3cret", "OPENAI_ORG_ID": "s3cret", "OURS": "own-key"}
    for name, value in (secrets | {"OPENAI_CUSTOM_HEADERS": "X-Key: s3cret"}).items():
        monkeypatch.setenv(name, value)
    evalkit.load_model(mock.url).generate(["a"])
    evalkit.load_model(f"{mock.url}#key_env=OURS").generate(["a"])
    assert "s3cret" not in str(mock.headers)
    assert mock.headers[-1]["Authorization"] == "Bearer own-key"
    monkeypatch.setenv("OPENAI_BASE_URL", mock.url)
    evalkit.load_model(mock.url).generate(["a"])
    assert mock.headers[-1]["Authorization"] == "Bearer s3cret"


@pytest.mark.parametrize("fails", [False, True])
def test_no_secret_is_stored_or_shown(hosted, pytester, monkeypatch, fails):
    monkeypatch.setenv("OURS", "s3cret")
    monkeypatch.setenv("EVALKIT_CACHE_DIR", "cache")
    count = itertools.count()
    refusal = 401, {"error": {"message": "Wrong key s3cret"}}
    mock = hosted(lambda body: refusal if fails and next(count) > 4 else echo(body), ["m", "n"])
    pytester.makepyfile(
        "import evalkit\ndef test_it(model, gate, evalkit_options):\n"
        "    gate(evalkit.evaluate_answers(model, 'starter_sums', limit=4).acc)\n"
        "def test_other(evalkit_options): assert not evalkit_options"
    )
    signed = mock.url.replace("//", "//user:s3cret@")
    for model, baseline in itertools.permutations([signed, f"{mock.url}#key_env=OURS"]):
        baseline += "&m" if "#" in baseline else "#m"
        options = (
            f"--model={model}",
            "--served-name=n",
            "--served-revision=1",
            f"--baseline={baseline}",
        )
        result = pytester.runpytest_subprocess(*options, "--report=out", "--junitxml=out.xml")
        assert ("***" in str(result.stdout) + str(result.stderr)) == fails
        files = [path for path in Path().rglob("*") if path.is_file()]
        assert Path("out/results.json") in files or fails
        assert not [path for path in files if b"s3cret" in path.read_bytes()]


def test_jobs_and_tokens_in_flight_are_bounded_and_overload_lowers_them(hosted):
    running, most, lock = [0], [0], threading.Lock()

    def work(_):
        with lock:
            running[0] += 1
            most[0] = max(most[0], running[0])
        time.sleep(0.02)
        with lock:
            running[0] -= 1

    assert sum(map(len, dispatch.dispatch([dispatch.Job(work, 10)] * 20, 8, 35))) == 20
    assert most[0] == 3
    room = threading.Semaphore(2)

    def narrow(body):
        if not room.acquire(blocking=False):
            return 503, {}
        time.sleep(0.02)
        room.release()
        return echo(body)

    assert len(evalkit.load_model(hosted(narrow).url).generate(PROMPTS)) == len(PROMPTS)


def test_answers_from_before_a_change_was_found_leave_the_cache(hosted):
    def swapped(body):
        prompt = body["messages"][-1]["content"]
        return reply("other", model="n" if prompt == "c" else "m")

    mock = hosted(swapped)
    url = f"{mock.url}#revision=1&concurrency=1"
    with pytest.raises(EvalkitError, match="changed during the run"):
        evalkit.load_model(url).generate(["a", "b", "c"])
    mock.routes[CHAT] = echo
    assert evalkit.load_model(url).generate(["a", "b", "c"]) == ["A", "B", "C"]


def test_an_answer_that_ran_past_the_window_is_an_error(serve):
    card = {"id": "m", "max_model_len": 100}
    routes = {"/v1/models": lambda _: {"data": [card]}, CHAT: lambda _: reply("So", tokens=40)}
    with pytest.raises(EvalkitError, match="took 130 tokens, beyond the server's window of 100"):
        evalkit.load_model(serve(routes).url).generate(["a"], max_new_tokens=40)


def test_a_reply_that_repeats_the_key_is_no_answer(hosted, monkeypatch):
    monkeypatch.setenv("KEY", "sk-made-up-for-a-test")
    mock = hosted(lambda _: reply("Gateway error: Bearer sk-made-up-for-a-test"))
    with pytest.raises(EvalkitError, match="repeats its key") as raised:
        evalkit.load_model(f"{mock.url}#key_env=KEY").generate(["a"])
    assert "made-up" not in str(raised.value)


def test_a_reply_of_white_space_is_asked_for_again(hosted):
    assert evalkit.load_model(hosted(after(reply(" \n"))).url).generate(["a"]) == ["A"]


def test_a_judge_that_ends_on_the_other_verdict_gives_none(hosted):
    judge = hosted(lambda _: reply("Yes, the response disagrees with the answer, so: No"))
    with pytest.raises(EvalkitError, match="said neither"):
        evalkit.evaluate_answers(["5"], [{"prompt": "2 + 2?", "answer": "4"}], grader=judge.url)


def test_a_setting_given_twice_is_an_error(hosted):
    with pytest.raises(EvalkitError, match="gives its revision twice"):
        evalkit.load_model(f"{hosted().url}#revision=1&revision=2")
