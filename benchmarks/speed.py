"""Time evalkit against its peers on a CPU, with parity beside each ratio. Prints Markdown.

python benchmarks/speed.py [--data-dir DIR] [--model X] [--only float32,letters]
"""

import argparse
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean, geometric_mean
from typing import Any

import contenders
from contenders import Pairs, Timing
from shapes import save_random_model

import evalkit
from evalkit.data.exchanges import read_exchanges
from evalkit.settings import Settings

# Items of each benchmark that take lm-eval about as long.
SAMPLES = {"arc_challenge": 20, "mathqa": 14, "mmlu": 14, "mmlu_pro": 5, "musr": 3}
COLUMNS = (
    "work,items,peer's batch,peer s,evalkit s,ratio,peer tokens,tokens,of ceiling,max difference"
)


class Process:
    def __init__(self) -> None:
        spawn = multiprocessing.get_context("spawn")
        self._pool = ProcessPoolExecutor(1, spawn, initializer=contenders.start)

    def __call__(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self._pool.submit(function, *arguments).result()


@dataclass
class Race:
    model: str
    data_dir: str | None
    prompts: list[str]
    batch_sizes: list[int]
    scale: int
    scratch: str
    peer: Process = field(default_factory=Process)
    own: Process = field(default_factory=Process)

    def float32(self) -> Iterator[str]:
        return self._full_answers("float32")

    def bfloat16(self) -> Iterator[str]:
        return self._full_answers("bfloat16")

    def letters(self) -> None:
        # Two subjects, because a subject's examples are shared by its items (246 on average).
        for name, count, shots in (("mmlu", 57, 0), ("mmlu:astronomy+nutrition", 30, 5)):
            pairs = self._pairs(name, count, "type0_letter", shots)
            self._likelihoods(f"mmlu type0_letter {shots}-shot", count, "float32", pairs)

    def rewards(self) -> None:
        items = evalkit.load_preferences("rewardbench", self.data_dir).sample(18 * self.scale)
        rows = [(item.prompt, item.answers[side]) for side in (0, 1) for item in items]
        arguments = self._reward_model(), rows
        size, peer = self._best(contenders.loop_rewards, arguments, self.batch_sizes)
        row(
            "rewardbench pairs",
            len(items),
            size,
            peer,
            self.own(contenders.evalkit_rewards, *arguments),
        )

    def win_rate(self) -> None:
        references = [
            (item.prompt, item.answer) for item in read_exchanges("starter_answers", Settings())
        ]
        arguments = self.model, self._reward_model(), references, 128
        size, peer = self._best(contenders.loop_duel, arguments, self.batch_sizes[-2:])
        row("win rate", len(references), size, peer, self.own(contenders.evalkit_duel, *arguments))

    def generation(self) -> None:
        for work, (prompts, stops) in self._gsm8k().items():
            self._answers(work, prompts, stops)

    def shapes(self) -> None:
        for shape in ("hybrid", "experts"):
            folder = self.own(save_random_model, shape, self.model, f"{self.scratch}/{shape}")
            race = replace(self, model=folder)
            for name in ("arc_challenge", "mmlu"):
                pairs = self._pairs(name, SAMPLES[name], "type0")
                race._likelihoods(f"{shape}: {name} type0", SAMPLES[name], "float32", pairs)
            for work, count in (("gsm8k bare", 32), ("gsm8k_cot", 16)):
                prompts, stops = self._gsm8k()[work]
                race._answers(f"{shape}: {work}", prompts[:count], stops)

    def memory(self) -> Iterator[str]:
        arguments = self.model, "float32", self._pairs("musr", 1, "type0")
        peer = Process()(contenders.harness_likelihoods, *arguments, 1)
        own = Process()(contenders.evalkit_likelihoods, *arguments)
        yield (
            f"Peak memory on MuSR: {own.peak_megabytes:,.0f} MB, against lm-eval's "
            f"{peer.peak_megabytes:,.0f} MB at batch size 1."
        )

    def rerun(self) -> Iterator[str]:
        evals = Path(__file__).parents[1] / "evals"
        command = [sys.executable, "-m", "pytest", str(evals), f"--model={self.model}"]
        environment = os.environ | {"EVALKIT_CACHE_DIR": self.scratch}
        seconds = []
        for _ in range(4):
            started = time.perf_counter()
            subprocess.run(command, env=environment, capture_output=True, check=True)
            seconds.append(time.perf_counter() - started)
        yield (
            f"The starter run, whole process: {seconds[0]:.1f} s, and then "
            f"{', '.join(f'{s:.2f}' for s in seconds[1:])} s unchanged."
        )

    def _full_answers(self, dtype: str) -> Iterator[str]:
        ratios, peer_errors, own_errors = [], [], []
        for name, count in SAMPLES.items():
            sizes = self.batch_sizes
            for prompt in self.prompts:
                pairs = self._pairs(name, count, prompt)
                size, peer, own = self._likelihoods(
                    f"{name} {prompt} {dtype}", count, dtype, pairs, sizes
                )
                # The prompts differ by a few tokens, so the first one finds the best size for all.
                sizes = [size]
                ratios.append(peer.seconds / own.seconds)
                if dtype != "float32":
                    exact = self.own(contenders.evalkit_likelihoods, self.model, "float32", pairs)
                    peer_errors += differences(peer, exact)
                    own_errors += differences(own, exact)
        yield f"{dtype}: geometric mean {geometric_mean(ratios):.1f}x, lowest {min(ratios):.1f}x."
        if own_errors:
            yield (
                f"{dtype} from float32, mean and largest: evalkit {fmean(own_errors):.3f} and "
                f"{max(own_errors):.2f}; "
                f"lm-eval {fmean(peer_errors):.3f} and {max(peer_errors):.2f}."
            )

    def _likelihoods(
        self, work: str, count: int, dtype: str, pairs: Pairs, sizes: list[int] | None = None
    ) -> tuple[int, Timing, Timing]:
        arguments = self.model, dtype, pairs
        size, peer = self._best(
            contenders.harness_likelihoods, arguments, sizes or self.batch_sizes
        )
        own = self.own(contenders.evalkit_likelihoods, *arguments)
        row(work, count * self.scale, size, peer, own, self.own(contenders.ceiling, dtype))
        return size, peer, own

    def _gsm8k(self) -> dict[str, tuple[list[str], list[str]]]:
        return self.peer(contenders.gsm8k_work, self.model, self.data_dir)

    def _answers(self, work: str, prompts: list[str], stops: list[str]) -> None:
        arguments = self.model, prompts, stops, 128
        size, peer = self._best(contenders.harness_answers, arguments, self.batch_sizes[-2:])
        own = self.own(contenders.evalkit_answers, *arguments)
        row(work, len(prompts), size, peer, own, self.own(contenders.ceiling, "float32"))

    def _best(
        self, work: Callable[..., Timing], arguments: Any, sizes: list[int]
    ) -> tuple[int, Timing]:
        timings = {size: self.peer(work, *arguments, size) for size in sizes}
        return min(timings.items(), key=lambda entry: entry[1].seconds)

    def _pairs(self, name: str, count: int, prompt: str, shots: int = 0) -> Pairs:
        items = evalkit.load_benchmark(name, self.data_dir).sample(count * self.scale)
        texts = evalkit.load_prompt(prompt, shots).render_all(
            items, items.examples() if shots else []
        )
        return [(text.context, choice) for text in texts for choice in text.continuations]

    def _reward_model(self) -> str:
        self.own(contenders.save_reward_model, self.model, f"{self.scratch}/reward")
        return f"{self.scratch}/reward"


def differences(a: Timing, b: Timing) -> list[float]:
    """Texts differ by 1 or by 0."""
    return [
        float(x != y) if isinstance(x, str) else abs(x - y)
        for x, y in zip(a.values, b.values, strict=True)
    ]


def row(work: str, items: int, size: int, peer: Timing, own: Timing, ceiling: float = 0) -> None:
    share = f"{own.operations / own.seconds / ceiling:.0%}" if ceiling else ""
    times = f"{peer.seconds:.1f}", f"{own.seconds:.2f}", f"{peer.seconds / own.seconds:.1f}x"
    tokens = (f"{side.tokens:,}" if side.tokens else "" for side in (peer, own))
    print_cells(work, items, size, *times, *tokens, share, f"{max(differences(peer, own)):.0e}")


def print_cells(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--data-dir")
    parser.add_argument(
        "--only", default="float32,bfloat16,letters,rewards,win_rate,generation,shapes,memory,rerun"
    )
    parser.add_argument("--prompts", default="type0,type2,type5")
    parser.add_argument("--batch-sizes", default="1,8,32", help="tried for the peer")
    parser.add_argument("--scale", type=int, default=1, help="multiplies the samples")
    given = parser.parse_args()
    processor = re.findall(r"(?:model name|cpu family)\s*: (.*)", Path("/proc/cpuinfo").read_text())
    print(f"{given.model} on {os.cpu_count()} cores of {processor[1]} (family {processor[0]})\n")
    print_cells(*COLUMNS.split(","))
    print_cells(*["---"] * len(COLUMNS.split(",")))
    sizes = [int(size) for size in given.batch_sizes.split(",")]
    with tempfile.TemporaryDirectory() as scratch:
        race = Race(
            given.model, given.data_dir, given.prompts.split(","), sizes, given.scale, scratch
        )
        lines = [line for part in given.only.split(",") for line in getattr(race, part)() or ()]
    print("", *lines, sep="\n")


if __name__ == "__main__":
    main()
