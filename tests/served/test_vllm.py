"""vLLM, on replies recorded from a real one; then vLLM and SGLang as mocks over a tiny model."""

import json
from pathlib import Path

import pytest
import torch
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import evalkit
from evalkit import EvalkitError, Generate
from evalkit.backends.served.backend import ServedBackend
from tests import tiny
from tests.served.test_real_servers import PAIRS
from tests.test_real_models import INSTRUCT

LINES = Path(__file__).with_name("vllm_exchanges.jsonl").read_text().splitlines()
RECORDED = {exchange["what"]: exchange for exchange in map(json.loads, LINES)}
QUESTION, SKY = "Question: What do plants need?\nAnswer:", "What colour is the sky?"


@pytest.fixture
def replayed(serve, monkeypatch):
    """A request gets the reply to the fullest recorded one that it holds all of."""
    vocabulary = Tokenizer.from_file(hf_hub_download(INSTRUCT, "tokenizer.json"))

    def route(path):
        def replay(body):
            fitting = [
                own
                for own in RECORDED.values()
                if own["path"] == path and (own["request"] or {}).items() <= (body or {}).items()
            ]
            if not fitting and path == "/tokenize":
                text = body.get("prompt") or body["messages"][0]["content"]
                return {"tokens": vocabulary.encode(text).ids}
            best = max(fitting, key=lambda own: len(own["request"] or ()))
            return best["status"], best["reply"]

        return replay

    monkeypatch.setattr(ServedBackend, "_canary", lambda self: [])
    mock = serve({own["path"]: route(own["path"]) for own in RECORDED.values()})
    return mock, evalkit.load_model(mock.url)


def test_recorded_likelihoods_are_those_in_process(replayed):
    mock, model = replayed
    assert (model.info.device, model.facts.window) == ("vLLM 0.32.0", 512)
    local = evalkit.load_model(INSTRUCT, "cpu")
    letters = [(QUESTION, f" {letter}") for letter in "ABCD"]
    for pairs in (letters, [(QUESTION, " light and water"), (QUESTION, " 日本 é")]):
        mock.seen.clear()
        assert model.loglikelihood(pairs) == pytest.approx(local.loglikelihood(pairs), abs=1e-3)
        (request,) = mock.sent_to("/v1/completions")
        assert ("echo" in request) == (pairs is not letters)


def test_recorded_generation(replayed):
    mock, model = replayed
    requests = [
        Generate(SKY, 3),
        Generate(SKY, 16, stop=" blue"),
        Generate("1 2 3 4", 6, chat=False),
        Generate(SKY, 128),
    ]
    *short, whole = [(answer.value, answer.hit_limit) for answer in model.ask(requests, "")]
    assert short == [("The sky is", True), ("The sky is a deep, deep", False), (" 5 6 7", True)]
    assert whole[0].endswith("the universe.") and not whole[1]
    assert mock.sent_to("/v1/completions")[0]["repetition_penalty"] == 1


@pytest.mark.parametrize(
    ("what", "message"),
    [
        ("prompt beyond the window", "maximum context length is 512"),
        ("answer beyond the window", "cut the answer after 11 of 30"),
    ],
)
def test_recorded_windows(replayed, what, message):
    request = RECORDED[what]["request"]
    with pytest.raises(EvalkitError, match=message):
        replayed[1].generate([request["prompt"]], max_new_tokens=request["max_tokens"], chat=False)


