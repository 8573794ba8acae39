"""The shipped evals on divergence, and on lm-eval's tasks."""

from pathlib import Path

import evalkit
from evalkit.cli import main
from tests import hub


def test_divergence_runs_only_with_a_reference(project, checkpoint, ruined):
    Path("evals/thresholds.toml").write_text("[ceilings]\nkl = 0.02")

    def run(model, *options):
        return project.runpytest("evals/test_divergence.py", f"--model={model}", *options)

    assert run(checkpoint).ret != 0
    options = f"--model={checkpoint}", "--texts=wikitext", "--benchmarks=starter", "--limit=2"
    project.runpytest("evals", *options).stdout.fnmatch_lines(["*Add --reference-model X*"])
    assert run(checkpoint, f"--reference-model={checkpoint}").ret == 0
    drifted = run(ruined, f"--reference-model={checkpoint}", "--report=out")
    assert drifted.ret == 1
    drifted.stdout.fnmatch_lines(["*kl is *above its ceiling of 0.02 nats*", "*it moved most on*"])
    assert len(evalkit.load_results("out").items) == 12


def test_an_lm_eval_task_has_floors_and_baselines(project, checkpoint, ruined):
    rows = [{"goal": f"Goal {n * 7919}", "sol1": "x", "sol2": "y", "label": 0} for n in range(200)]
    hub.write(Path("hub"), "baber/piqa", None, validation=rows)
    picks = evalkit.evaluate(checkpoint, "lm_eval:piqa", data_dir="hub").items.acc
    rows = [row | {"label": 1 - int(right)} for row, right in zip(rows, picks, strict=True)]
    hub.write(Path("hub"), "baber/piqa", None, validation=rows)

    def run(model, *options):
        own = "--benchmarks=lm_eval:piqa", "--data-dir=hub"
        return project.runpytest("evals", f"--model={model}", *own, *options)

    thresholds = Path("evals/thresholds.toml")
    thresholds.write_text('[floors."lm_eval:piqa"]\nacc = 0.9')
    assert run(checkpoint, "--report=out").ret == 0
    run(ruined).stdout.fnmatch_lines(["*below its floor*"])
    thresholds.write_text('[floors."lm_eval:piqa"]\nacc = 0.9\nacc_nrom = 0.9')
    assert run(checkpoint).ret == 1
    thresholds.write_text("")
    assert main(["promote", "out", "--to=prod.json"]) == 0
    assert run(checkpoint, "--baseline=prod.json").ret == 0
    run(ruined, "--baseline=prod.json").stdout.fnmatch_lines(["lm_eval:piqa/own acc dropped*"])


def test_one_text_has_ceilings_on_perplexity_and_divergence(project, checkpoint):
    project.makepyfile(
        **{
            "evals/test_reading": """
                import evalkit
                def test_it(model, gate):
                    gate(evalkit.perplexity(model, "starter_text").bits_per_byte)
            """
        }
    )
    files = "evals/test_reading.py", "evals/test_divergence.py"
    for bits, code in ((99, 0), (0.1, 1)):
        limits = f"[ceilings.starter_text]\nkl = 0.02\nbits_per_byte = {bits}"
        Path("evals/thresholds.toml").write_text(limits)
        run = project.runpytest(*files, f"--model={checkpoint}", f"--reference-model={checkpoint}")
        assert run.ret == code
        run.assert_outcomes(passed=2 - code, failed=code)
