"""lm-eval's tasks under lm-eval and under evalkit: the time, and each item's values.

python benchmarks/tasks.py --data-dir DIR [--model X] [--only piqa,boolq]
"""

import argparse
from functools import cache
from statistics import geometric_mean
from typing import Any
from unittest.mock import patch

import contenders
from contenders import Timing
from speed import Process, print_cells

import evalkit
from evalkit.data.copies import datasets_from
from evalkit.tasks.lm_eval.metrics import cells, metric_name

# Each task's items, and the peer's batch sizes.
SAMPLES = {
    "hellaswag": (24, (1, 8, 32)),
    "winogrande": (100, (8, 32)),
    "piqa": (60, (8, 32)),
    "openbookqa": (100, (8, 32)),
    "boolq": (40, (1, 8, 32)),
    "truthfulqa_mc1": (8, (1, 8, 32)),
    "truthfulqa_mc2": (6, (1, 8, 32)),
    "wikitext": (2, (1, 2)),
    "gsm8k_cot": (16, (8, 16)),
    "ifeval": (8, (8,)),
    "mmlu_astronomy": (30, (1, 8)),
}
SHOTS = {"mmlu_astronomy": 5}


def under_evalkit(name: str, task: str, count: int, data_dir: str) -> Timing:
    model = contenders.own_model(name, "float32")

    def run(own: str, limit: int) -> Any:
        options = {"limit": limit, "shots": SHOTS.get(own), "data_dir": data_dir}
        return evalkit.evaluate(model, f"lm_eval:{own}", **options)

    # Imports and the task index are left out on both sides.
    run("openbookqa", 1)
    timing = contenders.timed(lambda: run(task, count))
    return timing._replace(values=[timing.values.items, timing.values.metrics])


@cache
def _task_manager() -> Any:
    from lm_eval.tasks import TaskManager

    return TaskManager()


def under_lm_eval(name: str, task: str, rows: list[int], data_dir: str, size: int) -> Timing:
    import lm_eval

    harness, manager = contenders.harness_model(name, "float32"), _task_manager()
    harness.batch_size_per_gpu = size
    options = {"samples": {task: rows}, "num_fewshot": SHOTS.get(task), "bootstrap_iters": 0}

    def run() -> list[Any]:
        logged = lm_eval.simple_evaluate(harness, tasks=[task], task_manager=manager, **options)
        return logged["samples"][task]

    with patch("datasets.load_dataset", datasets_from(data_dir)):
        return contenders.timed(run)


def compared(task: str, own: Timing, peer: Timing) -> tuple[float, float]:
    """The largest differences in an item's values, and in the replies, where texts differ by 1."""
    items, metrics = own.values[0].set_index("id"), {own.name: own for own in own.values[1]}
    in_values, in_replies = [], []
    for sample in peer.values:
        item = items.loc[f"{task}/{sample['doc_id']}"]
        for name in sample["metrics"]:
            if metric := metrics.get(metric_name(name, sample["filter"])):
                expected = cells(metric, sample[name])
                in_values += [abs(item[key] - v) / max(abs(v), 1) for key, v in expected.items()]
        for ours, (theirs,) in zip(item.replies, sample["resps"], strict=True):
            ours, theirs = (x[0] if isinstance(x, list | tuple) else x for x in (ours, theirs))
            in_replies.append(ours != theirs if isinstance(ours, str) else abs(ours - theirs))
    return max(in_values), max(in_replies)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--data-dir", required=True)
    parser.add_argument("--only", default=",".join(SAMPLES))
    given = parser.parse_args()
    columns = "task,items,peer's batch,peer s,evalkit s,ratio,values differ by,replies differ by"
    print_cells(*columns.split(","))
    print_cells(*["---"] * len(columns.split(",")))
    ours, theirs, ratios = Process(), Process(), []
    for task in given.only.split(","):
        count, sizes = SAMPLES[task]
        own = ours(under_evalkit, given.model, task, count, given.data_dir)
        rows = [int(id.rpartition("/")[2]) for id in own.values[0].id]
        peers = {
            n: theirs(under_lm_eval, given.model, task, rows, given.data_dir, n) for n in sizes
        }
        size, peer = min(peers.items(), key=lambda entry: entry[1].seconds)
        ratio = peer.seconds / own.seconds
        times = f"{peer.seconds:.1f}", f"{own.seconds:.1f}", f"{ratio:.1f}x"
        print_cells(task, count, size, *times, *(f"{d:.0e}" for d in compared(task, own, peer)))
        ratios += [] if task in SHOTS else [ratio]
    print(f"\nGeometric mean, without MMLU: {geometric_mean(ratios):.1f}x")


if __name__ == "__main__":
    main()
