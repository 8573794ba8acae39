"""A project that has unit tests and evals."""

from pathlib import Path

import pytest

import evalkit
from evalkit.cli import main
from tests import tiny


@pytest.fixture
def mixed(project):
    project.makepyfile(**{"tests/test_unit": "def test_unit(): assert 1 + 1 == 2"})
    project.makepyfile(**{"evals/test_helper": "def test_helper(): assert 1 + 1 == 2"})
    return project


@pytest.mark.parametrize("options", [(), (".",), ("-n2",)])
def test_a_bare_pytest_runs_the_unit_tests_and_says_what_it_left_out(mixed, evals, options):
    mixed.makeini("[pytest]\nevalkit_report = out")
    evals()
    before = Path("out/results.json").read_bytes()
    result = (mixed.runpytest_subprocess if "-n2" in options else mixed.runpytest)(*options)
    assert (result.ret, result.parseoutcomes()["passed"]) == (0, 2)
    result.stdout.fnmatch_lines(["evalkit: * evals were left out*"])
    assert Path("out/results.json").read_bytes() == before


@pytest.mark.parametrize("options", [("evals",), ("tests", "evals"), ("--limit=5",)])
def test_evals_that_were_asked_for_need_a_model(mixed, options):
    assert mixed.runpytest(*options).ret == pytest.ExitCode.USAGE_ERROR


def test_so_do_those_of_the_current_folder(mixed, monkeypatch):
    monkeypatch.chdir("evals")
    assert mixed.runpytest().ret == pytest.ExitCode.USAGE_ERROR


def test_an_option_that_a_conftest_owns_is_said_not_to_apply(project, evals):
    project.makeconftest("def pytest_addoption(parser): parser.addoption('--limit')")
    evals("--limit=5").stdout.fnmatch_lines(["--limit belongs to*", "*= evalkit =*", "--limit *"])
    evals("--limit=5", "--evalkit-limit=5").stdout.no_fnmatch_line("*belongs to*")


@pytest.mark.parametrize("option", ["--prompts=clozee", "--benchmarks=arc_esy"])
def test_a_mistyped_name_is_one_usage_error(evals, option):
    result = evals(option)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert result.stderr.str().count("Did you mean") == 1


def test_show_follows_the_ini_file(project, capsys):
    project.makeini("[pytest]\nevalkit_prompts = cloze\nevalkit_system = Be right.")
    assert main(["show", "exam.json"]) == 0
    assert capsys.readouterr().out.startswith("Be right.\n\nQuestion: Secret 0?\nAnswer:\n")
    assert main(["show", "exam.json", "--prompt=type0"]) == 0
    assert "A. w" in capsys.readouterr().out


def test_references_can_be_a_checkpoint(project, checkpoint, ruined, tmp_path):
    judge = tiny.save(tmp_path / "judge", tiny.classifier())
    Path("asks.csv").write_text("prompt\nWhy?\nHow?\nWhen?\n")
    own = f"--model={checkpoint}", f"--reward-model={judge}", f"--references={ruined}"
    for options, count in (((), 30), (("--duel-prompts=asks.csv",), 3)):
        others = "--max-new-tokens=4", "--measure", "--report=out"
        assert project.runpytest("evals/test_win_rate.py", *own, *others, *options).ret == 0
        items = evalkit.load_results("out").items
        assert len(items) == count
    assert items.reference.tolist() == evalkit.load_model(ruined).generate(
        items.question.tolist(), max_new_tokens=4
    )


def test_a_baseline_is_made_refreshed_and_never_shrunk_unseen(pytester):
    def eval_file(name, values, version):
        score = f"evalkit.record({name!r}, {values}, version={version})"
        pytester.makepyfile(**{f"test_{name}": f"import evalkit\ndef test_it(gate): gate({score})"})

    pytester.makeini("[pytest]\nevalkit_baseline = prod.json\nevalkit_report = out")
    eval_file("one", [1] * 6, 1), eval_file("two", [1] * 6, 1)
    assert pytester.runpytest("--measure").ret == 0
    assert main(["promote", "out", "--to=prod.json"]) == 0
    eval_file("one", [1, 0] * 3, "'1'")
    pytester.runpytest("test_one.py").stdout.fnmatch_lines(
        ["one passed, but dropped 50.00 points*too few items*", "The baseline also has two,*"]
    )
    assert evalkit.load_results("out").narrowed
    eval_file("two", [0] * 6, 22)
    pytester.runpytest("--measure").stdout.fnmatch_lines(["Skipped under --measure*two*version."])


def test_a_driver_with_no_gpu_keeps_the_reward_model(project, checkpoint, tmp_path):
    judge = tiny.save(tmp_path / "judge", tiny.classifier())
    project.makepyfile(test_it="def test_it(reward_model): assert reward_model.score(['a'], ['b'])")
    options = f"--model={checkpoint}", f"--reward-model={judge}", "--replicas=2", "--device=cuda"
    project.runpytest("test_it.py", *options).assert_outcomes(passed=1)


def test_a_run_ends_with_no_complaint_of_leaks(evals):
    result = evals("--measure", isolated=True)
    assert result.ret == 0
    assert "leaked" not in result.stderr.str()
