"""Make-believe CUDA cards. Values are real, and torch's rules on devices and memory are enforced.

No kernel of a GPU runs, so this says nothing of speed or of rounding.
"""

import math
import weakref
from contextlib import contextmanager
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CPU = torch.device("cpu")


class Cards(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.used, self.capacity, self.shortages = 0, math.inf, 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), dict(kwargs or {})
        tensors = [own for own in tree_leaves((args, kwargs)) if isinstance(own, torch.Tensor)]
        if name == "__get__":
            where = _device(args[0])
            known = {"device": where, "is_cpu": where == CPU, "is_cuda": where != CPU}
            attribute = getattr(function.__self__, "__name__", "")
            return known[attribute] if attribute in known else function(*args)
        if name in ("to", "cpu"):
            return self._moved(args[0], [*args[1:], *kwargs.values()] if name == "to" else [CPU])
        if name == "__deepcopy__":
            return self._put(args[0].clone(), _device(args[0]))
        if kwargs.get("device") is not None and name != "device":
            where, kwargs["device"] = _named(kwargs["device"]), CPU
        else:
            where = _common_device(name, tensors)
        return self._put(function(*args, **kwargs), where, tensors)

    def _moved(self, tensor, targets):
        where, dtype = _device(tensor), tensor.dtype
        for target in targets:
            if isinstance(target, torch.Tensor):
                where, dtype = _device(target), target.dtype
            elif isinstance(target, torch.dtype):
                dtype = target
            elif isinstance(target, str | torch.device) or type(target) is int:
                where = _named(target)
        return self._put(tensor.to(dtype, copy=where != _device(tensor)), where, [tensor])

    def _put(self, result, where, inputs=()):
        earlier = [own.untyped_storage() for own in inputs]
        for own in tree_leaves(result) if where != CPU else ():
            storage = own.untyped_storage() if isinstance(own, torch.Tensor) else None
            if storage is None or hasattr(storage, "card") or any(storage is s for s in earlier):
                continue
            if self.used + storage.nbytes() > self.capacity:
                self.shortages += 1
                raise torch.OutOfMemoryError("CUDA out of memory")
            storage.card = where
            self._count(storage.nbytes())
            weakref.finalize(storage, self._count, -storage.nbytes())
        return result

    def _count(self, size):
        self.used += size


def _device(tensor):
    with torch._C.DisableTorchFunction():
        return getattr(tensor.untyped_storage(), "card", CPU)


def _named(device):
    device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    return torch.device("cuda", device.index or 0) if device.type == "cuda" else CPU


def _common_device(name, tensors):
    devices = [_device(own) for own in tensors if own.ndim or _device(own) != CPU]
    if name in ("numpy", "__array__") and devices[0] != CPU:
        raise TypeError("A tensor on a card cannot become an array")
    if name in ("__getitem__", "__setitem__"):
        # An index can stay on the processor.
        devices = devices[:1] + [own for own in devices[1:] if own != CPU]
    if len(set(devices)) > 1 and name not in (
        "copy_",
        "__set__",
        "_has_compatible_shallow_copy_type",
    ):
        raise RuntimeError(f"{name} got tensors on {set(devices)}")
    return next(iter(devices), CPU)


@contextmanager
def cards(reported_free=2**34):
    with (
        Cards() as mode,
        patch("torch.cuda.mem_get_info", lambda *_: (reported_free, reported_free)),
        patch("torch.cuda.is_current_stream_capturing", lambda: False),
        patch("torch.cuda._lazy_init"),
    ):
        yield mode


def on_a_card(model):
    for tensor in (*model.parameters(), *model.buffers()):
        tensor.data = tensor.data.to("cuda:0")
    return model
