"""Parity and speed on a GPU, with no network: a real-shaped model with random weights.

python benchmarks/gpu.py [--shape 1b|8b|hybrid|experts|tiny] [--device cuda] [--benchmark NAME]
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import tokenizers
import torch
import transformers
from shapes import SHAPES, random_model

import evalkit

Pairs = list[tuple[str, str]]
NEW_TOKENS = 64


def trained_tokenizer(pairs: Pairs, size: int) -> Any:
    core = tokenizers.ByteLevelBPETokenizer()
    core.train_from_iterator(
        map("".join, pairs), vocab_size=size, show_progress=False, special_tokens=["<pad>"]
    )
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core._tokenizer, pad_token="<pad>")


@torch.no_grad()
def per_choice_loop(model: Any, tokenizer: Any, pairs: Pairs, batch_size: int) -> list[float]:
    """The plain way: every choice with its whole prompt, in padded batches of similar length."""
    wholes = tokenizer(list(map("".join, pairs)))["input_ids"]
    starts = [len(ids) for ids in tokenizer([context for context, _ in pairs])["input_ids"]]
    order = sorted(range(len(pairs)), key=lambda index: -len(wholes[index]))
    sums = torch.zeros(len(pairs), device=model.device)
    for first in range(0, len(order), batch_size):
        batch = order[first : first + batch_size]
        rows = [torch.tensor(wholes[index]) for index in batch]
        ids = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True).to(model.device)
        logits = model(ids[:, :-1], use_cache=False).logits
        for row, index in enumerate(batch):
            start, stop = starts[index], len(wholes[index])
            log_probs = logits[row, start - 1 : stop - 1].float().log_softmax(-1)
            sums[index] = log_probs.gather(1, ids[row, start:stop, None]).sum()
    return sums.tolist()


@torch.no_grad()
def padded_generation(model: Any, tokenizer: Any, prompts: list[str], batch_size: int) -> list[str]:
    texts = []
    for first in range(0, len(prompts), batch_size):
        batch = prompts[first : first + batch_size]
        inputs = tokenizer(batch, padding=True, padding_side="left", return_tensors="pt")
        output = model.generate(
            **inputs.to(model.device), max_new_tokens=NEW_TOKENS, do_sample=False
        )
        texts += tokenizer.batch_decode(
            output[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True
        )
    return texts


def seconds(work: Callable[[], object]) -> float:
    """The better of two runs. Both sides end by reading their results from the device."""
    times = []
    for _ in range(2):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", choices=SHAPES, default="1b")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--benchmark", default="starter")
    parser.add_argument("--data-dir")
    parser.add_argument("--limit", type=int, default=1000)
    given = parser.parse_args()
    items = evalkit.load_benchmark(given.benchmark, given.data_dir).sample(given.limit)
    texts = [evalkit.load_prompt(p)(item) for p in ("type0", "type2", "type5") for item in items]
    pairs = [(text.context, choice) for text in texts for choice in text.continuations]
    prompts = sorted((text.context for text in texts[:512]), key=len)
    built = random_model(given.shape, given.device, eos_token_id=None)
    tokenizer = trained_tokenizer(pairs, built.config.vocab_size)

    model = evalkit.load_model(built, tokenizer=tokenizer)
    expected = per_choice_loop(built, tokenizer, pairs[:200], 1)
    largest = np.abs(np.subtract(model.loglikelihood(pairs[:200]), expected)).max()
    print(
        f"float32, by {model.backend.engine.way}: within {largest:.1e} of the loop (target: 1e-3)"
    )
    checked = prompts[:: max(len(prompts) // 8, 1)]
    own = model.generate(checked, max_new_tokens=NEW_TOKENS, chat=False)
    same = sum(map(str.__eq__, own, padded_generation(built, tokenizer, checked, 1), strict=True))
    print(f"float32: {same} of {len(own)} greedy answers are transformers' own")

    model = evalkit.load_model(built.bfloat16(), tokenizer=tokenizer)
    races = {
        f"{len(pairs):,} likelihoods (target: 4x)": (
            [partial(per_choice_loop, built, tokenizer, pairs, size) for size in (16, 64, 256)],
            partial(model.loglikelihood, pairs),
        ),
        f"{len(prompts):,} answers (target: 2x)": (
            [partial(padded_generation, built, tokenizer, prompts, size) for size in (128, 512)],
            partial(model.generate, prompts, max_new_tokens=NEW_TOKENS),
        ),
    }
    for work, (plain_ways, own_way) in races.items():
        peer, ours = min(map(seconds, plain_ways)), seconds(own_way)
        print(f"{work} in bfloat16: {peer:.2f} s against {ours:.2f} s, {peer / ours:.1f}x")


if __name__ == "__main__":
    main()
