"""Where tests run: collect every score and verdict, and attach them to the test's report."""

from __future__ import annotations

import json
import sys
from collections.abc import Generator
from contextlib import nullcontext
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import pytest

from evalkit import context
from evalkit.errors import EvalkitError
from evalkit.plugin import assertions
from evalkit.plugin.session import Session, find_upwards

if TYPE_CHECKING:
    from evalkit.scores.result import Result
    from evalkit.scores.score import Score


class GateFailure(AssertionError):
    pass


class Recorder:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._asserted: list[assertions.Asserted] = []
        # Results that may still grow, with how many of their items were sent.
        self._open: dict[Result, int] = {}

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        with context.using(self._context(collector)):
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, Any]:
        with context.using(self._context(item)):
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None]:
        yield
        # Only a settled gate is a reason to leave items unscored.
        for result in self._open:
            if not result.settled:
                result.advance(1.0)

    def pytest_assertrepr_compare(self, op: str, left: Any, right: Any) -> list[str] | None:
        scores = sys.modules.get("evalkit.scores.score")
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
        entries, self._session.outbox = self._session.outbox, []
        if self._asserted:
            entries += [("verdict", v) for v in assertions.verdicts(self._asserted, error)]
            self._asserted = []
        entries += [("result", result) for result in self._grown()]
        if entries:
            # As text: xdist can send only the built-in types.
            vars(report)["evalkit"] = json.dumps([(kind, _plain(entry)) for kind, entry in entries])
            item.user_properties += _junit_properties(entries)
            verdicts = [entry.status for kind, entry in entries if kind == "verdict"]
            vars(report)["evalkit_ungated"] = set(verdicts) == {"ungated"}
        return report

    def _grown(self) -> list[Result]:
        grown = [result for result, sent in self._open.items() if len(result.scored) > sent]
        self._open = {result: len(result.scored) for result in self._open if result.partial}
        return grown

    def _context(self, node: pytest.Item | pytest.Collector) -> context.Context:
        session, options = self._session, self._session.options
        capture = session.config.pluginmanager.getplugin("capturemanager")
        return context.Context(
            data_dir=options.data_dir,
            limit=options.limit,
            shots=options.shots,
            chat=options.chat,
            truncate=options.truncate,
            cache=not options.no_score_cache,
            early_stop=options.early_stop,
            find_fixture=lambda name: find_upwards(node.path, f"fixtures/{name}"),
            on_result=lambda result: self._open.update({result: 0}),
            on_comparison=self._on_comparison,
            on_note=lambda note: session.outbox.append(("note", note)),
            uncaptured=capture.global_and_fixture_disabled if capture else nullcontext,
        )

    def _on_comparison(self, score: Score, outcome: bool) -> None:
        if statement := assertions.running_assert():
            self._asserted.append(assertions.Asserted(statement, score, outcome))


def _plain(entry: Any) -> Any:
    if isinstance(entry, str):
        return entry
    from evalkit.runs.run import result_json

    return result_json(entry) if hasattr(entry, "scored") else asdict(entry)


def _junit_properties(entries: list[tuple[str, Any]]) -> list[tuple[str, object]]:
    properties: dict[str, object] = {}
    for kind, entry in entries:
        if kind == "result":
            for score in map(entry.score, entry.metrics):
                properties |= _figures(score.title, score.so_far)
                if all(own != "verdict" for own, _ in entries):
                    properties[f"{score.title} verdict"] = "ungated"
        elif kind == "verdict":
            properties |= _figures(entry.title, entry.estimate)
            properties[f"{entry.title} verdict"] = entry.status
            if entry.comparison is not None:
                properties[f"{entry.title} delta"] = entry.comparison.delta
                properties[f"{entry.title} p_value"] = entry.comparison.p_value
    return list(properties.items())


def _figures(title: str, estimate: Any) -> dict[str, object]:
    return {title: estimate.value, f"{title} n": estimate.count}
