"""The fixtures that eval files use."""

import atexit
import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

import evalkit
from evalkit.api.context import current
from evalkit.backends.served.address import is_url
from evalkit.errors import EvalkitError
from evalkit.plugin.options import Options
from evalkit.plugin.recorder import RECORDER
from evalkit.plugin.selection import uses_fixture
from evalkit.plugin.session import SESSION, Session

if TYPE_CHECKING:
    from evalkit.backends.model import Model
    from evalkit.backends.opening import Loading
    from evalkit.plugin.gating import Gate
    from evalkit.prompts import Renderer
    from evalkit.rewards.base import RewardModel

_HOW_TO_RUN_PUBLIC = (
    "This ran the starter set, which is model-written and model-labelled. For the public "
    "benchmarks, add --benchmarks all, or some of: {}."
)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    sources = {"benchmark_name": _benchmarks, "renderer": _prompts}
    names = [n for n in sources if uses_fixture(metafunc, n) and n not in _parametrized(metafunc)]
    if not names:
        return
    options = metafunc.config.stash[SESSION].options
    cases = _cases(options) if len(names) == 2 else [(own,) for own in sources[names[0]](options)]
    ids = ["-".join(Path(part).name for part in case if part) for case in cases]
    metafunc.parametrize(names, cases, indirect=True, ids=ids)


@pytest.fixture(scope="session")
def evalkit_options(pytestconfig: pytest.Config) -> Options:
    """The run's settings, from the command line and the ini file."""
    return pytestconfig.stash[SESSION].options


@pytest.fixture(scope="session")
def model(request: pytest.FixtureRequest, _evalkit_model: None) -> Model:
    """The model named by --model, loaded once a run."""
    from evalkit.backends.opening import open_model
    from evalkit.runs.encoding import model_json

    with _or_stop(request) as session:
        source = session.needed("model")
        loaded = open_model(source, current().settings, _loading(source, session.options))
        _check_can_score(loaded, request.session.items)
    # A cached run would otherwise spend a quarter of its time in the garbage collector, tracing
    # the objects that imports made.
    gc.freeze()
    # Or triton, which torch imports, ends the run with pages of complaints about leaked objects.
    atexit.register(gc.unfreeze)
    session.outbox.models += filter(None, [model_json(loaded.info)])
    return loaded


@pytest.fixture(scope="session")
def reward_model(request: pytest.FixtureRequest, _evalkit_reward_model: None) -> RewardModel:
    """The reward model named by --reward-model, loaded once a run."""
    from evalkit.rewards.loading import Reading, open_reward_model

    with _or_stop(request) as session:
        options, source = session.options, session.needed("reward_model")
        attributes = [entry.partition("=") for entry in options.reward_attributes]
        try:
            weights = {name: float(weight) for name, given, weight in attributes if given}
        except ValueError as error:
            raise EvalkitError(f"--reward-attributes takes name=number: {error}.") from error
        reading = Reading(
            options.reward_kind,
            options.reward_reference,
            options.reward_template,
            [name for name, _, _ in attributes] or None,
            weights or None,
        )
        how = replace(_loading(source, options), version=options.reward_version)
        # The replicas' cards go to the model being judged, if there is one.
        # This machine may then have none of its own.
        if options.model and how.replicas:
            how = replace(how, replicas=0, device=None if how.device == "cuda" else how.device)
        return open_reward_model(source, current().settings, reading, how)


@pytest.fixture
def renderer(request: pytest.FixtureRequest, _evalkit_renderer: None) -> Renderer:
    """A prompt. The test runs once for each of --prompts, unless it is parametrized itself."""
    return evalkit.load_prompt(getattr(request, "param", None) or "type0")


@pytest.fixture
def renderers(evalkit_options: Options) -> list[Renderer]:
    """All of --prompts at once."""
    return [evalkit.load_prompt(prompt) for prompt in _prompts(evalkit_options)]


@pytest.fixture
def benchmark_name(
    request: pytest.FixtureRequest, benchmark_names: list[str], _evalkit_benchmark_name: None
) -> str:
    """The test runs once for each of --benchmarks."""
    return request.param


