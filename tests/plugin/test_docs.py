"""The examples in the docs run, on tiny models under the real models' names."""

import ast
import re
import runpy
import shutil
from dataclasses import fields
from pathlib import Path

import pytest

import evalkit
from evalkit.gates.thresholds import Thresholds
from evalkit.gates.thresholds_file import read_thresholds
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
        "evalkit.backends.transformers.checkpoint.download",
        lambda name, _: stand_ins.get(name, checkpoint),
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
    Path("data/sums.csv").write_text("prompt,answer\n1 + 1?,2\n")
    shutil.copytree(ROOT / "tests/stored/v1", "runs/7")
    return pytester


def with_any_threshold_met(code):
    """A random model may miss an example's threshold. Its assert must still be a comparison."""
    tree = ast.parse(code)
    for node in ast.walk(tree):
        if isinstance(node, ast.Assert):
            node.test = ast.parse(f"isinstance({ast.unparse(node.test)}, bool)", mode="eval").body
    return ast.unparse(tree)


@pytest.mark.parametrize("code", blocks("python"))
def test_python(examples, code):
    if "def test_" not in code:
        runpy.run_path(examples.makepyfile(example=code))
        return
    examples.makepyfile(test_example=with_any_threshold_met(code))
    options = [
        "--model=your/model",
        "--reward-model=your/reward-model",
        "--data-dir=hub",
        "--limit=4",
        "--measure",
        "--max-new-tokens=8",
    ]
    result = examples.runpytest("test_example.py", *options)
    outcomes = result.parseoutcomes()
    assert result.ret == 0
    assert outcomes.get("passed", 0) + outcomes.get("ungated", 0) >= code.count("def test_")


@pytest.mark.parametrize("code", blocks("toml"))
def test_toml(examples, code):
    if "[tool.pytest" in code:
        examples.makepyprojecttoml(code)
        assert (
            examples.runpytest("--collect-only", "--strict-config").ret
            == pytest.ExitCode.NO_TESTS_COLLECTED
        )
    else:
        assert read_thresholds(examples.makefile(".toml", code)) != Thresholds()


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
