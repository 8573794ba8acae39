"""Work that one process of a distributed training does for them all."""

from collections.abc import Callable
from typing import Any

from torch import distributed
from transformers import TrainerState

from evalkit.errors import EvalkitError, first_line


def on_main_process[T](state: TrainerState, work: Callable[[], T]) -> T:
    """The others wait for its result, or for its error, so that none is left hanging."""
    shared: list[Any] = [None, None]
    fault = None
    if state.is_world_process_zero:
        try:
            shared[0] = work()
        except Exception as error:
            shared[1], fault = first_line(error), error
    if distributed.is_available() and distributed.is_initialized():
        _share(shared)
    result, message = shared
    if message is not None:
        raise fault or EvalkitError(f"The evals failed on the main process: {message}.")
    return result


def _share(values: list[Any]) -> None:
    """Gloo frees a broadcast on a thread that needs the GIL, which can deadlock a prompt exit."""
    if "gloo" not in distributed.get_backend_config():
        distributed.broadcast_object_list(values)
    elif distributed.get_rank():
        distributed.recv_object_list(values, src=0)
    else:
        for rank in range(1, distributed.get_world_size()):
            distributed.send_object_list(values, dst=rank)
