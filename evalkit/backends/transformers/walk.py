"""Forward passes over a prefix tree, pack after pack.

On a processor two packs run at once, on half the cores each, the second one layer behind the
first. That beats having all the cores meet after every small operation.
"""

import math
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from evalkit.backends.transformers.attention import Pack, Path, installed
from evalkit.backends.transformers.budget import Budget
from evalkit.backends.transformers.kernels import head_only_at
from evalkit.backends.transformers.tree import Tree

# Given the model's arguments, the row of the head's output for each read, and which of the tree's
# reads those are.
Forward = Callable[[dict[str, Any], Tensor, slice], Tensor]
_WORTH_TWO_LANES = 256


class Step(NamedTuple):
    pack: Pack
    reads: slice
    outputs: Tensor


def walk(
    model: Any,
    tree: Tree,
    budget: Budget,
    forward: Forward,
    known: Path | None = None,
    recovers: bool = True,
) -> Iterator[Step]:
    """`known` holds the tree's first nodes. Unless it `recovers`, running out of memory raises."""
    path = known or Path()
    start = len(path.nodes)
    can_split = model.device.type == "cpu" and torch.get_num_threads() % 2 == 0
    lanes = 2 if can_split and len(tree) - start >= _WORTH_TWO_LANES else 1
    read_nodes = np.unique(tree.read_node)
    lane = threading.local()

    def run(pack: Pack) -> Step:
        nodes = slice(pack.start, pack.stop)
        inputs = {
            "input_ids": torch.from_numpy(tree.token[None, nodes]).long().to(model.device),
            "position_ids": torch.from_numpy(tree.depth[None, nodes]).long().to(model.device),
            "use_cache": False,
            "evalkit_pack": pack,
        }
        reads = slice(*np.searchsorted(tree.read_node, [pack.start, pack.stop]))
        positions = torch.from_numpy(tree.read_node[reads] - pack.start)
        lane.positions, rows = positions.unique(return_inverse=True)
        try:
            with torch.no_grad():
                return Step(pack, reads, forward(inputs, rows, reads).cpu())
        finally:
            pack.path.close()

    def packs(start: int, path: Path) -> Iterator[Pack]:
        # Equal packs, so that the lanes finish together.
        count = lanes * math.ceil((len(tree) - start) / (lanes * budget.tokens))
        size = math.ceil((len(tree) - start) / count)
        while start < len(tree):
            beyond_logits = read_nodes[np.searchsorted(read_nodes, start) + budget.logit_rows :]
            stop = int(min(start + size, len(tree), *beyond_logits[:1]))
            yield (pack := Pack(tree, start, stop, path, model.device))
            start, path = stop, pack.path

    narrowed = head_only_at(model, lambda: (slice(None), lane.positions))
    with installed(model), narrowed, _last_mlp_only_where_read(model, lane):
        while start < len(tree):
            with _started(run, packs(start, path), lanes) as started:
                for pack, result in started:
                    step = budget.attempt(result, pack.stop - start > 1) if recovers else result()
                    if not step:
                        break
                    start, path = pack.stop, pack.path
                    yield step


@contextmanager
def _started(
    run: Callable[[Pack], Step], packs: Iterator[Pack], lanes: int
) -> Iterator[Iterator[tuple[Pack, Callable[[], Step]]]]:
    """Each pack, in order, with a function that gives its result."""
    if lanes == 1:
        yield ((pack, partial(run, pack)) for pack in packs)
        return
    threads = torch.get_num_threads()

    def take_share_of_cores() -> None:
        # A thread's first query resets its count, so it must come first.
        torch.get_num_threads()
        torch.set_num_threads(threads // lanes)

    def ahead() -> Iterator[tuple[Pack, Callable[[], Step]]]:
        queue: deque[tuple[Pack, Future[Step]]] = deque()
        while True:
            while len(queue) <= lanes and (pack := next(packs, None)):
                queue.append((pack, pool.submit(run, pack)))
            if not queue:
                return
            oldest, future = queue.popleft()
            yield oldest, future.result

    pool = ThreadPoolExecutor(lanes, initializer=take_share_of_cores)
    try:
        yield ahead()
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)


@contextmanager
def _last_mlp_only_where_read(model: Any, lane: threading.local) -> Iterator[None]:
    """No later layer reads the last one, so its output matters only at `lane.positions`."""
    mlp = getattr(getattr(model.base_model, "layers", [None])[-1], "mlp", None)
    if mlp is None:
        yield
        return

    def narrow(_: object, inputs: tuple[Tensor]) -> Tensor:
        lane.shape = inputs[0].shape
        # Some layers cannot take an empty input.
        lane.kept = lane.positions if len(lane.positions) else lane.positions.new_zeros(1)
        return inputs[0][:, lane.kept]

    def widen(_: object, inputs: object, output: Tensor) -> Tensor:
        return output.new_zeros(lane.shape).index_copy_(1, lane.kept.to(output.device), output)

    with mlp.register_forward_pre_hook(narrow), mlp.register_forward_hook(widen):
        yield
