"""Copies of one model under Ray. They answer as a single backend does."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partialmethod
from itertools import groupby
from typing import Any
from unittest.mock import patch

from evalkit.engine.answers import Answer, Facts, Job
from evalkit.errors import EvalkitError, RequestError, first_line
from evalkit.models.checkpoint import Checkpoint
from evalkit.models.spec import Spec

# Small enough to balance the load and to lose little with a worker; large enough to share.
_SHARDS_PER_REPLICA = 4
_LARGEST_SHARD = 2048
_RETRIES = 3


class Replicas:
    def __init__(self, spec: Spec, count: int) -> None:
        self._ray = ray = _connected()
        on_gpu = spec.device.startswith("cuda")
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
        spec = replace(spec, device="cuda") if on_gpu else spec
        self.workers = [worker.remote(spec, threads) for _ in range(count)]

    @cached_property
    def facts(self) -> Facts:
        # Asking all of them makes them load side by side.
        first, *_ = [worker.facts.remote() for worker in self.workers]
        return self._get(first)

    def _run(
        self, job: Job, requests: Sequence[Any], **settings: Any
    ) -> Iterator[dict[int, Answer]]:
        """A shard's answers arrive whole or not at all, so a retry counts nothing twice."""
        shards = _shards(job, requests, len(self.workers))
        running = {}

        def start(worker: Any) -> None:
            if shard := next(shards, None):
                running[worker.run.remote(job, {i: requests[i] for i in shard}, settings)] = worker

        for worker in self.workers:
            start(worker)
        while running:
            (task,), _ = self._ray.wait(list(running))
            start(running.pop(task))
            yield self._get(task)

    loglikelihood = partialmethod(_run, "loglikelihood")
    classify = partialmethod(_run, "classify")
    generate = partialmethod(_run, "generate")

    def _get(self, task: Any) -> Any:
        try:
            return self._ray.get(task)
        except self._ray.exceptions.RayError as error:
            if isinstance(cause := getattr(error, "cause", None), EvalkitError):
                raise cause from None
            raise EvalkitError(
                f"A replica failed: {first_line(cause or error)}. Run again to resume."
            ) from error


class _Worker:
    def __init__(self, spec: Spec, threads: int) -> None:
        self._spec = spec
        self._threads = threads

    @cached_property
    def _backend(self) -> Any:
        import torch

        from evalkit.models.loading import load_backend

        torch.set_num_threads(self._threads)
        spec = self._spec
        tokenizer_from = spec.tokenizer_from and _found_here(spec.tokenizer_from)
        return load_backend(
            replace(spec, checkpoint=_found_here(spec.checkpoint), tokenizer_from=tokenizer_from)
        )

    def facts(self) -> Facts:
        return self._backend.facts

    def run(self, job: Job, shard: dict[int, Any], settings: dict[str, Any]) -> dict[int, Answer]:
        indices = list(shard)
        try:
            work = getattr(self._backend, job)(list(shard.values()), **settings)
            return {indices[index]: answer for done in work for index, answer in done.items()}
        except RequestError as error:
            raise RequestError(indices[error.index], error.problem) from None


def _found_here(checkpoint: Checkpoint) -> Checkpoint:
    here = Checkpoint.find(
        str(checkpoint.folder) if checkpoint.folder.is_dir() else checkpoint.source
    )
    if here.digest != checkpoint.digest:
        raise EvalkitError(f"A replica's copy of {checkpoint.source} differs from this machine's.")
    return here


def _shards(job: Job, requests: Sequence[Any], replicas: int) -> Iterator[list[int]]:
    """Runs of requests in text order, never cut between two that share a context."""
    contexts = [json.dumps(request if job == "generate" else request[0]) for request in requests]
    size = min(len(requests) / (replicas * _SHARDS_PER_REPLICA), _LARGEST_SHARD)
    shard: list[int] = []
    order = sorted(range(len(requests)), key=contexts.__getitem__)
    for _, same_context in groupby(order, key=contexts.__getitem__):
        shard += same_context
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
