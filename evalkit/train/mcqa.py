"""Teach a model to pick a letter: cross-entropy over the four tokens that evaluation scores."""

import inspect
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from evalkit.api.loading import load_benchmark, load_prompt
from evalkit.backends.tokens import Ids
from evalkit.backends.transformers.encoder import TokenizerEncoder
from evalkit.data.benchmarks import Benchmark
from evalkit.data.public import PUBLIC
from evalkit.data.source import Source
from evalkit.errors import EvalkitError
from evalkit.prompts import Renderer
from evalkit.settings import Settings
from evalkit.train.fitting import Batch, Start, encoded, fit, padded
from evalkit.train.settings import TrainingSettings

CHOICES = 4


class Question(NamedTuple):
    prompt: Ids
    letters: list[int]
    answer: int


def train(
    model: str,
    data: str,
    output: Path,
    settings: TrainingSettings,
    prompt: str = "type0_letter",
    chat: bool = False,
) -> None:
    renderer = load_prompt(prompt, shots=0, chat=chat)
    everything = _training_split(data, settings.data_dir)
    items = everything.filter(lambda item: len(item.choices) == CHOICES)
    print(
        f"Dropped {len(everything) - len(items):,} of {len(everything):,} questions: not 4 choices."
    )
    if not items:
        raise EvalkitError(f"{data} has no question with exactly four choices to train on.")
    items = items.sample(settings.limit)
    start = Start.load(model, "language", settings)
    if chat and not start.encoder.tokenizer.chat_template:
        raise EvalkitError(f"{model} has no chat template. Train it without --chat.")
    rows = questions(items, renderer, start.encoder, settings.truncate)
    print(f"Training on {len(rows):,} questions.")
    fit(start, rows, collate, row_losses, output, settings)


def questions(
    items: Benchmark, renderer: Renderer, encoder: TokenizerEncoder, truncate: bool = False
) -> list[Question]:
    """Tokenised by evaluation's own code, so that both see the same tokens."""
    texts = renderer.render_all(items, [])
    pairs = [(text.context, letter) for text in texts for letter in text.continuations]
    names = [item.name for item in items for _ in range(CHOICES)]
    requests = encoded(lambda: encoder.continuations(pairs, truncate), names)
    rows = []
    for number, item in enumerate(items):
        own = slice(number * CHOICES, (number + 1) * CHOICES)
        for (_, letter), request in zip(pairs[own], requests[own], strict=True):
            if len(request.answer) != 1:
                raise EvalkitError(
                    f"{letter[:30]!r} is {len(request.answer)} tokens, and this recipe needs each "
                    "letter to be one. Use a prompt that scores letters, or another tokenizer."
                )
        letters = [int(request.answer[0]) for request in requests[own]]
        if len(set(letters)) < CHOICES:
            raise EvalkitError("The tokenizer gives several letters the same token.")
        rows.append(Question(requests[own][0].context, letters, item.answer))
    return rows


def collate(rows: list[Question]) -> Batch:
    return {
        "input_ids": padded([row.prompt for row in rows]),
        "attention_mask": padded([np.ones_like(row.prompt) for row in rows]),
        "letters": torch.tensor([row.letters for row in rows]),
        "labels": torch.tensor([row.answer for row in rows]),
    }


def row_losses(model: Any, batch: Batch) -> Tensor:
    last = batch["attention_mask"].sum(1) - 1
    inputs = {"input_ids": batch["input_ids"], "attention_mask": batch["attention_mask"]}
    if "logits_to_keep" in inspect.signature(model.forward).parameters:
        inputs["logits_to_keep"], last = last.unique(return_inverse=True)
    logits = model(**inputs, use_cache=False).logits[torch.arange(len(last)), last]
    letter_logits = logits.gather(1, batch["letters"]).float()
    return torch.nn.functional.cross_entropy(letter_logits, batch["labels"], reduction="none")


def _training_split(data: str, data_dir: str | None) -> Benchmark:
    source = Source.parse(data, Settings())
    public = PUBLIC.get(source.target)
    if public is None:
        # A Hub set's default split is the one that evaluation scores.
        from_hub = source.path is None and "split" not in source.options
        return load_benchmark(f"{data}:split=train" if from_hub else data, data_dir)
    split = source.options.get("split", public.train)
    if split is None or split in public.scored:
        raise EvalkitError(
            f"Training on {data} would train on the questions that it is scored on. "
            + (f"Use its {public.train} split." if public.train else "It has no training split.")
        )
    return load_benchmark(data, data_dir, split=split)
