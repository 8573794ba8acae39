"""llama-server, Ollama and `transformers serve` give what the checkpoint gives in process."""

import json
import shutil
import subprocess
import sys
import urllib.request

import pytest

import evalkit
from evalkit import EvalkitError, Generate
from evalkit.backends.store import cache_path
from evalkit.data.source import bundled
from tests.served import engines
from tests.test_real_models import INSTRUCT, pretrained

TURNS = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Why é?"}]
PAIRS = [
    *(("Question: why?\nAnswer:", f" {letter}") for letter in "ABCD"),
    ("Question: why?\nAnswer:", " because"),
    ("Say it: ", "naïve 日本 🙂"),
    ("Ends", " here</s><|im_end|> and after"),
    ("Nothing", ""),
    (TURNS, " Because."),
]
PROMPTS = ["Name a planet.", TURNS, "What is 12 + 30?", "Écris un mot."]
TEMPLATE = "{{ range .Messages }}<s>{{ .Role }}\n{{ .Content }}</s>\n{{ end }}<s>assistant\n"


@pytest.fixture(scope="module")
def llama(weights):
    options = "-np", 2, "-c", 4096, "-t", 1, "--metrics", *engines.FLOAT32
    with engines.llama_server(weights / "tiny-f32.gguf", *options) as url:
        yield url


@pytest.fixture(scope="module")
def ollama_server(weights, tmp_path_factory):
    with engines.ollama(tmp_path_factory.mktemp("ollama")) as (url, create):

        def add(name, file):
            settings = "PARAMETER num_ctx 512\nPARAMETER repeat_penalty 3\nPARAMETER num_thread 1"
            create(name, f'FROM {weights / file}\nTEMPLATE """{TEMPLATE}"""\n{settings}')
            return f"{url}#{name}"

        yield add


@pytest.fixture(scope="module")
def ollama(ollama_server):
    return ollama_server("tiny", "tiny-f32.gguf")


@pytest.fixture(scope="module")
def transformers_serve(weights):
    with engines.transformers_serve(weights / "tiny") as url:
        yield url


@pytest.fixture(params=["llama", "ollama", "transformers_serve"])
def url(request):
    return request.getfixturevalue(request.param)


def test_greedy_answers_are_the_same_whatever_the_servers_defaults(url, weights):
    served, local = evalkit.load_model(url), evalkit.load_model(weights / "tiny")
    stops = [local.generate(PROMPTS[:1], max_new_tokens=12)[0][5:7], *"~!@#$"]
    requests = [
        Generate(prompt, 12, chat=chat, stop=stop)
        for prompt in PROMPTS
        for chat, stop in ((True, ()), (False, ()), (True, stops))
    ]
    assert served.ask(requests, "") == local.ask(requests, "")


def test_samples_differ(url):
    samples = evalkit.load_model(url).generate(
        ["Hi"] * 4, max_new_tokens=12, temperature=1, top_p=0.3
    )
    assert len(set(samples)) == 4


def test_a_prompt_or_an_answer_beyond_the_window_is_an_error(url):
    model = evalkit.load_model(url)
    with pytest.raises(EvalkitError, match="Request 1 got no answer"):
        model.generate(["x" * 5000], max_new_tokens=4)
    if "transformers" not in model.info.device:
        with pytest.raises(EvalkitError, match="The server cut the answer after"):
            model.generate(["x" * ((model.facts.window or 512) - 50)], max_new_tokens=100)


def test_log_likelihoods_on_llama_server(llama, weights):
    pairs = [*PAIRS, ("", "No context")]
    expected = evalkit.load_model(weights / "tiny").loglikelihood(pairs)
    for tokenizer in (None, weights / "tiny"):
        served = evalkit.load_model(llama, tokenizer=tokenizer)
        assert served.loglikelihood(pairs) == pytest.approx(expected, abs=1e-2)
    assert not cache_path().exists() or "127.0.0.1" not in cache_path().read_text("latin-1")


def test_real_weights_on_llama_server(tmp_path):
    engines.program("llama-server")
    file = engines.save_gguf(tmp_path / "f32.gguf", *pretrained(INSTRUCT), splitting="smollm")
    local = evalkit.load_model(INSTRUCT, "cpu")
    with engines.llama_server(file, "-np", 2, "-c", 1024, *engines.FLOAT32) as url:
        served = evalkit.load_model(url)
        assert served.loglikelihood(PAIRS) == pytest.approx(local.loglikelihood(PAIRS), abs=1e-2)
        answers = [own.generate(PROMPTS, max_new_tokens=16) for own in (served, local)]
    file.unlink()
    assert answers[0] == answers[1]
    assert served.info.template == local.info.template


