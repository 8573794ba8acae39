"""Requests answered from the cache where possible, and by the model otherwise."""

from collections.abc import Sequence
from contextlib import closing

import xxhash

from evalkit.backends.protocol import (
    Answer,
    Answers,
    Backend,
    Facts,
    Request,
    Value,
    Wrapper,
    renumbered,
)
from evalkit.backends.store import Store, cache_path
from evalkit.errors import ModelChanged


class Cached(Wrapper):
    def __init__(self, inner: Backend, key: str, store: Store) -> None:
        super().__init__(inner)
        self._key = key.encode()
        self._store = store

    @property
    def uncached(self) -> Backend:
        return self.inner

    @property
    def facts(self) -> Facts:
        if known := self._store.get([self._key]):
            return Facts(*known[self._key])
        facts = self.inner.facts
        self._store.put(self.info.name, {self._key: facts})
        return facts

    def answer[V: Value](self, requests: Sequence[Request[V]]) -> Answers[V]:
        keys = [xxhash.xxh3_128_digest(self._key + request.key) for request in requests]
        known = self._store.get(keys)
        if known:
            self.inner.check_unchanged()
            yield {at: Answer(*known[key]) for at, key in enumerate(keys) if key in known}
        if missing := [at for at, key in enumerate(keys) if key not in known]:
            work = renumbered(self.inner.answer([requests[at] for at in missing]), missing)
            try:
                with closing(work):
                    for done in work:
                        self._store.put(self.info.name, {keys[at]: new for at, new in done.items()})
                        yield done
            except ModelChanged:
                self._store.forget([keys[at] for at in missing])
                raise


def cached(backend: Backend, on_disk: bool) -> Backend:
    """Off the disk, answers last as long as the backend. One that can change unseen has none."""
    if backend.cache_key is None:
        return backend
    return Cached(backend, backend.cache_key, Store(cache_path() if on_disk else None))