@pytest.fixture
def benchmark_names(pytestconfig: pytest.Config) -> list[str]:
    """All of --benchmarks at once."""
    from evalkit.data.public import PUBLIC
    from evalkit.data.public_problems import PUBLIC_PROBLEMS

    session = pytestconfig.stash[SESSION]
    if not session.options.benchmarks:
        session.outbox.hints.append(
            _HOW_TO_RUN_PUBLIC.format(", ".join([*PUBLIC, *PUBLIC_PROBLEMS]))
        )
    return _benchmarks(session.options)


@pytest.fixture
def benchmark_cases(evalkit_options: Options, benchmark_names: list[str]) -> list[tuple[str, str]]:
    """Each of --benchmarks with each of --prompts, or once if it has its own prompt."""
    return [(name, prompt or "type0") for name, prompt in _cases(evalkit_options)]


@pytest.fixture
def gate(request: pytest.FixtureRequest, _evalkit_gate: None) -> Gate:
    """`gate(score, ...)` fails the test beyond a limit, or on a drop from the baseline."""
    from evalkit.plugin.gating import Gate

    with _or_stop(request) as session:
        keeper = session.keeper(request.node)
    session.outbox.gating_tests.append(request.node.nodeid)
    return Gate(keeper, request.config.stash[RECORDER])


def _mark() -> None:
    """Only evalkit's fixture of that name asks for it. See `uses_fixture`."""


_evalkit_benchmark_name = pytest.fixture(_mark, scope="session", name="_evalkit_benchmark_name")
_evalkit_gate = pytest.fixture(_mark, scope="session", name="_evalkit_gate")
_evalkit_model = pytest.fixture(_mark, scope="session", name="_evalkit_model")
_evalkit_renderer = pytest.fixture(_mark, scope="session", name="_evalkit_renderer")
_evalkit_reward_model = pytest.fixture(_mark, scope="session", name="_evalkit_reward_model")


def _parametrized(metafunc: pytest.Metafunc) -> set[str]:
    markers = metafunc.definition.iter_markers("parametrize")
    names = [marker.args[0] if marker.args else marker.kwargs["argnames"] for marker in markers]
    return {n.strip() for own in names for n in (own.split(",") if isinstance(own, str) else own)}


def _benchmarks(options: Options) -> list[str]:
    from evalkit.data.public import SUITES

    names = [own for name in options.benchmarks for own in SUITES.get(name, [name])]
    return list(dict.fromkeys(names)) or ["starter"]


def _prompts(options: Options) -> list[str]:
    from evalkit.prompts import PROMPTS

    prompts = list(options.prompts or PROMPTS)
    if "type0" in prompts and "type0_letter" in prompts[: prompts.index("type0")]:
        # The letters are read off type0's answers, if those come first.
        prompts.remove("type0_letter")
        prompts.insert(prompts.index("type0") + 1, "type0_letter")
    return prompts


def _cases(options: Options) -> list[tuple[str, ...]]:
    from evalkit.data.problems import is_generated
    from evalkit.tasks.lm_eval import is_lm_eval

    return [
        (name, prompt)
        for name in _benchmarks(options)
        for prompt in ([""] if is_generated(name) or is_lm_eval(name) else _prompts(options))
    ]


def _loading(source: str, options: Options) -> Loading:
    """With a server, the options for a checkpoint are left to the baseline or the judge."""
    from evalkit.backends.opening import Loading
    from evalkit.backends.transformers.spec import share_the_cores

    if is_url(source):
        return Loading(is_for_one_run=True)
    if workers := os.environ.get("PYTEST_XDIST_WORKER_COUNT"):
        share_the_cores(int(workers))
    return Loading(options.device, options.dtype, None, options.trust_remote_code, options.replicas)


def _check_can_score(model: Model, tests: list[pytest.Item]) -> None:
    """So that a server that cannot says so before any test has run."""
    from evalkit.backends.protocol import Loglikelihood
    from evalkit.data.problem import REASONING

    for test in tests:
        given = test.callspec.params if hasattr(test, "callspec") else {}
        is_scored = given.get("renderer") not in (None, "", REASONING.name)
        if is_scored and uses_fixture(test, "model") and uses_fixture(test, "renderer"):
            model.check_can(Loglikelihood, test.name)


@contextmanager
def _or_stop(request: pytest.FixtureRequest) -> Iterator[Session]:
    """A fault that every test would repeat is told once."""
    try:
        yield request.config.stash[SESSION]
    except EvalkitError:
        request.session.shouldfail = "evalkit cannot start"
        raise
