"""Generation for models whose tokens meet only in attention.

Prompts go through the prefix tree, with no padding. Then each step feeds one token for each row.
A row that finishes makes way for a waiting prompt. A row that memory cannot hold goes back to
wait with what it has written, and is read again later.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from evalkit.backends.tokens import Ids, Tokens
from evalkit.backends.transformers.attention import Path, States, installed
from evalkit.backends.transformers.budget import Budget
from evalkit.backends.transformers.pages import PAGE, Pages, Row, bytes_per_page, pages_for
from evalkit.backends.transformers.sampling import Sampler
from evalkit.backends.transformers.stems import Stem, find_stems
from evalkit.backends.transformers.step import Step
from evalkit.backends.transformers.transcripts import Draft, Transcriber
from evalkit.backends.transformers.tree import Indices, build_tree
from evalkit.backends.transformers.walk import walk

# Each stem costs calls of its own at every step, so it must save copies of this many tokens.
_LEAST_SAVING = 4096
# Prompts wait until this share of the rows is free, so that reading them fills a pack.
_REFILL_SHARE = 1 / 8
# Prompts' keys and values are held twice until they are in pages, so few are read at once.
_PACKS_PER_REFILL = 8
# Left free for each row to grow into, so that few have to go back and wait.
_SPARE_PAGES = 2
# Of the room for pages, which stems can take besides.
_STEMS_SHARE = 1 / 4


def write_in_pages(
    model: Any, drafts: Sequence[Draft], sampler: Sampler, transcriber: Transcriber, budget: Budget
) -> Iterator[list[Draft]]:
    """Yield the drafts as they are finished."""
    return Decoder(model, sampler, transcriber, budget).write(drafts)


class Decoder:
    def __init__(
        self, model: Any, sampler: Sampler, transcriber: Transcriber, budget: Budget
    ) -> None:
        self._model = model
        self._sampler = sampler
        self._transcriber = transcriber
        self._budget = budget
        self._waiting: deque[Row] = deque()
        self._running: list[Row] = []
        self._finished: list[Draft] = []
        self._pages: Pages | None = None

    def write(self, drafts: Sequence[Draft]) -> Iterator[list[Draft]]:
        drafts = sorted(drafts, key=lambda draft: draft.prompt.context.tobytes())
        stems = find_stems(
            [draft.prompt.context for draft in drafts], self._budget.answers, _LEAST_SAVING
        )
        self._waiting = deque(map(Row, drafts, stems, strict=True))
        while self._waiting or self._running:
            if not self._budget.attempt(self._advance, self._budget.can_shrink):
                self._start_again()
            if self._finished:
                yield self._finished
                self._finished = []

    @torch.inference_mode()
    def _advance(self) -> bool:
        if self._pages is None:
            self._pages = self._new_pages()
        if arrivals := self._arrivals(self._pages):
            self._read(arrivals, self._pages)
        else:
            self._step(self._pages)
        return True

    def _start_again(self) -> None:
        """After running out of memory, with nothing kept but the tokens written."""
        self._waiting.extendleft(reversed(self._running))
        self._running, self._pages = [], None
        for row in self._waiting:
            row.pages, row.stem.states = [], {}

    def _new_pages(self) -> Pages:
        """As many as can be needed or the budget allows, and enough for any one answer."""
        like = self._states_of(self._waiting[0].draft.prompt.context[:1])
        longest = self._transcriber.max_new_tokens
        needs = sorted(
            pages_for(row.length - len(row.draft.tokens) + longest) + _SPARE_PAGES
            for row in self._waiting
        )
        allowed = self._budget.cache_bytes // bytes_per_page(like)
        return Pages(like, max(min(sum(needs[-self._budget.answers :]), allowed), needs[-1]))

    def _arrivals(self, pages: Pages) -> list[Row]:
        """The next waiting rows of one stem, if there is room for enough of them."""
        running, most = len(self._running), self._budget.answers
        free = len(pages.free) - _SPARE_PAGES * running
        stems = {row.stem for row in self._running}
        is_new_stem = self._waiting and self._waiting[0].stem not in stems
        if (
            is_new_stem
            and sum(stem.nbytes for stem in stems) > _STEMS_SHARE * self._budget.cache_bytes
        ):
            return []
        tokens = _PACKS_PER_REFILL * self._budget.tokens
        arrivals: list[Row] = []
        for row in self._waiting:
            if arrivals and (row.stem is not arrivals[0].stem or tokens < row.length):
                break
            free -= pages_for(row.length) + _SPARE_PAGES
            if free < 0 or running + len(arrivals) == most:
                return arrivals if len(arrivals) >= _REFILL_SHARE * running else []
            arrivals.append(row)
            tokens -= row.length
        return arrivals

    def _read(self, rows: list[Row], pages: Pages) -> None:
        stem = rows[0].stem
        if len(stem) and not stem.states:
            for layer, (key, value) in self._states_of(stem.tokens).items():
                dtype = pages.states[layer][0].dtype
                # The values lie as the product that reads them at every step wants them.
                stem.states[layer] = key.to(dtype), value.to(dtype).mT.contiguous().mT
        texts = [np.append(row.draft.prompt.context, row.draft.tokens) for row in rows]
        logits, paths, states = self._forward([text.astype(np.int32) for text in texts], stem)
        pages.extend(rows)
        nodes = torch.from_numpy(np.concatenate(paths))
        places = [np.arange(row.length) for row in rows]
        page = [np.array(row.pages)[own // PAGE] for row, own in zip(rows, places, strict=True)]
        at = torch.from_numpy(np.concatenate(page)), torch.from_numpy(np.concatenate(places) % PAGE)
        for layer, (key, value) in states:
            pages.write(layer, *at, key[:, nodes], value[:, nodes])
        tokens = self._chosen(rows, logits)
        self._running += [self._waiting.popleft() for _ in rows]
        self._append(rows, tokens, pages)

    def _step(self, pages: Pages) -> None:
        rows = self._running
        while sum(pages_for(row.length) for row in rows) > pages.count:
            self._waiting.appendleft(youngest := rows.pop())
            pages.release([youngest])
        pages.extend(rows)
        step, device = Step(pages, rows), self._model.device
        with installed(self._model):
            output = self._model(
                input_ids=torch.tensor([[row.draft.tokens[-1] for row in rows]], device=device),
                position_ids=torch.from_numpy(step.positions[None]).to(device),
                use_cache=False,
                evalkit_pack=step,
            )
        self._append(rows, self._chosen(rows, output.logits[0]), pages)

    def _chosen(self, rows: list[Row], logits: Tensor) -> list[int]:
        return self._sampler.next_tokens(logits, [row.draft for row in rows])

    def _append(self, rows: list[Row], tokens: list[int], pages: Pages) -> None:
        for row, token in zip(rows, tokens, strict=True):
            row.draft.tokens.append(token)
        if over := [row for row in rows if self._transcriber.is_over(row.draft)]:
            self._finished += [row.draft for row in over]
            self._running = [row for row in self._running if row not in over]
            needed = {row.stem for row in self._running}
            if self._waiting:
                needed.add(self._waiting[0].stem)
            for stem in {row.stem for row in over} - needed:
                stem.states = {}
            pages.release(over)

    def _states_of(self, tokens: Ids) -> States:
        _, _, states = self._forward([tokens], Stem(tokens[:0]))
        return dict(states)

    def _forward(
        self, texts: list[Ids], stem: Stem
    ) -> tuple[Tensor, list[Indices], Iterator[tuple[Any, tuple[Tensor, Tensor]]]]:
        """Each text's last logits and its nodes after the stem, and those nodes' states."""
        tree, model = build_tree([Tokens(text) for text in texts]), self._model

        def forward(inputs: dict[str, Any], rows: Tensor, reads: slice) -> Tensor:
            return model(**inputs).logits[0, rows]

        known = Path(np.arange(len(stem)), stem.states)
        steps = walk(model, tree, self._budget, forward, known, recovers=False)
        packs, outputs = zip(*((step.pack.states, step.outputs) for step in steps), strict=True)
        by_text = np.argsort(tree.read_request)
        ends = tree.end[len(stem) :]
        paths = [
            np.flatnonzero(ends[: last + 1 - len(stem)] > last) for last in tree.read_node[by_text]
        ]

        def states() -> Iterator[tuple[Any, tuple[Tensor, Tensor]]]:
            for layer in list(packs[0]):
                keys, values = zip(*(pack.pop(layer) for pack in packs), strict=True)
                yield layer, (torch.cat(keys, 1), torch.cat(values, 1))

        return torch.cat(outputs)[by_text], paths, states()
