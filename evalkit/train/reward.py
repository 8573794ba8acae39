"""A Bradley-Terry reward model from preference pairs."""

import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from evalkit.api.loading import load_preferences, load_reward_model
from evalkit.api.measuring import evaluate_reward
from evalkit.backends.tokens import Tokens
from evalkit.backends.transformers.encoder import TokenizerEncoder
from evalkit.data.dataset import Dataset
from evalkit.data.preferences import PUBLIC_PREFERENCES, Preference
from evalkit.data.source import Source
from evalkit.digest import draw
from evalkit.errors import EvalkitError
from evalkit.settings import Settings
from evalkit.tasks.preferences import decided, pairs_of
from evalkit.train.fitting import Batch, Start, encoded, fit, padded
from evalkit.train.settings import TrainingSettings
from evalkit.writing import write_atomically

HELD_OUT_FILE = "held_out.jsonl"


def train(
    model: str, data: str, output: Path, settings: TrainingSettings, held_out: float = 0.2
) -> None:
    source = Source.parse(data, Settings())
    if source.target in PUBLIC_PREFERENCES:
        raise EvalkitError(f"{data} is for scoring only. Train on pairs of your own.")
    from_hub = source.path is None and "split" not in source.options
    everything = load_preferences(f"{data}:split=train" if from_hub else data, settings.data_dir)
    items = decided(everything)
    print(
        f"Dropped {len(everything) - len(items):,} of {len(everything):,} pairs: labelled as ties."
    )
    training, unseen = split_by_prompt(items, held_out, settings.seed)
    training = training.sample(settings.limit)
    start = Start.load(model, "classifier", settings)
    rows = pairs(training, start.encoder, settings.truncate)
    # An over-long pair is found now, not after the training.
    pairs(unseen, start.encoder, settings.truncate)
    pad = _set_pad_token(start)
    print(f"Training on {len(rows):,} pairs, with {len(unseen):,} held out by prompt.")
    save_unseen = partial(write_atomically, output / HELD_OUT_FILE, _as_jsonl(unseen))
    fit(start, rows, partial(collate, pad=pad), row_losses, output, settings, before=save_unseen)

    judge = load_reward_model(
        start.model, tokenizer=start.encoder.tokenizer, truncate=settings.truncate
    )
    result = evaluate_reward(judge, unseen)
    print(f"Held-out acc: {result.acc.so_far}. Picking the longer gives {result.longer_acc:.2%}.")


def split_by_prompt(
    items: Dataset[Preference], share: float, seed: int
) -> tuple[Dataset[Preference], Dataset[Preference]]:
    if not 0 < share < 1:
        raise EvalkitError("--held-out is a share between 0 and 1.")
    prompts = sorted({item.cluster for item in items}, key=lambda prompt: draw(seed, prompt))
    if len(prompts) < 2:
        raise EvalkitError(
            f"{items.name} needs untied pairs on two prompts or more, to hold one out."
        )
    unseen = set(prompts[: min(max(round(share * len(prompts)), 1), len(prompts) - 1)])
    return items.filter(lambda i: i.cluster not in unseen), items.filter(
        lambda i: i.cluster in unseen
    )


def pairs(
    items: Sequence[Preference], encoder: TokenizerEncoder, truncate: bool = False
) -> list[tuple[Tokens, Tokens]]:
    """Tokenised by scoring's own code, so that both see the same tokens."""
    flat = [pair for item in items for pair in pairs_of(item)]
    texts = [(pair.prompt, answer) for pair in flat for answer in (pair.a, pair.b)]
    names = [pair.name for pair in flat for _ in range(2)]
    requests = encoded(lambda: encoder.exchanges(texts, truncate), names)
    return list(zip(requests[::2], requests[1::2], strict=True))


def collate(rows: list[tuple[Tokens, Tokens]], pad: int) -> Batch:
    """Chosen and rejected alternate. The label is the place of the better one."""
    texts = [text for row in rows for text in row]
    batch = {
        "input_ids": padded([text.context for text in texts], pad),
        "attention_mask": padded([np.ones_like(text.context) for text in texts]),
        "labels": torch.zeros(len(rows), dtype=torch.long),
    }
    if segments := [text.segments for text in texts if text.segments is not None]:
        batch["token_type_ids"] = padded(segments)
    return batch


def row_losses(model: Any, batch: Batch) -> Tensor:
    """Cross-entropy over two rewards is -log sigmoid(chosen - rejected)."""
    rewards = model(**{name: batch[name] for name in batch if name != "labels"}).logits.view(-1, 2)
    return torch.nn.functional.cross_entropy(rewards.float(), batch["labels"], reduction="none")


def _set_pad_token(start: Start) -> int:
    """A decoder reads its reward at the last token that is not this one, here and in scoring.

    The tokenizer gets it too, or Trainer would overwrite the model's with the tokenizer's.
    """
    tokenizer = start.encoder.tokenizer
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token or tokenizer.unk_token
    if tokenizer.pad_token_id is None:
        raise EvalkitError("The tokenizer has no pad, EOS or unknown token to pad batches with.")
    start.model.config.get_text_config().pad_token_id = tokenizer.pad_token_id
    return tokenizer.pad_token_id


def _as_jsonl(items: Sequence[Preference]) -> str:
    keys = ("id", "category", "prompt", "chosen", "rejected")
    return "".join(json.dumps({key: getattr(item, key) for key in keys}) + "\n" for item in items)
