"""A loaded model and the three jobs it can do.

Each job takes text requests and yields `{request index: answer}` as answers become ready.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import torch
from jinja2 import TemplateError
from torch import nn

from evalkit.backends.chat import PROBE, template_digest
from evalkit.backends.protocol import (
    Answer,
    Answers,
    Diverge,
    Facts,
    Generate,
    Mend,
    Passage,
    Sketch,
    Windowed,
)
from evalkit.backends.tokens import Tokens
from evalkit.backends.transformers import copying, delta_rule, passages, plain, shared, sketches
from evalkit.backends.transformers.budget import Budget
from evalkit.backends.transformers.decoding import write_in_pages
from evalkit.backends.transformers.encoder import TokenizerEncoder
from evalkit.backends.transformers.generation import write_unpadded
from evalkit.backends.transformers.kernels import Scored, tuned
from evalkit.backends.transformers.lockstep import write_in_lockstep
from evalkit.backends.transformers.sampling import Sampler
from evalkit.backends.transformers.sharing import (
    Compute,
    Way,
    can_pad,
    has_one_long_rope,
    same_rope_up_to,
    way_to_share,
)
from evalkit.backends.transformers.spec import HeadKind
from evalkit.backends.transformers.transcripts import Draft, Transcriber
from evalkit.backends.transformers.windows import stated_window, window_of
from evalkit.conversation import Prompt
from evalkit.digest import digest
from evalkit.errors import EvalkitError, RequestError


class Engine:
    def __init__(self, model: Any, tokenizer: Any, head: HeadKind) -> None:
        self._given = model
        self.model = _without_lora_wrapper(model)
        self.tokenizer = tokenizer
        self.head = head
        self.seq2seq = head == "language" and model.config.is_encoder_decoder
        self.encoder = TokenizerEncoder(tokenizer, window_of(model.config, tokenizer), self.seq2seq)
        self.way: Way = "none"
        self._same_rope_up_to = same_rope_up_to(self.model)
        self._vocabulary = self.model.get_input_embeddings().weight.shape[0]
        if getattr(self.model, "is_quantized", False) and not self.seq2seq:
            _unpack(self.model)
        self.budget = Budget.of(self.model, self._vocabulary if head == "language" else 1)
        has_own_head = hasattr(self.model, "score") or hasattr(self.model, "classifier")
        if head == "language" and has_own_head and self.model.get_output_embeddings() is None:
            raise EvalkitError("This is a reward model or a classifier, not a language model.")
        if head == "language" and not self.seq2seq:
            self._check_causal()
        if not self.seq2seq:
            with self._inference():
                self.way = way_to_share(self.model, head == "classifier", self.budget)

    @property
    def facts(self) -> Facts:
        config = self.model.config
        labels = [config.id2label[i] for i in range(config.num_labels)]
        chat, template = self.encoder.chat, ""
        with suppress(TemplateError):
            template = template_digest(chat.render(PROBE, ask=True)) if chat else ""
        return Facts(bool(chat), labels, self.encoder.window, list(self._mends()), template)

    def _mends(self) -> Iterator[Mend]:
        if self.encoder.window != stated_window(self.model.config, self.tokenizer):
            yield "window"
        # A template that cannot be read is an error only where it is used.
        with suppress(EvalkitError):
            if self.head == "language" and (chat := self.encoder.chat):
                if chat.join != ("" if chat.ends_in_white_space else " "):
                    yield "answer"
                if chat.join:
                    yield "letter"
                if chat.stop_tokens - self._end_tokens() or chat.stop_text or chat.join.strip():
                    yield "generation"

    def _end_tokens(self) -> set[int]:
        configured = self.model.generation_config.eos_token_id
        ends = configured if isinstance(configured, list) else [configured]
        return {*ends, self.tokenizer.eos_token_id} - {None}

    def loglikelihood(
        self, pairs: Sequence[tuple[Prompt, str]], truncate: bool, bos: bool
    ) -> Answers[float]:
        return self._scored(self._checked(self.encoder.continuations(pairs, truncate, bos)))

    def _scored(self, requests: Sequence[Tokens]) -> Answers[float]:
        yield {
            i: Answer(0.0, r.truncated, is_greedy=True)
            for i, r in enumerate(requests)
            if not len(r.answer)
        }
        routes = {
            i: self._route(request) for i, request in enumerate(requests) if len(request.answer)
        }
        yield from self._computed(requests, routes)

    def classify(self, pairs: Sequence[tuple[Prompt, str]], truncate: bool) -> Answers[list[float]]:
        requests = self._checked(self.encoder.exchanges(pairs, truncate))
        routes: dict[int, Compute] = {
            index: shared.head_outputs
            if self._way_for(len(request.context)) == "tree" and request.segments is None
            else plain.head_outputs
            for index, request in enumerate(requests)
        }
        return self._computed(requests, routes)

    def generate(self, requests: Sequence[Generate]) -> Answers[str]:
        """The requests differ only in their prompts and seeds."""
        first, chat = requests[0], self.encoder.chat
        prompts = self._checked(self.encoder.prompts(requests))
        drafts = [
            Draft(index, prompt, request.prompt_seed)
            for index, (prompt, request) in enumerate(zip(prompts, requests, strict=True))
        ]
        ends = self._end_tokens() | (chat.stop_tokens if chat else set())
        end_text = chat.stop_text if chat and first.chat else ""
        transcriber = Transcriber(self.tokenizer, first, ends, end_text, self.seq2seq)
        sampler = Sampler(first.temperature, first.top_p)
        writers: dict[Way, Callable[..., Iterator[list[Draft]]]] = {
            "tree": write_in_pages,
            "copies": partial(write_in_lockstep, can_pad=self._pads),
            "none": write_unpadded,
        }
        by_way = defaultdict(list)
        for draft in drafts:
            by_way[self._way_for(draft.length + first.max_new_tokens)].append(draft)
        with self._inference(), delta_rule.in_place(self.model):
            for way, own in by_way.items():
                for finished in writers[way](self.model, own, sampler, transcriber, self.budget):
                    yield {draft.index: transcriber.answer(draft) for draft in finished}

    @cached_property
    def _pads(self) -> bool:
        if self.way != "copies" or not self.budget.pass_tokens:
            return False
        with self._inference():
            return can_pad(self.model, self.budget)

    def passage(self, requests: Sequence[Passage]) -> Answers[list[float]]:
        documents = (self._windows(index, request) for index, request in enumerate(requests))
        return passages.totals(documents, self._scored)

    def sketch(self, requests: Sequence[Sketch | Diverge]) -> Answers[str]:
        with self._inference():
            for index, request in enumerate(requests):
                windows = self._windows(index, request)
                arguments = self.model, windows, self._vocabulary_digest
                if isinstance(request, Diverge):
                    work = partial(
                        sketches.compare, *arguments, request.sketch, self.tokenizer.decode
                    )
                else:
                    work = partial(sketches.sketch, *arguments)
                value = self.budget.attempt(work, divisible=False) or ""
                yield {index: Answer(value, any(window.truncated for window in windows))}

    @cached_property
    def _vocabulary_digest(self) -> str:
        return digest(self.tokenizer.get_vocab())

    def _windows(self, index: int, request: Windowed[Any]) -> list[Tokens]:
        windows = self.encoder.windows(index, request)
        try:
            return self._checked(windows)
        except RequestError as error:
            raise RequestError(index, error.problem) from None

    def _way_for(self, length: int) -> Way:
        return self.way if length <= self._same_rope_up_to else "none"

    def _route(self, request: Tokens) -> Compute:
        if self.seq2seq:
            return plain.seq2seq_log_likelihoods
        way = self._way_for(len(request.context) + len(request.answer) - 1)
        is_all_long = len(request.context) - 1 > self._same_rope_up_to
        if is_all_long and self.way != "none" and has_one_long_rope(self.model):
            return self._beyond_short_rope
        ways = {"tree": shared, "copies": copying, "none": plain}
        return ways[way].log_likelihoods

    def _beyond_short_rope(
        self, model: Any, requests: Sequence[Tokens], budget: Budget
    ) -> Iterator[dict[int, Scored]]:
        """Every pass must reach past the short RoPE's end, or it would get that one."""
        return copying.log_likelihoods(model, requests, budget, int(self._same_rope_up_to))

    def _computed(self, requests: Sequence[Tokens], routes: dict[int, Compute]) -> Answers[Any]:
        by_route = defaultdict(list)
        for index, compute in routes.items():
            by_route[compute].append(index)
        with self._inference():
            for compute, indices in by_route.items():
                own = [requests[index] for index in indices]
                for done in compute(self.model, own, self.budget):
                    yield {
                        indices[i]: _answer(value, own[i].truncated) for i, value in done.items()
                    }

    def _inference(self) -> Any:
        if _without_lora_wrapper(self._given) is not self.model:
            raise EvalkitError("The model now has another kind of adapter. Call load_model again.")
        if self.head == "language":
            head = self.model.get_output_embeddings() or nn.Identity()
            return tuned(self.model, list(head.modules()), self.budget)
        outputs = self.model.config.num_labels
        last = [m for m in self.model.modules() if getattr(m, "out_features", None) == outputs]
        return tuned(self.model, last[-1:] if hasattr(self.model, "score") else [], self.budget)

    def _checked(self, requests: list[Tokens]) -> list[Tokens]:
        if len(self.tokenizer) > self._vocabulary:
            for index, request in enumerate(requests):
                if max(request.context.max(), request.answer.max(initial=0)) >= self._vocabulary:
                    raise RequestError(
                        index,
                        f"has a token beyond the model's {self._vocabulary:,} embeddings. Save "
                        "the model with the tokenizer it was trained with.",
                    )
        return requests

    def _check_causal(self) -> None:
        """Refuse the models whose scores would look plausible and mean nothing."""
        middle = self._vocabulary // 2
        tokens = middle + torch.tensor([[0, 1, 2, 3], [0, 1, 3, 2]], device=self.model.device)
        with self._inference():
            output = self.model(input_ids=tokens % self._vocabulary, use_cache=False)
        first, second = output.logits[:, -4:].float()
        early, late = ((first - second)[part].abs().max() for part in (slice(2), slice(2, 4)))
        if first.isnan().any():
            raise EvalkitError("The model gives NaN logits. Check its weights and dtype.")
        if late == 0:
            raise EvalkitError("The model's output is constant: its weights are broken.")
        rounding = 1e-5 if self.model.dtype == torch.float32 else 0.05
        if early > rounding * first.abs().max():
            raise EvalkitError(
                "The model sees later tokens, as BERT does, so it gives no likelihoods. "
                "Use a causal or an encoder-decoder model."
            )


def _answer(value: Scored | list[float], truncated: bool) -> Answer[Any]:
    if isinstance(value, Scored):
        return Answer(value.log_prob, truncated, is_greedy=not value.misses)
    return Answer(value, truncated)


def _unpack(model: Any) -> None:
    """compressed-tensors rebuilds its layers in the first pass, which must find them as loaded."""
    try:
        with torch.no_grad():
            model(input_ids=torch.ones(1, 1, dtype=torch.long, device=model.device))
    except RuntimeError as error:
        if "same dtype" not in str(error):
            raise
        raise EvalkitError(
            f"This quantised model does not run in {model.dtype}. Pass the dtype that it was saved "
            "in, as in --dtype bfloat16."
        ) from error


def _without_lora_wrapper(model: Any) -> Any:
    """LoRA lives inside the layers. Other adapters act in the wrapper's own forward pass.

    It stays unmerged: merging rounds small updates away in 16 bits, and alters tied embeddings.
    """
    adapter = getattr(model, "active_peft_config", None)
    if adapter and adapter.peft_type == "LORA" and not adapter.alora_invocation_tokens:
        return model.get_base_model()
    return model
