"""lm-eval's own GSM8K tasks, on a local copy of the data."""

from pathlib import Path
from typing import Any

import lm_eval
import yaml
from lm_eval.api.task import ConfigurableTask
from lm_eval.models.huggingface import HFLM


def gsm8k_task(file: str, data_dir: str | Path | None) -> Any:
    config = yaml.safe_load((Path(lm_eval.__file__).parent / "tasks/gsm8k" / file).read_text())
    if data_dir:
        config["dataset_path"] = str(Path(data_dir, config["dataset_path"]))
    return ConfigurableTask(config=config)


def gsm8k_samples(model: str, data_dir: Path, count: int) -> list[dict[str, Any]]:
    """lm-eval's log of `gsm8k_cot_zeroshot` under the chat template: a row an item and filter."""
    harness = HFLM(model, dtype="float32", device="cpu", batch_size=32)
    task = gsm8k_task("gsm8k-cot-zeroshot.yaml", data_dir)
    tasks = {task.task_name: task}
    (samples,) = lm_eval.evaluate(harness, tasks, limit=count, apply_chat_template=True)[
        "samples"
    ].values()
    return [
        {
            "row": sample["doc_id"],
            "prompt": sample["arguments"][0][0],
            "response": sample["resps"][0][0],
            "filter": sample["filter"],
            "read": sample["filtered_resps"][0],
            "right": bool(sample["exact_match"]),
        }
        for sample in samples
    ]
