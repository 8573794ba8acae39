"""Users' text stays text, and the pages work in a real browser."""

from dataclasses import replace

import pytest
from markdown_it import MarkdownIt

from evalkit.gates.criteria import Criteria
from evalkit.gates.gate import check
from evalkit.reports.markdown import as_markdown
from evalkit.reports.publish import write_report, write_track_report
from evalkit.reports.summary import Summary, summarise
from evalkit.reports.tables import Table
from evalkit.reports.terminal import as_text
from evalkit.runs.tracking import track
from tests.outcomes import accuracy, right, run

HOSTILE = '<img src=x onerror="document.title=1"> [red]a|b `c` *d* [e](f) @g'


@pytest.fixture
def failed():
    before, after = (
        accuracy(right(n, 100), HOSTILE, model=HOSTILE, question=HOSTILE + "\x1b[2J")
        for n in (90, 60)
    )
    return replace(
        run(after, status="failed"), verdicts=[check(after.acc, Criteria(), [before.acc])]
    )


def test_the_terminal_obeys_nothing_and_crops_nothing(failed, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    text = as_text(summarise(failed), colour=False)
    assert f"{HOSTILE}/cloze acc" in text
    assert "60.00 [50.2, 69.1]" in text
    assert "\x1b" not in text + "".join(failed.verdicts[0].explanation)


@pytest.mark.parametrize(
    "text",
    [HOSTILE, "_a_", "``", "a\\|b", "&amp;", "# h", "1. x", "- x", "![a](b)", "~~s~~", "---"],
)
def test_markdown_keeps_text_as_text(text):
    summary = Summary("passed", "ok", notes=[text], tables=[Table("t", ["c"], [[text]])])
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(as_markdown(summary))
    cell, note = [token.children for token in tokens if token.type == "inline"][-2:]
    for children in (cell, note):
        assert {child.type for child in children} <= {"text", "code_inline"}
        assert "".join(child.content for child in children) == text


def test_the_pages_in_a_browser(page, failed, tmp_path):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    write_report(failed, tmp_path)
    page.goto((tmp_path / "report.html").as_uri())
    assert page.inner_text("h1").startswith("FAILED")
    assert page.locator("img").count() == 0
    assert page.inner_text("table.grid").split() == ["cloze", *HOSTILE.split(), "60.0"]
    zero, point = (page.locator(f".changes {part}").bounding_box() for part in (".zero", "circle"))
    assert point["x"] < zero["x"]
    assert HOSTILE in page.locator("article").first.inner_text()
    (tmp_path / "results.json").unlink()

    steps = [
        (step, run(accuracy(right(count, 100)))) for step, count in ((1, 50), (2, 90), (3, 40))
    ]
    write_track_report(track(steps), tmp_path)
    page.reload()
    best, fallen = (
        page.locator(f"svg .{kind} circle").bounding_box() for kind in ("passed", "failed")
    )
    assert best["x"] < fallen["x"]
    assert best["y"] < fallen["y"]
    assert set(requests) == {(tmp_path / "report.html").as_uri()}
