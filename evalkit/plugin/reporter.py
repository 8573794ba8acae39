"""Where the run ends: assemble what the tests recorded, print it, and write the reports."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from evalkit.errors import EvalkitError
from evalkit.plugin.aliases import NOT_APPLIED
from evalkit.plugin.earlier_report import SEEN_TO
from evalkit.plugin.findings import Findings
from evalkit.plugin.options import was_typed
from evalkit.plugin.session import Session
from evalkit.text import listed

if TYPE_CHECKING:
    from evalkit.runs.decisions import Ending
    from evalkit.runs.run import Run


class Reporter:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._findings = Findings()
        self._run: Run | None = None
        self._left_out: set[str] = set()
        # By test. Only our own messages are kept, since others can hold private text.
        self._errors: dict[str, str] = {}

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if text := vars(report).pop("evalkit", None):
            self._findings.add(Findings.from_text(text))
        if report.failed:
            is_ours = isinstance(report.longrepr, str)
            self._errors[report.nodeid] = str(report.longrepr) if is_ours else ""

    def pytest_report_header(self, config: pytest.Config) -> list[str]:
        return config.stash.get(NOT_APPLIED, []) if self._session.is_eval_run else []

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(
        self, report: pytest.TestReport
    ) -> pytest.TestShortLogReport | None:
        if report.when == "call" and report.passed and getattr(report, "evalkit_ungated", False):
            return pytest.TestShortLogReport("ungated", "u", ("UNGATED", {"yellow": True}))
        return None

    # Last, so that it sees any failure that another plugin adds.
    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        config = session.config
        # Hints are left when every test was deselected.
        self._findings.add(self._session.outbox)
        self._left_out, self._findings.left_out = set(self._findings.left_out), []
        ran_no_eval = session.exitstatus == pytest.ExitCode.OK and not self._findings
        config.stash[SEEN_TO] = bool(self._left_out) or ran_no_eval
        is_dry = config.option.collectonly or config.getoption("setuponly", False)
        never_started = session.exitstatus == pytest.ExitCode.USAGE_ERROR or is_dry
        if never_started or not (self._findings or was_typed(config)):
            return
        self._run = run = self._assemble()
        ending = self._ending(session, run)
        self._conclude(run, session, ending)
        # The report comes last, so that it cannot say that a run passed which then did not.
        for write in (self._write_step_summary, self._write_report):
            try:
                write(run)
            except EvalkitError as error:
                ending = replace(ending, faults=[*ending.faults, str(error)])
                self._conclude(run, session, ending)
                with suppress(EvalkitError):
                    self._write_step_summary(run)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._left_out:
            terminalreporter.write_line(
                f"evalkit: {len(self._left_out)} evals were left out, since they need a model. "
                "Run them with: pytest evals/ --model X",
                yellow=True,
            )
        if self._run:
            from evalkit.reports.summary import summarise
            from evalkit.reports.terminal import as_text

            summary = summarise(self._run, list(dict.fromkeys(self._findings.hints)))
            terminalreporter.section("evalkit")
            terminalreporter.write(as_text(summary, terminalreporter.hasmarkup))

    def _assemble(self) -> Run:
        from evalkit.runs.assembly import new_run
        from evalkit.runs.encoding import model_from, result_from, verdict_from

        findings, session = self._findings, self._session
        verdicts = list(map(verdict_from, findings.verdicts))
        was_compared = any(verdict.comparison is not None for verdict in verdicts)
        run = new_run(
            list(map(result_from, findings.results)),
            verdicts,
            next(map(model_from, findings.models), None),
            session.baseline if was_compared else None,
            session.name_of("baseline") or "",
        )
        notes = [*session.config.stash.get(NOT_APPLIED, []), *findings.notes, *run.notes]
        run.notes = list(dict.fromkeys(notes))
        run.narrowed, run.measuring = self._is_narrowed(), session.options.measure
        return run

    def _ending(self, session: pytest.Session, run: Run) -> Ending:
        from evalkit.runs.decisions import Ending

        config, options, findings = session.config, self._session.options, self._findings
        interrupted = session.exitstatus == pytest.ExitCode.INTERRUPTED or bool(session.shouldstop)
        files = [self._session.thresholds(Path(path)) for path in sorted(set(findings.thresholds))]
        # An ini file's baseline says nothing to a run of unit tests.
        is_eval_run = was_typed(config) or bool(run.results or run.model or findings.gating_tests)
        return Ending(
            tests_failed=bool(session.testsfailed or (session.exitstatus and not interrupted)),
            interrupted=interrupted,
            wanted_gate=bool(findings.gating_tests or (findings.skipped_tests and is_eval_run)),
            wanted_baseline=bool(options.baseline) and is_eval_run,
            named_model=was_typed(config, "model"),
            measuring=options.measure,
            faults=[*self._other_errors(), *(s for own in files for s in own.strays(run.results))],
        )

    def _other_errors(self) -> list[str]:
        """Of the tests that failed on no gate or assertion."""
        verdicts = (v for v in self._findings.verdicts if v["status"] in ("failed", "inconclusive"))
        explained = {verdict["test"] for verdict in verdicts if verdict["by"] != "file"}
        errors = {test: text for test, text in self._errors.items() if test not in explained}
        unnamed = [test for test, text in errors.items() if not text]
        others = [f"pytest's output has the error of {listed(unnamed)}."] if unnamed else []
        return [*filter(None, errors.values()), *others]

    def _conclude(self, run: Run, session: pytest.Session, ending: Ending) -> None:
        from evalkit.runs.decisions import conclude

        decision = conclude(run, ending)
        run.status = decision.status
        run.reasons = list(dict.fromkeys(decision.reasons))
        if not decision.is_green:
            session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED

    def _is_narrowed(self) -> bool:
        config = self._session.config
        choosing = ("keyword", "markexpr", "deselect", "ignore", "ignore_glob", "lf", "stepwise")
        has_choice = any(config.getoption(name, None) for name in choosing)
        return (
            has_choice
            or any("::" in arg or _has_siblings(Path(arg)) for arg in config.args)
            or bool(self._findings.skipped_tests or self._left_out)
        )

    def _write_step_summary(self, run: Run) -> None:
        from evalkit.reports.markdown import append_to_step_summary

        summary_file = os.environ.get("GITHUB_STEP_SUMMARY")
        if summary_file and not self._session.records_baseline:
            append_to_step_summary(run, Path(summary_file))

    def _write_report(self, run: Run) -> None:
        from evalkit.reports.publish import write_report

        if folder := self._session.options.report:
            self._session.make_way()
            write_report(run, Path(folder))
            self._session.config.stash[SEEN_TO] = True


def _has_siblings(file: Path) -> bool:
    return file.is_file() and any(own.name != file.name for own in file.parent.glob("test_*.py"))