class Engine:
    """The routes that vLLM and SGLang document. `ignored` are fields that an old one lacks."""

    def __init__(self, owner, ignored=()):
        self.owner, self.ignored = owner, ignored
        self.built, self.head = tiny.model(), tiny.classifier()
        self.tokenizer = tiny.shared_tokenizer()
        self.routes = {
            "/v1/models": lambda _: {"data": [{"id": "m", "owned_by": owner}]},
            "/tokenize": lambda body: {"tokens": self.tokens(body)},
            "/detokenize": self.detokenize,
            "/v1/completions": self.completions,
            "/generate": self.generate,
            "/classify": self.classify,
        }

    def tokens(self, body):
        text = body.get("prompt") or self.tokenizer.apply_chat_template(
            body["messages"],
            tokenize=False,
            add_generation_prompt=body.get("add_generation_prompt", True),
        )
        return self.tokenizer.encode(text)

    def detokenize(self, body):
        return {"prompt" if self.owner == "vllm" else "text": self.tokenizer.decode(body["tokens"])}

    def table(self, tokens):
        return self.built(torch.tensor([tokens])).logits[0].log_softmax(-1).tolist()

    def completions(self, body):
        body = {key: value for key, value in body.items() if key not in self.ignored}
        prompts = body["prompt"] if isinstance(body["prompt"][0], list) else [body["prompt"]]
        choices = []
        for index, tokens in enumerate(prompts):
            *earlier, last = self.table(tokens)
            echoed = [None, *(row[token] for row, token in zip(earlier, tokens[1:], strict=True))]
            top = {f"token_id:{own}": last[own] for own in body.get("logprob_token_ids", [0])}
            values = {"token_logprobs": echoed if body.get("echo") else [-1], "top_logprobs": [top]}
            choices.append({"index": index, "logprobs": values})
        return {"choices": choices[::-1]}

    def generate(self, body):
        tokens, start = body["input_ids"], body.get("logprob_start_len", 0)
        table = self.table(tokens)
        read = [
            [table[at - 1][tokens[at]], tokens[at], None] for at in range(start + 1, len(tokens))
        ]
        wanted = [[table[-1][token], token, None] for token in body.get("token_ids_logprob", [])]
        first = [None, tokens[start], None]
        return {
            "meta_info": {
                "input_token_logprobs": [first, *read],
                "output_token_ids_logprobs": [wanted],
            }
        }

    def classify(self, body):
        logits = self.head(torch.tensor([self.tokens(body)])).logits[0]
        is_raw = body["use_activation"] is False and "use_activation" not in self.ignored
        return {"data": [{"index": 0, "probs": (logits if is_raw else logits.sigmoid()).tolist()}]}


@pytest.mark.parametrize(
    ("owner", "ignored"), [("vllm", ()), ("vllm", ["logprob_token_ids"]), ("sglang", ())]
)
def test_likelihoods_are_those_in_process(serve, checkpoint, owner, ignored):
    mock = serve(Engine(owner, ignored).routes)
    served, local = evalkit.load_model(mock.url), evalkit.load_model(checkpoint)
    long = [("A long passage. " * 20, answer) for answer in (" yes", " yet", " no")]
    letters = [("Which?", " A"), ("Which?", " B")]
    for pairs in (PAIRS, letters, long):
        mock.seen.clear()
        assert served.loglikelihood(pairs) == pytest.approx(local.loglikelihood(pairs), abs=1e-3)
    # An echo would compute the passage again for each answer.
    echoes = [body for body in mock.sent_to("/v1/completions") if body.get("echo")]
    assert any(isinstance(body["prompt"][0], list) for body in echoes) == bool(ignored)
    assert served.info.template == local.info.template


def test_an_echo_that_is_ignored_is_an_error_not_chance(serve):
    with pytest.raises(EvalkitError, match="each needs one finite log-probability"):
        evalkit.load_model(serve(Engine("vllm", ["echo"]).routes).url)


def test_behind_a_gateway_it_scores_with_a_tokenizer_of_ours(serve, checkpoint):
    routes = {path: own for path, own in Engine("vllm").routes.items() if path.startswith("/v1")}
    url = serve(routes).url
    with pytest.raises(EvalkitError, match="#tokenizer=FOLDER"):
        evalkit.load_model(url).loglikelihood(PAIRS[:4])
    served = evalkit.load_model(f"{url}#tokenizer={checkpoint}").loglikelihood(PAIRS[:4])
    assert served == pytest.approx(
        evalkit.load_model(checkpoint).loglikelihood(PAIRS[:4]), abs=1e-3
    )
    with pytest.raises(EvalkitError, match="is not that of m"):
        evalkit.load_model(
            serve(Engine("vllm").routes).url, tokenizer=tiny.tokenizer(wrap="<s> $A")
        )


def test_rewards_are_raw(serve):
    rows = ["Why?", "How?"], ["So.", ""]
    local = evalkit.load_reward_model(tiny.classifier(), tokenizer=tiny.shared_tokenizer())
    served = evalkit.load_reward_model(serve(Engine("vllm").routes).url)
    assert served.score(*rows) == pytest.approx(local.score(*rows), abs=1e-3)
    with pytest.raises(EvalkitError, match="ignores use_activation"):
        evalkit.load_reward_model(serve(Engine("vllm", ["use_activation"]).routes).url)
