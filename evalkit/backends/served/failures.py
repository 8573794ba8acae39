"""What can go wrong with a server, and trying again where that can help."""

import random
import time
from collections.abc import Callable

from evalkit.errors import EvalkitError

# In seconds: about a minute in all.
WAITS = (0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0)
LONGEST_WAIT = 120.0
# Each of these has already taken minutes.
_MOST_TIMEOUTS = 2


class ServerError(EvalkitError):
    """`parameter` is the field of the request that the server objects to."""

    def __init__(self, message: str, status: int = 0, parameter: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.parameter = parameter

    @property
    def is_missing_route(self) -> bool:
        """As a gateway says of the routes that it does not pass on."""
        return self.status in (401, 403, 404, 405, 501)


class Passing(ServerError):
    """It may not happen again. `wait` is how long the server asks us to wait."""

    def __init__(self, message: str, status: int = 0, wait: float = 0) -> None:
        super().__init__(message, status)
        self.wait = wait


class Unreachable(Passing):
    pass


class TimedOut(Passing):
    pass


def unless_missing[T](work: Callable[[], T]) -> T | None:
    try:
        return work()
    except ServerError as error:
        if not error.is_missing_route:
            raise
        return None


def retrying[T](work: Callable[[], T], pause: Callable[[float], object] = time.sleep) -> T:
    """A `pause` that returns true ends the tries."""
    waits, timeouts = list(WAITS), 0
    while True:
        try:
            return work()
        except Passing as failure:
            timeouts += isinstance(failure, TimedOut)
            if failure.wait > LONGEST_WAIT:
                raise ServerError(
                    f"{failure} It asks for a wait of {failure.wait:,.0f} s."
                ) from None
            if not waits or timeouts == _MOST_TIMEOUTS:
                tries = len(WAITS) - len(waits) + 1
                raise ServerError(f"{failure} That was the last of {tries} tries.") from None
            # Requests that failed together should not come back together.
            if pause(max(failure.wait, waits.pop(0) * random.SystemRandom().uniform(0.75, 1.25))):
                raise
