"""A floor that was written either applies or is an error."""

import json
import shutil
from pathlib import Path

import pytest

from evalkit import EvalkitError
from evalkit.gates.thresholds_file import read_thresholds
from tests import hub
from tests.outcomes import accuracy


def floor_for(model, text):
    Path("evals/thresholds.toml").write_text(text)
    thresholds = read_thresholds(Path("evals/thresholds.toml"))
    return thresholds.criteria(accuracy([1], model=model).acc).floor


@pytest.fixture
def folders(pytester):
    for name in ("evals", "runs/sft/a/best", "runs/dpo/a", "run[lr1]", "x", "disk/ckpt"):
        Path(name).mkdir(parents=True)
    Path("latest").symlink_to("runs/sft/a")
    Path("runs/sft/linked").symlink_to("../../disk/ckpt")
    return pytester.path


@pytest.mark.parametrize(
    ("key", "model", "applies"),
    [
        ("runs/sft/*", "{}/runs/sft/a", True),
        ("runs/sft/*", "{}/runs/sft/a/best", True),
        ("runs/sft/*", "latest", True),
        ("runs/sft/*", "disk/ckpt", True),
        ("runs/sft/*", "runs/dpo/../sft/a", True),
        ("runs/sft/*", "runs/sft/../dpo/a", False),
        ("runs/sft/*", "runs/dpo/a", False),
        ("runs/sft/*/", "runs/sft/a", True),
        ("{}/runs/sft/*", "runs/sft/a", True),
        ("runs/sft", "latest", True),
        ("latest", "runs/sft/a", True),
        ("./x", "x", True),
        ("x/", "x", True),
        ("x", "./x/", True),
        ("run[lr1]", "run[lr1]", True),
        ("run[lr1]*", "{}/run[lr1]", True),
        ("org/name", "org/name@abc123", True),
        ("org/*", "Org/Name@abc123", True),
        ("org/name@abc123", "org/name@def456", False),
        ("org/name", "other/thing", False),
    ],
)
def test_a_model_in_any_spelling(folders, key, model, applies):
    text = f"[models.'{key.format(folders)}'.floors]\nacc = 0.4"
    assert floor_for(model.format(folders), text) == (0.4 if applies else None)


def test_an_exact_name_beats_a_later_pattern_and_a_revision_beats_both(folders):
    keys = {"org/name@1": 0.5, "org/name": 0.4, "org/*": 0.3}
    text = "".join(f"[models.'{key}'.floors]\nacc = {value}\n" for key, value in keys.items())
    assert [floor_for(name, text) for name in ("org/name@1", "org/name", "org/z")] == [
        0.5,
        0.4,
        0.3,
    ]


def test_the_ini_files_model_from_another_folder(project, ruined, monkeypatch):
    shutil.copytree(ruined, "runs/sft/a")
    Path("evals/thresholds.toml").write_text("[models.'runs/sft/*'.floors]\nacc = 0.99")
    project.makeini("[pytest]\nevalkit_model = runs/sft/a\nevalkit_prompts = cloze")
    monkeypatch.chdir("evals")
    project.runpytest().stdout.fnmatch_lines(["*below its floor of 99.00%"])


@pytest.fixture
def with_floors(evals, project, ruined):
    rows = [
        {
            "question": f"{subject} {n}?",
            "choices": list("wxyz"),
            "answer": n % 4,
            "subject": subject,
        }
        for subject in ("anatomy", "astronomy", "marketing")
        for n in range(8)
    ]
    hub.write(project.path / "hub", "cais/mmlu", "all", test=rows, dev=rows)

    def with_floors(text, *options):
        Path("evals/thresholds.toml").write_text(f"[floors]\n{text}")
        return evals("--data-dir=hub", *options, model=ruined)

    return with_floors


@pytest.mark.parametrize(
    ("text", "options", "title"),
    [
        ("mmlu.acc", ["--benchmarks=mmlu:stem"], "mmlu:stem/cloze acc is *n = 16)"),
        ("'mmlu:anatomy'.acc", ["--benchmarks=mmlu"], "mmlu/cloze (anatomy) acc is *n = 8)"),
        ("'mmlu:stem'.acc", ["--benchmarks=mmlu"], "mmlu/cloze (stem) acc is *n = 16)"),
        ("'mmlu:stem'.acc", ["--benchmarks=mmlu:anatomy"], "mmlu:anatomy/cloze acc is *"),
        ("'exam.json:a'.acc", [], "exam/cloze (a) acc is *n = 150)"),
        ("exam.'cloze+1shot'.acc", ["--shots=1", "--chat"], "exam/cloze+1shot+chat acc is *"),
        ("exam.'cloze+0shot'.acc", [], "exam/cloze acc is *"),
        ("exam.'cloze+chat'.acc", ["--shots=1", "--chat"], "exam/cloze+1shot+chat acc is *"),
        ("exam.acc = 0.1\nexam.acc_norm", [], "exam/cloze acc_norm is *"),
        ("exam.acc = 0.1\nexam.acc_norm", ["-n2"], "exam/cloze acc_norm is *"),
        ("pooled.acc = 0.1\nexam.acc", ["-k", "pooled"], "exam/cloze acc is *"),
    ],
)
def test_a_benchmark_a_prompt_or_a_score_in_any_spelling(with_floors, text, options, title):
    result = with_floors(f"{text} = 0.99", *options)
    assert result.ret == 1
    result.stdout.fnmatch_lines([f"{title}, below its floor of 99.00%*"])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("'data/exma'.acc = 0.9", "Unknown benchmark 'data/exma'"),
        ("'data/exam' = 0.9", "Expected a table"),
    ],
)
def test_a_key_that_misses_its_file_is_an_error(with_floors, line, message):
    Path("data").mkdir()
    shutil.copy("exam.json", "data")
    with_floors(line, "--benchmarks=data/exam.json").stderr.fnmatch_lines([f"*{message}*"])