@pytest.mark.parametrize("prompt", ["type0_letter", "cloze"])
def test_a_questions_prompt_is_computed_about_once(llama, prompt):
    def computed():
        with urllib.request.urlopen(llama.replace("/v1", "/metrics")) as reply:
            lines = reply.read().decode().splitlines()
        return float(
            next(own for own in lines if own.startswith("llamacpp:prompt_tokens_t")).split()[1]
        )

    model, before = evalkit.load_model(llama), computed()
    items = [evalkit.Item(f"{n}{'?' * 300}", ["one", "two", "three", "four"], 0) for n in range(12)]
    evalkit.evaluate(model, items, prompt)
    texts = sum(len(evalkit.load_prompt(prompt)(item).context) for item in items)
    assert 12 * 300 < computed() - before < 1.1 * texts


def test_a_base_model_is_not_given_llama_servers_default_template(weights):
    with engines.llama_server(weights / "base.gguf", "-t", 1) as url:
        assert not evalkit.load_model(url).facts.has_chat_template


def test_other_weights_at_the_same_path_are_noticed(weights, tmp_path):
    file, port = shutil.copy(weights / "tiny-f32.gguf", tmp_path / "a.gguf"), engines.free_port()
    with engines.llama_server(file, "-t", 1, port=port) as url:
        model = evalkit.load_model(url, revision="1")
        model.loglikelihood(PAIRS[:1])
    shutil.copy(weights / "other.gguf", file)
    with engines.llama_server(file, "-t", 1, port=port):
        for pairs in (PAIRS[:1], PAIRS[1:2]):
            with pytest.raises(EvalkitError, match="changed during the run"):
                model.loglikelihood(pairs)
        with pytest.raises(EvalkitError, match="Name another revision"):
            evalkit.load_model(url, revision="1")


def test_ollama_is_cached_by_its_digest(ollama_server):
    first = evalkit.load_model(ollama_server("swapped", "tiny-f32.gguf"))
    answers = first.generate(["Hi"], max_new_tokens=8)
    assert first.info.is_pinned and cache_path().exists()
    second = evalkit.load_model(ollama_server("swapped", "other.gguf"))
    assert second.generate(["Hi"], max_new_tokens=8) != answers
    with pytest.raises(EvalkitError, match="changed during the run"):
        first.generate(["Hi"], max_new_tokens=8)


@pytest.fixture
def evals(pytester):
    shutil.copytree(
        bundled("evals"), "evals", ignore=shutil.ignore_patterns("__pycache__", "*.toml")
    )
    return lambda *options: pytester.runpytest(
        "evals", "--limit=30", "--max-new-tokens=4", *options
    )


def test_a_deployment_is_gated_against_its_checkpoint_and_the_other_way(evals, llama, weights):
    for model, baseline in ((llama, weights / "tiny"), (weights / "tiny", llama)):
        result = evals(
            f"--model={model}", f"--baseline={baseline}", "--prompts=cloze", "--dtype=float32"
        )
        assert result.ret == 0
        result.stdout.fnmatch_lines(["*baseline ran in*F32*llama-server*"])
        result.stdout.no_fnmatch_line("*chat template*")


def test_a_server_that_cannot_score_says_so_first(evals, transformers_serve):
    result = evals(
        f"--model={transformers_serve}", "--benchmarks=starter_sums,starter", "--measure"
    )
    result.stdout.fnmatch_lines(["*cannot score*--prompts reasoning*"])
    result.assert_outcomes(errors=1)
    assert (
        evals(f"--model={transformers_serve}", "--prompts=reasoning", "--limit=5", "--measure").ret
        == 0
    )


def test_a_served_run_imports_no_torch(url, pytester):
    pytester.makeconftest("import sys\ndef pytest_unconfigure(): print('torch' in sys.modules)")
    pytester.makepyfile(
        "import evalkit\ndef test_it(model, gate):\n"
        "    gate(evalkit.evaluate_answers(model, 'starter_sums', max_new_tokens=2).acc)"
    )
    options = [f"--model={url}", "--limit=2", "--measure", "--report=out"]
    ran = subprocess.run([sys.executable, "-m", "pytest", *options], capture_output=True, text=True)
    assert (ran.returncode, ran.stdout.split()[-1]) == (0, "False")
    assert json.loads((pytester.path / "out/results.json").read_text())["model"]["name"] == url
