"""Where tests run: collect every score and verdict, and attach them to the test's report."""

import sys
from collections import Counter
from collections.abc import Generator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING

import pytest

from evalkit.api.context import Context, using
from evalkit.errors import EvalkitError
from evalkit.plugin import assertions
from evalkit.plugin.findings import Findings
from evalkit.plugin.options import given
from evalkit.plugin.selection import uses_fixture
from evalkit.plugin.session import Session
from evalkit.settings import Settings

if TYPE_CHECKING:
    from evalkit.gates.verdict import Verdict
    from evalkit.results.result import Result
    from evalkit.results.score import Score

RECORDER = pytest.StashKey["Recorder"]()


class GateFailure(AssertionError):
    pass


class Recorder:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._node: pytest.Item | pytest.Collector | None = None
        self._titles: Counter[str] = Counter()
        self._asserted: list[assertions.Asserted] = []
        self._verdicts: list[tuple[Score, Verdict]] = []
        # Results that are new or may still grow, and how many of each result's items were sent.
        self._open: list[Result] = []
        self._sent: dict[str, int] = {}
        # Results that the thresholds file has not yet been applied to.
        self._unchecked: list[Result] = []

    def on_verdict(self, score: Score, verdict: Verdict) -> None:
        test = self._node.nodeid if self._node else ""
        self._verdicts.append((score, replace(verdict, test=test)))

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, object, object]:
        with using(self._context(collector)):
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        with using(self._context(item)):
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        yield
        self._apply_the_file(item)
        # Only a settled gate is a reason to leave items unscored.
        for result in self._open:
            if not result.settled:
                result.advance(1.0)

    def pytest_assertrepr_compare(self, op: str, left: object, right: object) -> list[str] | None:
        # If that module is not loaded, neither side can be a score.
        scores = sys.modules.get("evalkit.results.score")
        score = next((s for s in (left, right) if scores and isinstance(s, scores.Score)), None)
        return None if score is None else assertions.explain(op, left, right, score)

    # First among the wrappers, so that it sees the report that the others have finished.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        error = call.excinfo.value if call.excinfo else None
        if report.failed and isinstance(error, EvalkitError | GateFailure):
            # The message says it all, and a traceback would print the items' text.
            report.longrepr = str(error)
        if self._asserted:
            for score, verdict in assertions.verdicts(self._asserted, error):
                self.on_verdict(score, verdict)
        if report.skipped and uses_fixture(item, "gate") and self._session.is_eval_run:
            self._session.outbox.skipped_tests.append(item.nodeid)
        if call.when == "call":
            self._unchecked = []
        findings, self._session.outbox = self._session.outbox, Findings()
        if self._verdicts or self._grown():
            statuses = {verdict.status for _, verdict in self._verdicts if verdict.by != "file"}
            vars(report)["evalkit_ungated"] = statuses == {"ungated"}
            item.user_properties += self._add_scores(findings)
        if findings:
            vars(report)["evalkit"] = findings.as_text()
        self._asserted, self._verdicts = [], []
        self._open = [result for result in self._open if result.partial]
        return report

    def _apply_the_file(self, test: pytest.Item) -> None:
        """A limit applies even if no test gates its score. Whether any does is known at the end."""
        keeper = self._session.keeper(test) if self._unchecked else None
        gated = [score for score, _ in self._verdicts]
        for result in self._unchecked:
            for verdict in keeper.unasked(result, gated) if keeper else ():
                self.on_verdict(result.score(verdict.estimate.metric.name), verdict)

    def _add_scores(self, findings: Findings) -> list[tuple[str, object]]:
        """Gives their JUnit properties."""
        from evalkit.plugin.junit import properties
        from evalkit.results.result import Result
        from evalkit.runs.encoding import result_json, verdict_json

        verdicts = [verdict for _, verdict in self._verdicts]
        gated = [part.result for score, _ in self._verdicts for part in score.parts]
        # A gate can be on a result that no test made, such as one from a conftest or a file.
        results = [r for r in dict.fromkeys([*self._grown(), *gated]) if isinstance(r, Result)]
        findings.verdicts += map(verdict_json, verdicts)
        for result in results:
            if len(result.scored) > self._sent.get(result.id, 0):
                findings.results.append(result_json(result))
                self._sent[result.id] = len(result.scored)
        return properties(results, verdicts)

    def _grown(self) -> list[Result]:
        return [r for r in self._open if len(r.scored) > self._sent.get(r.id, 0)]

    def _context(self, node: pytest.Item | pytest.Collector) -> Context:
        options = self._session.options
        self._node, self._titles = node, Counter()
        settings = Settings(
            data_dir=options.data_dir,
            limit=options.limit,
            shots=given(self._session.config, "shots"),
            chat=options.chat or None,
            temperature=options.temperature,
            max_new_tokens=given(self._session.config, "max_new_tokens"),
            system=options.system,
            thinking=options.thinking,
            samples=options.samples,
            top_p=options.top_p,
            truncate=options.truncate,
            cache=not options.no_score_cache,
            trust_remote_code=options.trust_remote_code,
            early_stop=options.early_stop,
            wants_letters=not options.prompts or "type0_letter" in options.prompts,
            duel_prompts=options.duel_prompts,
            eval_folder=node.path.parent,
            uncaptured=self._uncaptured,
        )
        return Context(settings, self._on_result, self._on_comparison, self._on_note)

    def _uncaptured(self) -> AbstractContextManager[object]:
        capture = self._session.config.pluginmanager.getplugin("capturemanager")
        return capture.global_and_fixture_disabled() if capture else nullcontext()

    def _on_result(self, result: Result) -> None:
        from evalkit.plugin.naming import stable_name

        self._titles[result.setup.title] += 1
        count = self._titles[result.setup.title]
        test = stable_name(self._node) if self._node else ""
        result.test = f"{test}#{count}" if count > 1 else test
        self._open.append(result)
        self._unchecked.append(result)

    def _on_comparison(self, score: Score, outcome: bool, guards: bool) -> None:
        if statement := assertions.running_assert():
            self._asserted.append(assertions.Asserted(statement, score, outcome, guards))

    def _on_note(self, note: str) -> None:
        self._session.outbox.notes.append(note)