def test_a_max_drop_with_no_baseline_is_said(with_floors):
    result = with_floors("acc = 0.1\n[max_drop]\nexam = 0.01")
    result.stdout.fnmatch_lines(["max_drop was not checked*: exam/cloze acc."])


def test_a_category_that_does_not_exist_is_an_error(with_floors):
    result = with_floors("acc = 0.01\n'mmlu:nonsense'.acc = 0.1", "--benchmarks=mmlu")
    assert result.ret == 1
    result.stdout.fnmatch_lines(["*Unknown category in mmlu 'nonsense'*"])


def test_a_file_under_any_sheet_and_no_other_file_of_its_stem(with_floors):
    import pandas as pd

    rows = pd.DataFrame(json.loads(Path("exam.json").read_text())).astype(str)
    for folder in ("en", "de"):
        Path(folder).mkdir()
        rows.to_excel(f"{folder}/test.xlsx", sheet_name="Final", index=False)
    text = "acc = 0.01\n'en/test.xlsx'.acc = 0.99"
    results = [
        with_floors(text, f"--benchmarks={name}/test.xlsx:sheet=Final") for name in ("en", "de")
    ]
    assert [result.ret for result in results] == [1, 0]


def test_a_keyword_overrides_the_file_and_a_bystander_is_not_held_to_it(
    project, checkpoint, ruined
):
    Path("evals/thresholds.toml").write_text("[floors]\nacc = 0.99")
    Path("evals/test_benchmarks.py").write_text(f"""
import evalkit
def test_lenient(model, gate):
    gate(evalkit.evaluate(model, "starter", "cloze").acc, floor=0.01)
def test_only_looks(model):
    evalkit.evaluate(model, "starter", "cloze")
    evalkit.evaluate({str(ruined)!r}, "exam.json", "cloze")
""")
    assert project.runpytest("evals", f"--model={checkpoint}").ret == 0


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("[max_drop]\n'exam.json' = 0.3\npooled = 0.3", 0),
        ("[max_drop]\nexam.acc = 0.3\npooled.acc = 0.3", 0),
        ("[regression]\nmax_drop = 0.3", 0),
        ("[regression]\nmax_drop = 0.3\n[max_drop]\nexam = 0.1", 1),
        ("[regression]\nmax_drop = 0.3\n[max_drop]\nexam.acc_norm = 0.1", 1),
        ("[regression]\nmax_drop = 0.3\n[max_drop]\n'exam:a' = 0.1", 1),
    ],
)
def test_max_drop_by_benchmark(evals, ruined, text, status):
    evals("--report=first")
    Path("evals/thresholds.toml").write_text(text)
    result = evals("--baseline=first", model=ruined)
    assert (result.ret, "exam/cloze" in result.stdout.str()) == (status, True)
    assert "Error" not in result.stdout.str()


def test_an_adapters_floors_go_by_its_name_without_its_base(folders):
    with pytest.raises(EvalkitError, match=r'\[models."x"\]'):
        floor_for("x", '[models."x:base=disk/ckpt".floors]\nacc = 0.9')


@pytest.mark.parametrize(("k", "code"), [(2, 0), (8, 1)])
def test_a_general_floor_on_more_samples_than_were_taken_is_an_error(pytester, k, code):
    Path("thresholds.toml").write_text(f"[floors]\nacc = 0.1\npass_at_{k} = 0.9")
    pytester.makepyfile("""
        import evalkit
        def test_it(gate):
            rows = [{"prompt": f"Say {n}", "answer": str(n)} for n in range(9)]
            said = [[str(n), "99"] for n in range(9)]
            gate(evalkit.evaluate_answers(said, rows, "number").acc)
    """)
    result = pytester.runpytest()
    assert result.ret == code
    assert ("needs more samples" in result.stdout.str()) == bool(code)
