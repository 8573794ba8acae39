"""From what a user names or passes to the backend that runs it."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol, cast

from evalkit.backends.cached import Cached, cached
from evalkit.backends.model import Model
from evalkit.backends.objects import Generates, ObjectBackend, Scores
from evalkit.backends.protocol import Backend, Wrapper
from evalkit.backends.replicas import Replicas
from evalkit.backends.served.address import Address, check_has_scheme, is_url, with_settings
from evalkit.backends.store import Store
from evalkit.backends.transformers.backend import CheckpointBackend, LiveBackend, replica_of
from evalkit.backends.transformers.spec import HeadKind, Spec
from evalkit.errors import EvalkitError
from evalkit.settings import PathLike, Settings

# torch's and transformers' own types, by their shape: naming them would import torch.


class Pretrained(Protocol):
    """A transformers or PEFT model in memory."""

    def get_input_embeddings(self) -> object: ...


class Tokenizer(Protocol):
    def get_vocab(self) -> dict[str, int]: ...


class Device(Protocol):
    type: str


class Dtype(Protocol):
    is_floating_point: bool


type ModelSource = PathLike | Model | Pretrained | Scores | Generates


@dataclass(frozen=True)
class Loading:
    device: str | int | Device | None = None
    dtype: str | Dtype | None = None
    tokenizer: Tokenizer | PathLike | None = None
    trust_remote_code: bool = False
    replicas: int = 0
    # For a user's own object, or a server's model.
    name: str | None = None
    version: str | None = None
    # For a server.
    revision: str | None = None
    # Whether it is used for one run only, which can then reuse any of its answers.
    is_for_one_run: bool = False
    # Called before a checkpoint's weights are loaded.
    make_room: Callable[[], None] | None = None


def unwrapped[T](source: T) -> T:
    """A transformers model without DataParallel's or DistributedDataParallel's wrapper."""
    inner = getattr(source, "module", None)
    return cast(T, inner) if hasattr(inner, "get_input_embeddings") else source


def acts_as_a_model(source: object) -> bool:
    return any(hasattr(unwrapped(source), job) for job in ("generate", "loglikelihood"))


def open_model(
    source: ModelSource, settings: Settings, how: Loading | None = None, head: HeadKind = "language"
) -> Model:
    if isinstance(source, Model) and head == "language":
        return source
    return _opened(source, settings, how or Loading(), head, policy=None)


def open_reference(source: ModelSource, policy: Model, settings: Settings, how: Loading) -> Model:
    """A model that reads the very tokens that `policy` reads."""
    return _opened(source, settings, how, "language", _innermost(policy.backend))


def _opened(
    source: ModelSource, settings: Settings, how: Loading, head: HeadKind, policy: Backend | None
) -> Model:
    if isinstance(source, Model):
        match _innermost(source.backend):
            case CheckpointBackend(spec=own):
                source = (
                    own.checkpoint.whereabouts if own.checkpoint.base else own.checkpoint.source
                )
                how = replace(how, device=how.device or own.device, dtype=how.dtype or own.dtype)
            case inner if head == "language" and not isinstance(inner, LiveBackend):
                return source
            case _:
                raise EvalkitError("Pass the model itself, not evalkit's wrapper.")
    if is_url(source):
        return _from_server(source, settings, how, head)
    if how.revision:
        raise EvalkitError("revision= is for a server. For the Hub, write org/name@revision.")
    if isinstance(source, str | os.PathLike):
        backend = _from_checkpoint(os.fspath(source), settings, how, head, policy)
    else:
        backend = _from_memory(unwrapped(source), how, head, policy)
    return Model(cached(backend, on_disk=settings.cache), settings.uncaptured)


def _from_server(url: str, settings: Settings, how: Loading, head: HeadKind) -> Model:
    from evalkit.backends.served.backend import ServedBackend

    if how.device or how.dtype or how.replicas or how.version:
        raise EvalkitError("A served model takes no device=, dtype=, replicas= or version=.")
    address = Address.parse(with_settings(url, name=how.name, revision=how.revision))
    served = ServedBackend(address, head, how.tokenizer)
    backend = cached(served, on_disk=settings.cache)
    if how.is_for_one_run and backend is served:
        backend = Cached(served, served.identity, Store(None))
    model = Model(backend, settings.uncaptured)
    served.check_revision(model.facts)
    return model


def _from_checkpoint(
    source: str, settings: Settings, how: Loading, head: HeadKind, policy: Backend | None
) -> Backend:
    check_has_scheme(source)
    if how.tokenizer is not None:
        raise EvalkitError("tokenizer= is for a model in memory; a checkpoint has its own.")
    if how.name or how.version:
        raise EvalkitError("name= and version= are for an object or a function of your own.")
    spec = Spec.resolve(
        source,
        head,
        how.device,
        how.dtype,
        how.trust_remote_code,
        remote=bool(how.replicas),
        uncaptured=settings.uncaptured,
    )
    if isinstance(policy, CheckpointBackend):
        spec = replace(spec, tokenizer_from=policy.spec.checkpoint)
    elif policy:
        raise EvalkitError("Pass both models in memory, or both as checkpoints.")
    backend = CheckpointBackend(spec, how.make_room)
    return Replicas(backend, partial(replica_of, spec), how.replicas) if how.replicas else backend


def _from_memory(source: object, how: Loading, head: HeadKind, policy: Backend | None) -> Backend:
    if how.device or how.dtype or how.replicas:
        raise EvalkitError(
            "A model in memory runs where and as it is. Move it with .to(), or pass its folder to "
            "use device=, dtype= or replicas=."
        )
    # Not isinstance: PEFT's wrapper gets this method from its base model as it is asked for.
    if hasattr(source, "get_input_embeddings") and not isinstance(source, Scores):
        if how.version:
            raise EvalkitError("version= is for an object or a function of your own.")
        if isinstance(policy, CheckpointBackend | LiveBackend):
            how = replace(how, tokenizer=policy.engine.tokenizer)
        return LiveBackend(source, how.tokenizer, head, how.name)
    if isinstance(source, Scores | Generates) and head == "language":
        return ObjectBackend(source, how.name, how.version)
    raise EvalkitError(
        f"Cannot load a {type(source).__name__}. Pass a Hub id, a folder, a transformers model, or "
        + (
            "an object with loglikelihood(pairs) or generate(prompts, **settings)."
            if head == "language"
            else "a function of a prompt and a response."
        )
    )


def _innermost(backend: Backend) -> Backend:
    return _innermost(backend.inner) if isinstance(backend, Wrapper) else backend
