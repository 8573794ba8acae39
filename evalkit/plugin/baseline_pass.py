"""A baseline checkpoint is scored by the same tests in a process of its own, before the run.

So the two models are never in memory together, and each loads once.
"""

import json
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest

from evalkit.backends.served.address import is_url
from evalkit.errors import ChildError
from evalkit.plugin.options import RECORD_BASELINE, Options
from evalkit.text import printable


def is_checkpoint(baseline: str) -> bool:
    from evalkit.backends.transformers.checkpoint import BASE, holds_model

    path = Path(baseline.partition(BASE)[0])
    if is_url(baseline):
        return True
    if path.is_dir():
        return holds_model(path)
    return not path.is_file() and path.suffix != ".json"


def baseline_options(options: Options, report: str) -> Options:
    """For the pass itself. The checkpoint stands in for the model of its own sort."""
    from evalkit.backends.transformers.checkpoint import Checkpoint

    checkpoint = options.baseline or ""
    options = replace(options, baseline=None, early_stop=False, measure=True, report=report)
    if options.reward_model and (
        not options.model
        or (not is_url(checkpoint) and Checkpoint.find(checkpoint).has_reward_head)
    ):
        return replace(options, reward_model=checkpoint)
    return replace(options, model=checkpoint)


def score_baseline(config: pytest.Config, checkpoint: str) -> str:
    """Give the path of the results, which last until pytest exits."""
    scratch = tempfile.TemporaryDirectory(prefix="evalkit-baseline-")
    config.add_cleanup(scratch.cleanup)
    print(printable(f"Scoring the baseline, {checkpoint}"), file=sys.stderr, flush=True)
    own = [f"{RECORD_BASELINE}={scratch.name}", "-o", f"cache_dir={scratch.name}/cache"]
    process = subprocess.run(
        [sys.executable, "-m", "pytest", *own, *config.invocation_params.args],
        cwd=config.invocation_params.dir,
        stdout=subprocess.PIPE,
        text=True,
    )
    results = Path(scratch.name, "results.json")
    if not results.exists() or not json.loads(results.read_bytes())["results"]:
        raise ChildError(f"The baseline {checkpoint} gave no scores.", process.stdout)
    return str(results)
