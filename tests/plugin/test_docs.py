"""The examples in the docs run, on tiny models under the real models' names."""

import re
import shutil
from dataclasses import fields
from pathlib import Path

import pytest

import evalkit
from evalkit.gates.thresholds import Thresholds
from evalkit.plugin.options import Options, flag
from tests import hub, tiny

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    return [
        pytest.param(code, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, code in enumerate(
            re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)
        )
    ]


@pytest.fixture
def examples(pytester, checkpoint, ruined, tmp_path, monkeypatch):
    judge = tiny.save(tmp_path / "judge", tiny.classifier())
    stand_ins = {"HuggingFaceTB/SmolLM2-135M": ruined, "your/reward-model": judge}
    monkeypatch.setattr(
        "evalkit.models.checkpoint._download", lambda name: stand_ins.get(name, checkpoint)
    )
    hub.write(
        Path("hub"),
        "allenai/ai2_arc",
        "ARC-Easy",
        test=hub.arc_rows("t", 4),
        train=hub.arc_rows("s", 6),
    )
    Path("data").mkdir()
    Path("data/exam.csv").write_text("question,A,B,answer\nOne?,x,y,A\nTwo?,x,y,B\n")
    shutil.copytree(ROOT / "tests/stored/v1", "runs/7")
    return pytester


@pytest.mark.parametrize("code", blocks("python"))
def test_python(examples, code):
    if "def test_" not in code:
        exec(code, {})
        return
    examples.makepyfile(test_example=code)
    options = [
        "--model=your/model",
        "--reward-model=your/reward-model",
        "--data-dir=hub",
        "--limit=4",
    ]
    calls = examples.inline_run("test_example.py", *options).getcalls("pytest_runtest_makereport")
    assert sum(entry.call.when == "call" for entry in calls) >= code.count("def test_")
    # A random model may miss an example's threshold, but nothing else may go wrong.
    errors = [entry.call.excinfo.value for entry in calls if entry.call.excinfo]
    assert all(isinstance(error, AssertionError) for error in errors), errors


@pytest.mark.parametrize("code", blocks("toml"))
def test_toml(examples, code):
    if "[tool.pytest" in code:
        examples.makepyprojecttoml(code)
        assert (
            examples.runpytest("--collect-only", "--strict-config").ret
            == pytest.ExitCode.NO_TESTS_COLLECTED
        )
    else:
        assert Thresholds.read(examples.makefile(".toml", code)) != Thresholds()


@pytest.mark.parametrize("code", blocks("jinja"))
def test_templates(code):
    assert "Why?" in evalkit.load_prompt(code)(evalkit.Item("Why?", ["x", "y"], 0)).context


def test_every_option_is_documented_and_every_documented_one_exists():
    options = {f"--{flag(option)}" for option in fields(Options)}
    assert options <= set(re.findall(r"`(--[a-z-]+)", (ROOT / "docs/evals.md").read_text()))
    text = "\n".join(page.read_text() for page in PAGES).replace("\\\n", " ")
    commands = re.findall(r"pytest evals[^\n`]*", text)
    assert set(re.findall(r"--[a-z-]+", " ".join(commands))) <= options | {"--junitxml"}


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
