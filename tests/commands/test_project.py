import evalkit
from evalkit.cli import main


def test_init_overwrites_nothing(tmp_path, capsys):
    (tmp_path / "evals").mkdir()
    (tmp_path / "evals/thresholds.toml").write_text("mine")
    assert main(["init", str(tmp_path)]) == 0
    assert (tmp_path / "evals/thresholds.toml").read_text() == "mine"
    assert (tmp_path / "evals/test_benchmarks.py").exists()
    assert len(evalkit.load_benchmark(tmp_path / "fixtures/starter.jsonl")) == 200
    assert "kept" in capsys.readouterr().out


def test_list_and_show(capsys, tmp_path):
    main(["list"])
    listing = capsys.readouterr().out
    assert all(name in listing for name in ("mmlu_pro", "type0_letter", "rewardbench2"))
    (tmp_path / "a.csv").write_text("question,A,B,answer\nRed\x1b[31m?,x,y,B\n")
    main(["show", str(tmp_path / "a.csv"), "--prompt", "cloze"])
    shown = capsys.readouterr().out
    assert shown.startswith("Question: Red\\x1b[31m?\nAnswer:\n")
    assert "' y'  <- gold" in shown


def test_the_cache_can_be_inspected_and_cleared(checkpoint, capsys):
    evalkit.load_model(checkpoint).loglikelihood([("a", "b")])
    main(["cache"])
    assert f"2 entries  {checkpoint}" in capsys.readouterr().out
    main(["cache", "clear"])
    assert "empty" in capsys.readouterr().out
