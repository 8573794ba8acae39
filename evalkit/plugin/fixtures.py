"""The fixtures that eval files use."""

from __future__ import annotations

import gc
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

import evalkit
from evalkit.errors import EvalkitError
from evalkit.plugin.options import Options
from evalkit.plugin.recorder import GateFailure
from evalkit.plugin.session import SESSION, Session, uses_fixture

if TYPE_CHECKING:
    from evalkit.models.model import Model
    from evalkit.prompts import Renderer
    from evalkit.rewards.base import RewardModel
    from evalkit.scores.score import Score

_HOW_TO_RUN_PUBLIC = (
    "This ran the starter set, which is model-written and model-labelled. For the public "
    "benchmarks, add --benchmarks all, or some of: {}."
)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    options = metafunc.config.stash[SESSION].options
    markers = metafunc.definition.iter_markers("parametrize")
    names = [marker.args[0] if marker.args else marker.kwargs["argnames"] for marker in markers]
    chosen = {n.strip() for own in names for n in (own.split(",") if isinstance(own, str) else own)}
    for fixture, values in (("benchmark_name", _benchmarks), ("renderer", _prompts)):
        if fixture not in chosen and uses_fixture(metafunc.definition, fixture):
            metafunc.parametrize(
                fixture, values(options), indirect=True, ids=lambda v: Path(v).name
            )


@pytest.fixture(scope="session")
def evalkit_options(pytestconfig: pytest.Config) -> Options:
    """The run's settings, from the command line and the ini file."""
    return pytestconfig.stash[SESSION].options


@pytest.fixture(scope="session")
def model(request: pytest.FixtureRequest) -> Model:
    """The model named by --model, loaded once a run."""
    with _or_stop(request) as session:
        loaded = evalkit.load_model(session.needed("model"), **_loading(session.options))
    # Or the collector spends a quarter of a cached run tracing objects that imports made.
    gc.freeze()
    session.outbox.append(("model", loaded.info))
    return loaded


@pytest.fixture(scope="session")
def reward_model(request: pytest.FixtureRequest) -> RewardModel:
    """The reward model named by --reward-model, loaded once a run."""
    with _or_stop(request) as session:
        options = session.options
        attributes = [entry.partition("=") for entry in options.reward_attributes]
        try:
            weights = {name: float(weight) for name, given, weight in attributes if given}
        except ValueError as error:
            raise EvalkitError(f"--reward-attributes takes name=number: {error}.") from error
        return evalkit.load_reward_model(
            session.needed("reward_model"),
            options.reward_kind,
            reference=options.reward_reference,
            template=options.reward_template,
            attributes=[name for name, _, _ in attributes] or None,
            weights=weights or None,
            # The replicas' cards go to the model being judged, if there is one.
            **_loading(replace(options, replicas=0) if options.model else options),
        )


@pytest.fixture
def renderer(request: pytest.FixtureRequest) -> Renderer:
    """A prompt. The test runs once for each of --prompts, unless it is parametrized itself."""
    return evalkit.load_prompt(getattr(request, "param", "type0"))


@pytest.fixture
def renderers(evalkit_options: Options) -> list[Renderer]:
    """All of --prompts at once."""
    return [evalkit.load_prompt(prompt) for prompt in _prompts(evalkit_options)]


@pytest.fixture
def benchmark_name(request: pytest.FixtureRequest, benchmark_names: list[str]) -> str:
    """The test runs once for each of --benchmarks."""
    return request.param


@pytest.fixture
def benchmark_names(pytestconfig: pytest.Config) -> list[str]:
    """All of --benchmarks at once."""
    from evalkit.data.public import PUBLIC

    session = pytestconfig.stash[SESSION]
    if not session.options.benchmarks:
        session.outbox.append(("hint", _HOW_TO_RUN_PUBLIC.format(", ".join(PUBLIC))))
    return _benchmarks(session.options)


@pytest.fixture
def gate(request: pytest.FixtureRequest) -> Callable[..., None]:
    """`gate(score, ...)` fails the test below a floor, or on a drop from the baseline."""
    from evalkit.gates.gate import check
    from evalkit.gates.thresholds import FILE_NAME, fraction

    with _or_stop(request) as session:
        thresholds = session.thresholds_for(request.path)
        baseline = session.baseline and session.baseline.as_baseline

    def gate(*scores: Score, floor: float | None = None, **settings: float) -> None:
        __tracebackhide__ = True
        if not scores or not all(isinstance(score, evalkit.Score) for score in scores):
            raise EvalkitError("gate() takes scores, such as result.acc. For a number, use assert.")
        if session.records_baseline:
            return
        rule = replace(thresholds.rule, **settings)
        failures = []
        for score in scores:
            least = thresholds.floor(score) if floor is None else fraction("floor", floor)
            if thresholds.required and least is None and not baseline:
                raise EvalkitError(
                    f"{score.title} has no floor or baseline, as {FILE_NAME} requires."
                )
            verdict = check(score, least, baseline.counterpart(score) if baseline else None, rule)
            session.outbox.append(("verdict", verdict))
            failures += verdict.explanation * verdict.blocks
        if failures:
            raise GateFailure("\n".join(failures))

    return gate


def _benchmarks(options: Options) -> list[str]:
    from evalkit.data.public import PUBLIC

    groups = [list(PUBLIC) if name == "all" else [name] for name in options.benchmarks]
    return list(dict.fromkeys(name for group in groups for name in group)) or ["starter"]


def _prompts(options: Options) -> list[str]:
    from evalkit.prompts import PROMPTS

    return list(options.prompts or PROMPTS)


def _loading(options: Options) -> dict[str, Any]:
    if workers := os.environ.get("PYTEST_XDIST_WORKER_COUNT"):
        import torch

        # Workers that each claim every core spend their time waiting for one another.
        torch.set_num_threads(
            min(torch.get_num_threads(), max((os.cpu_count() or 1) // int(workers), 1))
        )
    names = ("device", "dtype", "trust_remote_code", "replicas")
    return {name: getattr(options, name) for name in names}


@contextmanager
def _or_stop(request: pytest.FixtureRequest) -> Iterator[Session]:
    """A fault that every test would repeat is told once."""
    try:
        yield request.config.stash[SESSION]
    except EvalkitError:
        request.session.shouldfail = "evalkit cannot start"
        raise
