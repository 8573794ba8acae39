"""Where the run ends: assemble what the tests recorded, print it, and write the reports."""

from __future__ import annotations

import json
import os
import platform
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from evalkit.errors import EvalkitError
from evalkit.plugin.options import was_typed
from evalkit.plugin.session import Session

if TYPE_CHECKING:
    from evalkit.runs.run import Run, RunStatus

_PACKAGES = ("pytest-evalkit", "torch", "transformers", "peft", "datasets")


class Reporter:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._entries: list[tuple[str, Any]] = []
        self._run: Run | None = None

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._entries += json.loads(vars(report).pop("evalkit", "[]"))

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> Any:
        if report.when == "call" and report.passed and getattr(report, "evalkit_ungated", False):
            return "ungated", "u", ("UNGATED", {"yellow": True})
        return None

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        config = session.config
        # Hints are left when every test was deselected.
        self._entries += self._session.outbox
        never_started = (
            session.exitstatus == pytest.ExitCode.USAGE_ERROR or config.option.collectonly
        )
        if never_started or not (self._entries or was_typed(config)):
            return
        self._run = run = self._assemble(session)
        if was_typed(config, "baseline") and self._session.options.baseline and not run.baseline:
            self._fail(session, "Nothing was compared with the baseline: no gate() got that far.")
        try:
            self._write(run)
        except EvalkitError as error:
            self._fail(session, str(error))

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._run:
            from evalkit.reports.summary import summarise
            from evalkit.reports.terminal import as_text

            terminalreporter.section("evalkit")
            hints = self._all("hint")
            terminalreporter.write(as_text(summarise(self._run, hints), terminalreporter.hasmarkup))

    def _all(self, kind: str) -> list[Any]:
        distinct = {json.dumps(entry): entry for own, entry in self._entries if own == kind}
        return list(distinct.values())

    def _assemble(self, session: pytest.Session) -> Run:
        from importlib.metadata import version

        from evalkit.gates.verdict import Verdict
        from evalkit.provenance import ModelInfo
        from evalkit.runs.files import baseline_digest
        from evalkit.runs.run import Run, StoredResult

        # Several tests can score the same thing, some of them further than others.
        sent = sorted(
            (entry for kind, entry in self._entries if kind == "result"),
            key=lambda entry: len(entry["items"]["id"]),
        )
        fullest = {json.dumps(entry["setup"]): entry for entry in sent}
        results = sorted(map(StoredResult.from_json, fullest.values()), key=lambda r: r.setup.title)
        verdicts = sorted(map(Verdict.from_json, self._all("verdict")), key=lambda v: v.title)
        name = self._session.options.baseline
        compared = any(verdict.comparison is not None for verdict in verdicts)
        baseline = self._session.baseline if compared else None
        return Run(
            _status(session, [verdict.status for verdict in verdicts]),
            created=datetime.now(UTC).isoformat(timespec="seconds"),
            model=next((ModelInfo(**info) for info in self._all("model")), None),
            baseline={"name": name, "digest": baseline_digest(baseline)}
            if name and baseline
            else None,
            versions={"python": platform.python_version()} | {p: version(p) for p in _PACKAGES},
            results=list(results),
            verdicts=verdicts,
            notes=self._all("note"),
        )

    def _write(self, run: Run) -> None:
        from evalkit.reports.markdown import append_to_step_summary
        from evalkit.reports.publish import write_report

        if folder := self._session.options.report:
            write_report(run, Path(folder))
        summary_file = os.environ.get("GITHUB_STEP_SUMMARY")
        if summary_file and not self._session.records_baseline:
            append_to_step_summary(run, Path(summary_file))

    def _fail(self, session: pytest.Session, reason: str) -> None:
        assert self._run
        self._run.notes.append(reason)
        if self._run.status != "interrupted":
            self._run.status = "failed"
        session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED


def _status(session: pytest.Session, verdicts: list[str]) -> RunStatus:
    if session.testsfailed:
        return "failed"
    if session.exitstatus == pytest.ExitCode.INTERRUPTED or session.shouldstop:
        return "interrupted"
    if session.exitstatus:
        return "failed"
    return "passed" if "passed" in verdicts else "ungated"
