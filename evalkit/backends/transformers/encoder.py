"""Text to tokens, by a transformers tokenizer."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Any

from evalkit.backends.protocol import Generate
from evalkit.backends.tokens import Encoder, Tokens, ids_of, rendered
from evalkit.backends.transformers.chat import TokenizerTemplate
from evalkit.conversation import Prompt, as_text, messages, plain_text

_TEXTS_PER_CALL = 512


class TokenizerEncoder(Encoder):
    def __init__(self, tokenizer: Any, window: int | None, seq2seq: bool = False) -> None:
        self.tokenizer = tokenizer
        starts = tokenizer.bos_token_id, tokenizer.eos_token_id
        super().__init__(tokenizer.encode("a"), *starts, window, seq2seq)

    @cached_property
    def chat(self) -> TokenizerTemplate | None:
        return TokenizerTemplate(self.tokenizer) if self.tokenizer.chat_template else None

    def prompts(self, requests: Sequence[Generate]) -> list[Tokens]:
        """Tokens to generate from, leaving room for each answer."""
        texts = [self._to_generate_from(index, request) for index, request in enumerate(requests)]
        distinct = list(dict.fromkeys(texts))
        encoded = (self._dress(ids_of(ids), eos=self.seq2seq) for ids in self._encode(distinct))
        contexts = dict(zip(distinct, map(Tokens, encoded), strict=True))
        return [
            self._fit(index, contexts[text], r.truncate, 0 if self.seq2seq else r.max_new_tokens)
            for index, (text, r) in enumerate(zip(texts, requests, strict=True))
        ]

    def exchanges(self, pairs: Sequence[tuple[Prompt, str]], truncate: bool) -> list[Tokens]:
        """Tokens of each prompt with its response, for a reward model to read whole."""
        chat = self.chat
        if not chat and self.tokenizer.sep_token:
            return [self._text_pair(index, *pair, truncate) for index, pair in enumerate(pairs)]
        texts = [
            rendered(
                index, chat.render, [*messages(prompt), {"role": "assistant", "content": response}]
            )
            if chat
            else f"{plain_text(prompt)}\n\n{response}"
            for index, (prompt, response) in enumerate(pairs)
        ]
        return [
            self._fit(index, Tokens(self._dress(ids_of(ids), eos=not chat)), truncate)
            for index, ids in enumerate(self._encode(texts))
        ]

    def _to_generate_from(self, index: int, request: Generate) -> str:
        if not (request.chat and self.chat):
            return as_text(request.prompt)
        render = partial(self.chat.to_generate_from, thinking=request.thinking)
        return rendered(index, render, messages(request.prompt))

    def _encode(self, texts: Sequence[str]) -> Iterator[list[int]]:
        for start in range(0, len(texts), _TEXTS_PER_CALL):
            yield from self.tokenizer(
                texts[start : start + _TEXTS_PER_CALL],
                add_special_tokens=False,
                return_attention_mask=False,
                verbose=False,
            )["input_ids"]

    def _text_pair(self, index: int, prompt: Prompt, response: str, truncate: bool) -> Tokens:
        # In lists, because a lone empty response would be taken for no second text at all.
        texts = [plain_text(prompt)], [response]
        encoded = self.tokenizer(*texts, verbose=False)
        too_long = self._excess(index, len(encoded["input_ids"][0]), truncate) > 0
        if too_long:
            encoded = self.tokenizer(*texts, truncation=True, max_length=self.window)
        segments = ids_of(encoded["token_type_ids"][0]) if "token_type_ids" in encoded else None
        return Tokens(ids_of(encoded["input_ids"][0]), segments=segments, truncated=too_long)
