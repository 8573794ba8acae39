"""The engine behind the backend interface. torch is imported only when weights are needed."""

import gc
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from importlib.metadata import version
from typing import TYPE_CHECKING
from uuid import uuid4

from evalkit.backends.protocol import (
    Answers,
    Classify,
    DirectBackend,
    Diverge,
    Facts,
    Generate,
    Loglikelihood,
    Passage,
    Request,
    RequestType,
    Sketch,
    Value,
)
from evalkit.backends.transformers.quantisation import precision_name
from evalkit.backends.transformers.spec import HeadKind, Spec
from evalkit.digest import digest
from evalkit.garbage import few_full_collections
from evalkit.identity.models import ModelInfo

if TYPE_CHECKING:
    from evalkit.backends.transformers.engine import Engine

# Raise this when a change to the engine or to tokenisation alters any answer. The tests hold each
# version's answers.
ENGINE_VERSION = 3


class _EngineBackend(DirectBackend):
    head: HeadKind
    engine: Engine

    @property
    def facts(self) -> Facts:
        return self.engine.facts

    @property
    def jobs(self) -> set[RequestType]:
        if self.head != "language":
            return {Classify}
        return {Loglikelihood, Generate, Passage, Sketch, Diverge}

    def passage(self, batch: Sequence[Passage]) -> Answers[list[float]]:
        return self.engine.passage(batch)

    def sketch(self, batch: Sequence[Sketch | Diverge]) -> Answers[str]:
        return self.engine.sketch(batch)

    def loglikelihood(self, batch: Sequence[Loglikelihood]) -> Answers[float]:
        first, pairs = batch[0], [request.texts for request in batch]
        return self.engine.loglikelihood(pairs, first.truncate, first.bos)

    def generate(self, batch: Sequence[Generate]) -> Answers[str]:
        return self.engine.generate(batch)

    def classify(self, batch: Sequence[Classify]) -> Answers[list[float]]:
        return self.engine.classify([request.texts for request in batch], batch[0].truncate)


class CheckpointBackend(_EngineBackend):
    """A model on disk, loaded when the first answer is needed."""

    def __init__(self, spec: Spec, make_room: Callable[[], None] | None = None) -> None:
        self.spec = spec
        self._make_room = make_room
        self.head = spec.head

    @cached_property
    @few_full_collections()
    def engine(self) -> Engine:  # type: ignore[override]
        from evalkit.backends.transformers.loading import load_engine

        if self._make_room:
            self._make_room()
        return load_engine(self.spec)

    def release(self) -> None:
        if vars(self).pop("engine", None):
            import torch

            gc.collect()
            torch.cuda.empty_cache()

    def answer[V: Value](self, requests: Sequence[Request[V]]) -> Answers[V]:
        # Weights that fit on no device are read from their files at every pass.
        reads_files = any(weight.is_meta for weight in self.engine.model.parameters())
        with closing(super().answer(requests)) as work:
            for done in work:
                if reads_files:
                    self.spec.checkpoint.check_unchanged()
                yield done

    @cached_property
    def info(self) -> ModelInfo:
        checkpoint, spec = self.spec.checkpoint, self.spec
        folder = checkpoint.folder if checkpoint.is_local else None
        precision = precision_name(spec.dtype, checkpoint.quantisation)
        return ModelInfo(
            checkpoint.source, checkpoint.digest, precision, spec.device, folder=folder
        )

    @property
    def is_steady(self) -> bool:
        return True

    @property
    def cache_key(self) -> str:
        spec = self.spec
        tokenizer = spec.tokenizer_from.digest if spec.tokenizer_from else None
        return digest(
            [ENGINE_VERSION, version("transformers")],
            [spec.checkpoint.digest, spec.head, spec.device.partition(":")[0], spec.dtype],
            [spec.trust_remote_code, tokenizer],
        )


def replica_of(spec: Spec, threads: int) -> CheckpointBackend:
    """For a worker, which sees only its own card and may be on another machine."""
    import torch

    torch.set_num_threads(threads)
    return CheckpointBackend(
        replace(
            spec,
            device="cuda" if spec.device.startswith("cuda") else spec.device,
            checkpoint=spec.checkpoint.found_here(),
            tokenizer_from=spec.tokenizer_from.found_here() if spec.tokenizer_from else None,
        )
    )


class LiveBackend(_EngineBackend):
    """A model in memory. It is never cached, since it can be trained between two calls."""

    def __init__(self, model: object, tokenizer: object, head: HeadKind, name: str | None) -> None:
        from evalkit.backends.transformers.live import LiveIdentity
        from evalkit.backends.transformers.loading import wrap

        self.head = head
        self.engine = wrap(model, tokenizer, head)
        self._identity = LiveIdentity(self.engine, name)

    @property
    def info(self) -> ModelInfo:
        return self._identity.now()

    @property
    def is_steady(self) -> bool:
        return False


class PausedBackend(LiveBackend):
    """A model whose training waits while it is scored, so its weights need no hash."""

    def __init__(self, model: object, tokenizer: object, name: str) -> None:
        super().__init__(model, tokenizer, "language", name)
        self._info = replace(self._identity.now(uuid4().hex), is_pinned=False, v1_digest=None)

    @property
    def info(self) -> ModelInfo:
        return self._info
