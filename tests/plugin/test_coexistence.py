"""Living with pytest, other plugins and other people's conftests."""

import shutil

import pytest


def test_an_unrelated_run_imports_prints_and_writes_nothing(pytester):
    pytester.makepyfile("""
        import sys
        def test_light():
            assert not {"torch", "pandas", "rich", "numpy", "transformers"} & set(sys.modules)
    """)
    result = pytester.runpytest_subprocess("-q", "-p", "no:hypothesispytest")
    assert result.ret == 0
    assert "evalkit" not in result.stdout.str()
    assert not list(pytester.path.rglob("*.json")) + list(pytester.path.rglob("*.sqlite"))


def test_a_conftest_keeps_its_own_option_and_fixtures(pytester):
    pytester.makeconftest("""
        import pytest
        def pytest_addoption(parser):
            parser.addoption("--model")
        @pytest.fixture
        def model(request):
            return request.config.getoption("--model")
        @pytest.fixture
        def renderer():
            return "theirs"
    """)
    pytester.makepyfile("""
        import pytest
        def test_theirs(model, renderer, evalkit_options):
            assert (model, renderer, evalkit_options.model) == ("resnet", "theirs", None)
        @pytest.mark.parametrize("gate,reward_model", [(1, 2)])
        def test_parameters(gate, reward_model):
            assert gate < reward_model
    """)
    pytester.runpytest("--model", "resnet").assert_outcomes(passed=2)


@pytest.mark.parametrize("switch", ["--report", "--baseline"])
@pytest.mark.parametrize("path", ["src/unit", "src/unit/test_it.py::test_on"])
def test_a_conftest_keeps_a_switch_that_a_test_path_follows(pytester, switch, path):
    pytester.makepyfile(
        **{
            "src/unit/conftest": f"""
                def pytest_addoption(parser):
                    parser.addoption("{switch}", action="store_true")
            """,
            "src/unit/test_it": f"""
                def test_on(pytestconfig):
                    assert pytestconfig.getoption("{switch}") is True
            """,
        }
    )
    pytester.runpytest(switch, path).assert_outcomes(passed=1)


def test_no_fixture_takes_pytest_benchmarks_name(pytester):
    result = pytester.runpytest("--fixtures", "-p", "no:benchmark")
    result.stdout.fnmatch_lines(["benchmark_name -- *"])
    result.stdout.no_fnmatch_line("benchmark -- *")


@pytest.mark.parametrize("option", ["--model", "--evalkit-model"])
def test_a_conftest_in_the_checkpoint_never_runs(project, checkpoint, option):
    folder = shutil.copytree(checkpoint, project.path / "ckpt")
    (folder / "conftest.py").write_text("raise SystemError('ran')")
    result = project.runpytest(option, folder, "evals", "--benchmarks=exam.json", "--prompts=cloze")
    assert result.ret == 0


def test_a_conftest_in_the_baseline_checkpoint_never_runs(project, checkpoint):
    folder = shutil.copytree(checkpoint, project.path / "ckpt")
    (folder / "conftest.py").write_text("raise SystemError('ran')")
    own = [f"--model={checkpoint}", "--benchmarks=exam.json", "--prompts=cloze"]
    assert project.runpytest("--baseline", folder, "evals", *own).ret == 0


def test_another_projects_config_never_costs_a_threshold(project, ruined, tmp_path):
    (tmp_path / "pytest.ini").write_text("[pytest]")
    folder = shutil.copytree(ruined, tmp_path / "ckpt")
    arguments = ["--model", folder, "evals", "--benchmarks=exam.json", "--prompts=cloze"]
    result = project.runpytest(*arguments)
    result.stdout.fnmatch_lines([f"rootdir: {tmp_path}", "*below its floor*"])
    project.makeini("[pytest]\nevalkit_baseline = prod.json")
    result = project.runpytest(*arguments)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*as in --model=PATH*"])


def test_every_option_has_an_ini_form_and_paths_start_at_the_ini_file(
    project, checkpoint, monkeypatch
):
    project.makeini(f"""
        [pytest]
        evalkit_model = {checkpoint}
        evalkit_benchmarks = exam.json
        evalkit_prompts = cloze
        evalkit_limit = 7
        evalkit_no_score_cache = true
        evalkit_report = runs/1
    """)
    monkeypatch.chdir("evals")
    project.runpytest("--limit", "9").stdout.re_match_lines([r"exam +cloze +9 +100.00"])
    assert (project.path / "runs/1/results.json").exists()


def test_toml_settings_take_numbers_and_lists(project, checkpoint):
    project.makepyprojecttoml("""
        [tool.pytest]
        evalkit_benchmarks = ["exam.json"]
        evalkit_prompts = ["cloze"]
        evalkit_limit = 7
        evalkit_early_stop = false
    """)
    project.runpytest("evals", f"--model={checkpoint}").stdout.re_match_lines([r"exam +cloze +7 "])
