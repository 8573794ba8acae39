"""Jobs run side by side, within a limit on their number and on their tokens."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import CancelledError
from functools import partial
from typing import NamedTuple

from evalkit.backends.served.failures import Passing, Unreachable, retrying

# Results are passed on in groups, so that checking and storing them costs little.
_GROUP_SECONDS = 1.0


class Job[T](NamedTuple):
    # Gets the number of its lane, in which no other job runs meanwhile.
    work: Callable[[int], T]
    tokens: int


class _Admission:
    """A server that is overloaded gets half as many jobs, and then slowly more again."""

    def __init__(self, lanes: int, tokens: int) -> None:
        self._most = lanes
        self._allowed = float(lanes)
        self._free_tokens = tokens
        self._running = 0
        self._changed = threading.Condition()
        self.closed = threading.Event()

    def run[T](self, job: Job[T], lane: int) -> T:
        with self._changed:
            self._changed.wait_for(partial(self._has_room, job))
            if self.closed.is_set():
                raise CancelledError
            self._running += 1
            self._free_tokens -= job.tokens
        try:
            result = job.work(lane)
            self._allowed = min(self._allowed + 1 / self._allowed, self._most)
            return result
        except Passing as failure:
            if not isinstance(failure, Unreachable):
                self._allowed = max(min(self._allowed, self._running) / 2, 1)
            raise
        finally:
            with self._changed:
                self._running -= 1
                self._free_tokens += job.tokens
                self._changed.notify_all()

    def _has_room[T](self, job: Job[T]) -> bool:
        fits = self._running + 1 <= self._allowed and job.tokens <= self._free_tokens
        return fits or not self._running


def dispatch[T](jobs: Sequence[Job[T]], lanes: int, tokens: int) -> Generator[list[T]]:
    """Yield results as they come. After a failure, those under way come before it is raised."""
    waiting = iter(jobs)
    admission = _Admission(lanes, tokens)
    finished: deque[T] = deque()
    failures: list[Exception] = []

    def serve(lane: int) -> None:
        try:
            for job in waiting:
                finished.append(retrying(partial(admission.run, job, lane), admission.closed.wait))
        except Exception as error:
            failures.append(error)
            admission.closed.set()

    # Daemons, so that an interrupt does not wait for the server.
    threads = [
        threading.Thread(target=serve, args=[lane], daemon=True)
        for lane in range(min(lanes, len(jobs)))
    ]
    try:
        for thread in threads:
            thread.start()
        while threads:
            threads[0].join(_GROUP_SECONDS)
            threads = [thread for thread in threads if thread.is_alive()]
            if finished:
                yield [finished.popleft() for _ in range(len(finished))]
    finally:
        admission.closed.set()
    if failures:
        raise failures[0]
