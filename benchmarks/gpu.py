"""Parity and speed on a GPU, with no network: a real-shaped model with random weights.

python benchmarks/gpu.py [--shape 1b|8b|tiny] [--device cuda] [--benchmark NAME --data-dir DIR]
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import tokenizers
import torch
import transformers

import evalkit

Pairs = list[tuple[str, str]]
# Hidden size, MLP size, layers, heads and vocabulary, as in Llama 3.2 1B and Llama 3.1 8B.
SHAPES = {
    "tiny": (64, 128, 2, 8, 2000),
    "1b": (2048, 8192, 16, 32, 128_256),
    "8b": (4096, 14_336, 32, 32, 128_256),
}


def random_model(shape: str, device: str, family: str = "llama", **settings: Any) -> Any:
    names = (
        "hidden_size",
        "intermediate_size",
        "num_hidden_layers",
        "num_attention_heads",
        "vocab_size",
    )
    sizes = dict(zip(names, SHAPES[shape], strict=True))
    config = transformers.AutoConfig.for_model(
        family, **sizes, num_key_value_heads=8, max_position_embeddings=8192, **settings
    )
    torch.manual_seed(0)
    with torch.device(device):
        return transformers.AutoModelForCausalLM.from_config(config).eval()


def trained_tokenizer(pairs: Pairs, size: int) -> Any:
    core = tokenizers.ByteLevelBPETokenizer()
    core.train_from_iterator(map("".join, pairs), vocab_size=size, show_progress=False)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core._tokenizer)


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
    tokenizer = trained_tokenizer(pairs, SHAPES[given.shape][-1])

    for family, settings in (("mistral", {"sliding_window": 32}), ("llama", {})):
        built = random_model(given.shape, given.device, family, **settings)
        own = evalkit.load_model(built, tokenizer=tokenizer).loglikelihood(pairs[:200])
        largest = np.abs(np.subtract(own, per_choice_loop(built, tokenizer, pairs[:200], 1))).max()
        print(f"{family} in float32: within {largest:.1e} of the one-by-one loop (target: 1e-3)")

    model = evalkit.load_model(built.bfloat16(), tokenizer=tokenizer)
    peer = min(
        seconds(lambda n=n: per_choice_loop(built, tokenizer, pairs, n)) for n in (16, 64, 256)
    )
    ours = seconds(lambda: model.loglikelihood(pairs))
    print(
        f"{len(pairs):,} requests in bfloat16: {peer:.2f} s against {ours:.2f} s, "
        f"{peer / ours:.1f}x (target: 4x)"
    )


if __name__ == "__main__":
    main()
