"""Copies of any backend under Ray. They answer as a single one does."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import groupby
from typing import Any
from unittest.mock import patch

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
from evalkit.errors import EvalkitError, first_line

# Small enough to balance the load and to lose little with a worker; large enough to share.
_SHARDS_PER_REPLICA = 4
_LARGEST_SHARD = 2048
_RETRIES = 3


class Replicas(Wrapper):
    """`start(threads)` is called in each worker, and gives its copy of `inner`."""

    def __init__(self, inner: Backend, start: Callable[[int], Backend], count: int) -> None:
        super().__init__(inner)
        self._start = start
        self._count = count

    @cached_property
    def workers(self) -> list[Any]:
        """Started when the first answer is needed."""
        ray, count = _connected(), self._count
        on_gpu = self.info.device.startswith("cuda")
        resources = ray.cluster_resources()
        if (ray.available_resources().get("GPU", 0) if on_gpu else resources["CPU"]) < count:
            raise EvalkitError(
                f"Ray has too few {'free GPUs' if on_gpu else 'cores'} for {count} replicas. "
                "Ask for fewer, or set RAY_ADDRESS to a larger cluster."
            )
        smallest_node = min(n for node in ray.nodes() if (n := node["Resources"].get("CPU")))
        threads = max(int(min(resources["CPU"] // count, smallest_node)), 1)
        # Cards are reserved whole, since Ray packs fractions onto one. Cores are not, so that
        # models that take turns can share them.
        worker = ray.remote(
            num_cpus=0,
            num_gpus=int(on_gpu),
            scheduling_strategy="SPREAD",
            max_restarts=_RETRIES,
            max_task_retries=_RETRIES,
        )(_Worker)
        return [worker.remote(self._start, threads) for _ in range(count)]

    @cached_property
    def facts(self) -> Facts:
        # Asking all of them makes them load side by side.
        first, *_ = [worker.facts.remote() for worker in self.workers]
        return _result_of(first)

    def answer[V: Value](self, requests: Sequence[Request[V]]) -> Answers[V]:
        """A shard's answers arrive whole or not at all, so a retry counts nothing twice."""
        shards = _shards(requests, self._count)
        running = {}

        def start(worker: Any) -> None:
            if shard := next(shards, None):
                running[worker.answer.remote([requests[at] for at in shard], shard)] = worker

        for worker in self.workers:
            start(worker)
        while running:
            (task,), _ = _connected().wait(list(running))
            start(running.pop(task))
            yield _result_of(task)


class _Worker:
    def __init__(self, start: Callable[[int], Backend], threads: int) -> None:
        self._start = start
        self._threads = threads

    @cached_property
    def _backend(self) -> Backend:
        return self._start(self._threads)

    def facts(self) -> Facts:
        return self._backend.facts

    def answer[V: Value](
        self, requests: list[Request[V]], positions: list[int]
    ) -> dict[int, Answer[V]]:
        work = renumbered(self._backend.answer(requests), positions)
        return {at: answer for done in work for at, answer in done.items()}


def _result_of(task: object) -> Any:
    ray = _connected()
    try:
        return ray.get(task)
    except ray.exceptions.RayError as error:
        if isinstance(cause := getattr(error, "cause", None), EvalkitError):
            raise cause from None
        raise EvalkitError(
            f"A replica failed: {first_line(cause or error)}. Run again to resume."
        ) from error


def _shards[V: Value](requests: Sequence[Request[V]], replicas: int) -> Iterator[list[int]]:
    """Runs of requests in text order, never cut between two that share a prompt."""
    prompts = [json.dumps(request.prompt) for request in requests]
    size = min(len(requests) / (replicas * _SHARDS_PER_REPLICA), _LARGEST_SHARD)
    shard: list[int] = []
    order = sorted(range(len(requests)), key=prompts.__getitem__)
    for _, same_prompt in groupby(order, key=prompts.__getitem__):
        shard += same_prompt
        if len(shard) >= size:
            yield shard
            shard = []
    yield shard


def _connected() -> Any:
    """Join the cluster at RAY_ADDRESS, or start a private one that talks to nothing outside."""
    try:
        import ray
    except ImportError as error:
        raise EvalkitError("--replicas needs Ray. Install evalkit with its `ray` extra.") from error
    if ray.is_initialized():
        return ray
    if address := os.environ.get("RAY_ADDRESS"):
        try:
            ray.init(address=address, logging_level="ERROR", log_to_driver=False)
        except (ConnectionError, ValueError) as error:
            raise EvalkitError(
                f"Cannot join RAY_ADDRESS={address}: {first_line(error)}."
            ) from error
        return ray
    # With clusters off, Ray listens on loopback alone.
    private = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    with (
        patch.dict(os.environ, private),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        # Even with the dashboard and usage reporting off, this process would start, and query
        # the cloud providers' metadata addresses.
        patch("ray._private.node.Node.start_api_server"),
    ):
        ray.init(
            address="local", include_dashboard=False, logging_level="ERROR", log_to_driver=False
        )
    return ray
