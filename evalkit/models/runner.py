"""Requests answered from the cache where possible, and by the model otherwise."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import replace
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import xxhash

from evalkit import context
from evalkit.digest import digest
from evalkit.engine.answers import Answer, Facts, Head, Job
from evalkit.errors import EvalkitError, RequestError
from evalkit.models.cache import Cache, cache_path
from evalkit.models.spec import Spec
from evalkit.progress import progress
from evalkit.provenance import ModelInfo

if TYPE_CHECKING:
    from evalkit.engine.backend import Backend
    from evalkit.models.replicas import Replicas

# Raise this when a change to the engine or to tokenisation alters any answer.
ENGINE_VERSION = 1
MAX_REQUEST_CHARACTERS = 10_000_000


class Runner:
    def __init__(
        self,
        source: object,
        head: Head,
        *,
        device: object = None,
        dtype: object = None,
        cache: bool = True,
        tokenizer: object = None,
        trust_remote_code: bool = False,
        replicas: int = 0,
        tokens_of: Runner | None = None,
    ) -> None:
        if isinstance(source, Runner):
            if not source._spec:
                raise EvalkitError("Pass the transformers model itself, not evalkit's wrapper.")
            own = source._spec
            source, device, dtype = own.checkpoint.source, device or own.device, dtype or own.dtype
        self._backend: Backend | Replicas | None = None
        self._replicas = replicas
        self._spec: Spec | None = None
        self._cache: Cache | None = None
        if isinstance(source, str | os.PathLike):
            if tokenizer is not None:
                raise EvalkitError("tokenizer= is for a model in memory; a checkpoint has its own.")
            spec = Spec.resolve(
                os.fspath(source), head, device, dtype, trust_remote_code, bool(replicas)
            )
            if tokens_of:
                if not tokens_of._spec:
                    raise EvalkitError("Pass both models in memory, or both as checkpoints.")
                spec = replace(spec, tokenizer_from=tokens_of._spec.checkpoint)
            self._spec = spec
            self._cache = Cache(cache_path() if cache and context.current().cache else None)
            self._identity = digest(
                ENGINE_VERSION,
                version("transformers"),
                [spec.checkpoint.digest, head, spec.device.partition(":")[0], spec.dtype],
                [trust_remote_code, spec.tokenizer_from and spec.tokenizer_from.digest],
            )
        else:
            from evalkit.models.loading import wrap

            if device or dtype or replicas:
                raise EvalkitError(
                    "A model in memory runs where and as it is. Move it with .to(), or pass its "
                    "folder to use device=, dtype= or replicas=."
                )
            if tokens_of:
                tokenizer = getattr(tokens_of.backend, "tokenizer", tokenizer)
            # Never cached: its weights can change between two calls.
            self._backend = wrap(source, tokenizer, head)
            self._identity = ""
        self.facts = self._facts()

    @property
    def info(self) -> ModelInfo:
        if spec := self._spec:
            return ModelInfo(
                spec.checkpoint.source, spec.checkpoint.digest, spec.dtype, spec.device
            )
        backend: Any = self._backend
        model = backend.model
        return ModelInfo(
            model.name_or_path or type(model).__name__,
            backend.weights_digest(),
            str(model.dtype).removeprefix("torch."),
            str(model.device),
        )

    @property
    def is_fixed(self) -> bool:
        """Whether it will answer the same later. A model in memory may be trained meanwhile."""
        return self._spec is not None

    @property
    def backend(self) -> Backend | Replicas:
        if self._backend is None:
            assert self._spec
            if self._replicas:
                from evalkit.models.replicas import Replicas

                self._backend = Replicas(self._spec, self._replicas)
            else:
                from evalkit.models.loading import load_backend

                self._backend = load_backend(self._spec)
        return self._backend

    def ask(
        self,
        job: Job,
        requests: Sequence[Any],
        *,
        names: Sequence[str] | None = None,
        label: str = "",
        fresh: bool = False,
        **settings: object,
    ) -> list[Answer]:
        """One answer a request. `names` are for errors; `fresh` ignores the cache."""

        def name(index: int) -> str:
            return names[index] if names else f"Request {index + 1}"

        prefix = json.dumps([self._identity, job, settings], sort_keys=True)
        keys = []
        for index, request in enumerate(requests):
            text = json.dumps(request)
            if len(text) > MAX_REQUEST_CHARACTERS:
                raise EvalkitError(f"{name(index)} is over {MAX_REQUEST_CHARACTERS:,} characters.")
            keys.append(xxhash.xxh3_128_digest((prefix + text).encode()))
        cache = None if fresh else self._cache
        answers = cache.get(keys) if cache else {}
        # Equal requests are computed once, so equal choices tie exactly.
        missing = list({key: i for i, key in enumerate(keys) if key not in answers}.values())
        if missing:
            work: Generator[dict[int, Answer]] = getattr(self.backend, job)(
                [requests[index] for index in missing], **settings
            )
            try:
                with closing(work), progress(label or job, len(missing)) as advance:
                    for done in work:
                        _check_finite(done)
                        new = {keys[missing[index]]: answer for index, answer in done.items()}
                        self._store(cache, new)
                        answers |= new
                        advance(len(new))
            except RequestError as error:
                raise EvalkitError(f"{name(missing[error.index])} {error.problem}") from None
        return [Answer(*answers[key]) for key in keys]

    def _facts(self) -> Facts:
        """A checkpoint that the cache has not seen load is loaded now, so faults show at once."""
        key = self._identity.encode()
        if self._cache and (known := self._cache.get([key])):
            return Facts(*known[key])
        facts = self.backend.facts
        self._store(self._cache, {key: facts})
        return facts

    def _store(self, cache: Cache | None, answers: dict[bytes, Any]) -> None:
        if cache:
            cache.put(self.info.name, answers)


def _check_finite(answers: dict[int, Answer]) -> None:
    for index, (value, *_) in answers.items():
        numbers = [] if isinstance(value, str) else value if isinstance(value, list) else [value]
        if not all(map(math.isfinite, numbers)):
            raise RequestError(
                index, "scored NaN or infinity. Check the weights, or use --dtype float32."
            )
