"""A run's settings, checked before any test starts, and its thresholds and baseline."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from evalkit.errors import EvalkitError
from evalkit.plugin.baseline_pass import baseline_options, is_checkpoint, score_baseline
from evalkit.plugin.earlier_report import make_way
from evalkit.plugin.findings import Findings
from evalkit.plugin.options import RECORD_BASELINE, Options, was_typed
from evalkit.plugin.selection import (
    check_benchmarks,
    check_prompts,
    deselect,
    deselect_marked,
    evals_among_unit_tests,
    uses_fixture,
)
from evalkit.settings import find_upwards
from evalkit.text import without_password

if TYPE_CHECKING:
    from evalkit.gates.keeper import Keeper
    from evalkit.gates.thresholds import Thresholds
    from evalkit.runs.run import Run

SESSION = pytest.StashKey["Session"]()
_EVAL_FIXTURES = ("gate", "model", "reward_model")
_HOW_TO_RUN_REWARD_EVALS = (
    "The reward-model evals were deselected. Add --reward-model X to run them."
)
_HOW_TO_RUN_DIVERGENCE = "The divergence eval was deselected. Add --reference-model X to run it."


class Session:
    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.is_worker = hasattr(config, "workerinput")
        self.options = options = Options.of(config)
        self.records_baseline = bool(folder := config.getoption(RECORD_BASELINE))
        if self.records_baseline:
            config.option.maxfail = 0
            with usage_errors():
                self.options = baseline_options(options, folder)
        elif (
            options.measure
            and _is_yet_to_come(options.baseline)
            and not was_typed(config, "baseline")
        ):
            self.options = replace(options, baseline=None)
        self.baseline_file: str | None = getattr(config, "workerinput", {}).get("evalkit_baseline")
        # Passed on with the next test report, like all that a worker learns.
        self.outbox = Findings()
        # Of the whole suite, before any were deselected.
        self._gating_tests = 0
        self._thresholds: dict[Path, Thresholds] = {}

    @property
    def is_eval_run(self) -> bool:
        return bool(self.options.model or self.options.reward_model or was_typed(self.config))

    @cached_property
    def baseline(self) -> Run | None:
        from evalkit.runs.files import load_results

        source = self.baseline_file or self.options.baseline
        return load_results(source) if source else None

    def thresholds_file(self, test: Path) -> Path | None:
        """Found from the test's own file, never from rootdir, which an option's value can move."""
        from evalkit.gates.thresholds import FILE_NAME

        if named := self.options.thresholds:
            return self.config.invocation_params.dir / named
        return find_upwards(test.parent, FILE_NAME)

    def thresholds(self, file: Path | None) -> Thresholds:
        from evalkit.gates.thresholds import Thresholds
        from evalkit.gates.thresholds_file import read_thresholds

        if file is None:
            return Thresholds()
        if file not in self._thresholds:
            options = self.options
            data = (*options.benchmarks, options.preferences, options.references, options.texts)
            paths = [Path(argument.partition("::")[0]) for argument in self.config.args]
            folders = [path if path.is_dir() else path.parent for path in paths]
            self._thresholds[file] = read_thresholds(file, (*data, *options.prompts), folders)
        return self._thresholds[file]

    def keeper(self, test: pytest.Item) -> Keeper | None:
        """What this test's scores are held to. In a baseline's own pass, that is nothing."""
        from evalkit.gates.keeper import Keeper

        if file := self.thresholds_file(test.path):
            self.outbox.thresholds.append(str(file))
        options, baseline = self.options, self.baseline
        keeper = Keeper(
            self.thresholds(file),
            model=self.name_of("model"),
            reward_model=self.name_of("reward_model"),
            measuring=options.measure,
        )
        if self.records_baseline:
            return None
        if baseline is None:
            return keeper
        if not self.baseline_file:
            return replace(keeper, baseline=baseline.as_baseline, gates=baseline.gate_count)
        # The checkpoint's pass ran only the selected tests, so each test has a share of its own.
        own_gates = sum(v.test == test.nodeid and v.by == "gate" for v in baseline.verdicts)
        swapped = (
            "model"
            if baseline.model and baseline.model.name == self.name_of("baseline")
            else "reward_model"
        )
        sees_it = uses_fixture(test, swapped) or "evalkit_options" in getattr(
            test, "fixturenames", ()
        )
        return replace(
            keeper,
            baseline=baseline.as_baseline if sees_it else None,
            gates=max(self._gating_tests, 1) * max(own_gates, 1),
            checkpoint=self.name_of("baseline"),
        )

    def name_of(self, option: str) -> str | None:
        """A model's option, as results may store it."""
        from evalkit.backends.transformers.checkpoint import BASE

        source = getattr(self.options, option)
        return without_password(source).partition(BASE)[0] if source else None

    def make_way(self) -> None:
        """For this run's report, if it writes one."""
        report, baseline = self.options.report, self.options.baseline
        if report:
            make_way(Path(report), Path(baseline) if baseline else None)

    def needed(self, fixture: str) -> str:
        """The value of the option behind the `model` or `reward_model` fixture."""
        if source := getattr(self.options, fixture):
            return source
        name = fixture.replace("_", "-")
        raise EvalkitError(
            f"These evals need --{name} X: a Hub id, a checkpoint folder or an adapter. If "
            f"another plugin owns --{name}, write --evalkit-{name}."
        )

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        options = self.options
        if self.is_worker or self.config.option.collectonly or not self.is_eval_run:
            return
        with usage_errors():
            from evalkit.writing import check_writable

            check_prompts(options.prompts)
            if options.report:
                if was_typed(self.config):
                    self.make_way()
                check_writable(Path(options.report))
            if options.baseline and is_checkpoint(options.baseline):
                self.needed("reward_model" if options.reward_model else "model")
                self.baseline_file = score_baseline(self.config, options.baseline)
            # Read now, so that a damaged file stops the run before any scoring.
            _ = self.baseline

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["evalkit_baseline"] = self.baseline_file

    # First, so that it counts the tests that -k is about to deselect.
    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        if not self.is_eval_run and (left_out := evals_among_unit_tests(self.config, items)):
            self.outbox.left_out += [item.nodeid for item in left_out]
            deselect(self.config, items, left_out)
        if not self.options.reward_model and deselect_marked(
            self.config, items, "needs_reward_model"
        ):
            self.outbox.hints.append(_HOW_TO_RUN_REWARD_EVALS)
        if not self.options.reference_model:
            had_any = deselect_marked(self.config, items, "needs_reference_model")
            if had_any and self.options.texts != Options.texts:
                self.outbox.hints.append(_HOW_TO_RUN_DIVERGENCE)
        if self.options.benchmarks:
            deselect_marked(self.config, items, "starter_only")
        self._gating_tests = sum(uses_fixture(item, "gate") for item in items)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        # A usage error would crash an xdist worker. There, the fixtures raise the same errors.
        if self.is_worker or self.config.option.collectonly:
            return
        with usage_errors():
            if any(uses_fixture(item, name) for item in session.items for name in _EVAL_FIXTURES):
                self.make_way()
                check_benchmarks(session.items)
            for item in session.items:
                for fixture in ("model", "reward_model"):
                    if uses_fixture(item, fixture):
                        self.needed(fixture)
                if uses_fixture(item, "gate"):
                    self.thresholds(self.thresholds_file(item.path))


def _is_yet_to_come(baseline: str | None) -> bool:
    """The run that makes the first baseline has an ini file that names it already."""
    return bool(baseline and baseline.endswith(".json") and not Path(baseline).exists())


@contextmanager
def usage_errors() -> Iterator[None]:
    try:
        yield
    except EvalkitError as error:
        raise pytest.UsageError(str(error)) from error
