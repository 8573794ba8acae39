"""Generation by the model's own `generate`, on prompts of equal length, for any architecture."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from transformers import GenerationConfig, LogitsProcessorList, StoppingCriteriaList

from evalkit.backends.transformers.budget import Budget
from evalkit.backends.transformers.copying import bytes_per_token
from evalkit.backends.transformers.plain import grouped, stacked
from evalkit.backends.transformers.sampling import Sampler
from evalkit.backends.transformers.transcripts import Draft, Transcriber


def write_unpadded(
    model: Any, drafts: Sequence[Draft], sampler: Sampler, transcriber: Transcriber, budget: Budget
) -> Iterator[list[Draft]]:
    """Yield the drafts as they are finished."""
    groups = grouped(len(draft.prompt.context) for draft in drafts)
    can_batch = len(groups) < len(drafts) and _keeps_rows_apart(model)

    def work(batch: Sequence[int]) -> list[Draft]:
        return _write(model, [drafts[at] for at in batch], sampler, transcriber)

    def size(length: int) -> int:
        row = (length + transcriber.max_new_tokens) * bytes_per_token(model)
        return min(budget.cache_bytes // row, budget.answers) if can_batch else 1

    for group in groups:
        yield from budget.batches(group, partial(size, len(drafts[group[0]].prompt.context)), work)


def _keeps_rows_apart(model: Any) -> bool:
    """Whether a step's logits are the same in a batch as alone. RWKV's cache mixes the rows."""
    prompts = torch.tensor([[5, 6, 7], [8, 9, 10]], device=model.device)
    together, alone = (
        _generate(model, rows, 2, output_logits=True, return_dict_in_generate=True).logits[1][-1]
        for rows in (prompts, prompts[1:])
    )
    rounding = 1e-3 if model.dtype == torch.float32 else 0.05
    return bool((together - alone).abs().max() <= rounding * alone.abs().max())


def _write(
    model: Any, drafts: list[Draft], sampler: Sampler, transcriber: Transcriber
) -> list[Draft]:
    is_over = [False] * len(drafts)
    for draft in drafts:
        # An attempt that ran out of memory may have left some.
        draft.tokens.clear()

    def choose(_: Tensor, logits: Tensor) -> Tensor:
        tokens = torch.tensor(sampler.next_tokens(logits, drafts), device=logits.device)
        return torch.zeros_like(logits).scatter_(1, tokens[:, None], 1)

    def append(tokens: Tensor, *_: object, **__: object) -> Tensor:
        for at, token in enumerate(tokens[:, -1].tolist()):
            if not is_over[at]:
                drafts[at].tokens.append(token)
                is_over[at] = transcriber.is_over(drafts[at])
        return torch.tensor(is_over, device=tokens.device)

    _generate(
        model,
        stacked([draft.prompt.context for draft in drafts], model),
        transcriber.max_new_tokens,
        logits_processor=LogitsProcessorList([choose]),
        stopping_criteria=StoppingCriteriaList([append]),
    )
    return drafts


def _generate(model: Any, prompts: Tensor, max_new_tokens: int, **options: object) -> Any:
    # Of the checkpoint's own settings only the first tokens apply: no sampling, no penalties.
    config = GenerationConfig(
        max_new_tokens=max_new_tokens,
        do_sample=False,
        bos_token_id=model.generation_config.bos_token_id,
        decoder_start_token_id=model.generation_config.decoder_start_token_id,
        use_cache=True,
    )
    with patch.object(model, "generation_config", config):
        return model.generate(input_ids=prompts, attention_mask=torch.ones_like(prompts), **options)
