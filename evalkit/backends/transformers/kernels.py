"""Matrix products: oneDNN where it is the faster, and a float32 output head everywhere."""

import math
from collections.abc import Callable, Iterator, Sequence, Sized
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple, TypeGuard
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.backends import mkldnn
from torch.backends.cpu import get_cpu_capability
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from evalkit.backends.transformers.budget import Budget

# The most rows for which oneDNN beats MKL, torch's default. On AMD's AVX-512 it is twice as fast.
_ROWS_BY_PROCESSOR = {"AVX512": math.inf, "AVX2": 128} if mkldnn.is_available() else {}
_ONEDNN_ROWS = _ROWS_BY_PROCESSOR.get(get_cpu_capability(), 0)


# The tests compare each with its own forward pass. Their layers use their weights only through
# `forward`, so the weights can be laid out otherwise.
KNOWN_FAMILIES = frozenset({
    "cohere", "cohere2", "gemma", "gemma2", "gemma3", "gemma3_text", "glm4", "gpt_neox", "granite",
    "llama", "ministral", "ministral3", "mistral", "mixtral", "olmo", "olmo2", "olmo3", "olmoe",
    "opt", "phi", "phi3", "qwen2", "qwen3", "qwen3_moe", "qwen3_5_text", "smollm3", "starcoder2",
})  # fmt: skip
_HEAD_SLICES = 16
# On an H100 torch prefers cuDNN's, which plans again for each shape, and ours change at every step.
_GPU_ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


def uses_onednn(tensor: Tensor, rows: float = math.inf) -> bool:
    return 0 < rows <= _ONEDNN_ROWS and tensor.is_cpu and tensor.dtype == torch.float32


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if weight.is_mkldnn or uses_onednn(weight, inputs.shape[:-1].numel()):
        return onednn_product()(inputs, weight, bias, "none", [], "")
    return functional.linear(inputs, weight, bias)


def _by_expert(
    original: Callable[..., Tensor], inputs: Tensor, weights: Tensor, **options: Any
) -> Tensor:
    """torch's `grouped_mm`, with which transformers gives each expert its own run of rows."""
    is_plain = type(weights) is Tensor and weights.ndim == 3 and set(options) == {"offs"}
    # oneDNN would copy weights that lie the other way round, as gpt-oss's do.
    if not (is_plain and uses_onednn(weights, rows=1) and weights.mT.is_contiguous()):
        return original(inputs, weights, **options)
    runs = inputs.tensor_split(options["offs"][:-1].tolist())
    experts = zip(runs, weights.mT, strict=True)
    return torch.cat([linear(rows, weight) for rows, weight in experts if len(rows)])


def onednn_product() -> Any:
    """The product that can fuse an activation or a second operand. torch keeps it private."""
    return torch.ops.mkldnn._linear_pointwise


def onednn_layout(weight: Tensor, rows: int) -> Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(weight, rows)


def pack_weights(model: Any) -> None:
    """Put the layers' weights in oneDNN's own layout, which it otherwise makes on every call.

    The packed weights replace the plain ones, so this is only for a model that we loaded, of a
    family whose layers we know.
    """
    is_known = is_stock(model) and model.config.model_type in KNOWN_FAMILIES
    is_quantised = getattr(model.config, "quantization_config", None)
    if math.isfinite(_ONEDNN_ROWS) or model.device.type != "cpu" or not is_known or is_quantised:
        return
    in_bfloat16 = model.dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    if model.dtype == torch.float32 or in_bfloat16:
        for module in model.base_model.modules():
            if type(module) is nn.Linear:
                packed = onednn_layout(module.weight.data, rows=512)
                module.weight = nn.Parameter(packed, requires_grad=False)
            elif _is_swiglu(module):
                module.forward = partial(
                    _swiglu, module.gate_proj, module.up_proj, module.down_proj
                )


def is_stock(model: Any) -> bool:
    """Remote code and subclasses can reuse a family's name and behave otherwise."""
    return type(model).__module__.startswith("transformers.models.")


def _is_swiglu(module: nn.Module) -> bool:
    parts = {name: type(child).__name__ for name, child in module.named_children()}
    linears = dict.fromkeys(["gate_proj", "up_proj", "down_proj"], "Linear")
    return parts.pop("act_fn", "").startswith("SiLU") and parts == linears


def _swiglu(gate: nn.Linear, up: nn.Linear, down: nn.Linear, inputs: Tensor) -> Tensor:
    """The activation and the gating happen inside the products, and save two passes over memory."""
    product = onednn_product()
    gates = product(inputs, gate.weight, gate.bias, "swish", [], "")
    return down(product.binary(inputs, gates, up.weight, up.bias, "mul"))


@contextmanager
def tuned(model: nn.Module, head: list[nn.Module], budget: Budget) -> Iterator[None]:
    """Run `model` for inference on these kernels, and leave it as it was found."""
    modes = {module: module.training for module in model.modules()}
    with ExitStack() as patches, torch.no_grad():
        if next(model.parameters()).is_cuda:
            patches.enter_context(sdpa_kernel(_GPU_ATTENTION))
        elif grouped := getattr(functional, "grouped_mm", None):
            own = partial(_by_expert, grouped)
            patches.enter_context(patch.object(functional, "grouped_mm", own))
        for module in modes:
            if "dynamic" in str(getattr(module, "rope_type", "")):
                patches.enter_context(module.register_forward_pre_hook(_unstretch))
            if not _is_plain_linear(module):
                continue
            if module in head and module.weight.dtype != torch.float32:
                patches.enter_context(_forward(module, _Float32Head(module, budget)))
            elif module.weight.is_mkldnn or uses_onednn(module.weight, rows=1):
                fast = partial(linear, weight=module.weight, bias=module.bias)
                patches.enter_context(_forward(module, fast))
        try:
            model.eval()
            yield
        finally:
            for module, training in modes.items():
                module.training = training


def _unstretch(rope: Any, _: object) -> None:
    """Dynamic RoPE keeps the frequencies of its longest pass, which would change later scores."""
    for name, original in list(rope.named_buffers(recurse=False)):
        if name.endswith("original_inv_freq"):
            layer_type = name.removesuffix("original_inv_freq")
            setattr(rope, f"{layer_type}inv_freq", original)
            setattr(rope, f"{layer_type}max_seq_len_cached", rope.original_max_seq_len)


def _is_plain_linear(module: nn.Module) -> TypeGuard[nn.Linear]:
    """A quantised layer multiplies in its own way: by its class, its scheme or its weight's."""
    if type(module) is not nn.Linear or hasattr(module, "quantization_scheme"):
        return False
    return type(module.weight) in (nn.Parameter, Tensor)


@contextmanager
def _forward(module: nn.Module, forward: Callable[[Tensor], Tensor]) -> Iterator[None]:
    # accelerate wraps `forward` to move tensors between devices, and calls `_old_forward`.
    with patch.object(
        module, "_old_forward" if hasattr(module, "_hf_hook") else "forward", forward
    ):
        yield


class _Float32Head:
    """Sixteen-bit logits are coarse enough to tie choices that the model tells apart."""

    def __init__(self, layer: nn.Linear, budget: Budget) -> None:
        self._layer = layer
        self._budget = budget
        self._copy: Tensor | None = None

    def __call__(self, hidden: Tensor) -> Tensor:
        weight, hidden = self._layer.weight, hidden.float()
        if self._budget.can_keep(4 * weight.numel()):
            self._copy = weight.float() if self._copy is None else self._copy
            logits = linear(hidden, self._copy)
        else:
            self._copy = None
            logits = torch.cat(
                [linear(hidden, own.float()) for own in weight.chunk(_HEAD_SLICES)], -1
            )
        return logits if self._layer.bias is None else logits + self._layer.bias.float()


def head_only_at(
    model: Any, index: Callable[[], tuple[Any, ...]]
) -> AbstractContextManager[object]:
    """Show the output head only these of its rows and positions, whatever the model's signature.

    An index on the processor works on whichever card the head lies.
    """
    head = model.get_output_embeddings() or getattr(model, "score", None)
    if head is None:
        return nullcontext()
    return head.register_forward_pre_hook(lambda _, args: (args[0][index()], *args[1:]))


def token_log_probs(logits: Tensor, rows: Tensor, targets: Tensor) -> Tensor:
    """For each target: its log-probability in its row of `logits`, and 1 if another is likelier."""
    logits = logits.float()
    # A few rows at a time stay in a processor's cache.
    chunks = logits.split(8 if logits.is_cpu else 1024)
    normalisers = torch.cat([chunk.logsumexp(-1) for chunk in chunks])
    rows, targets = rows.to(logits.device), targets.to(logits.device)
    own = logits[rows, targets]
    return torch.stack([own - normalisers[rows], (own < logits.amax(-1)[rows]).float()], 1)


class Scored(NamedTuple):
    log_prob: float
    # How many of its tokens greedy decoding would not have written.
    misses: float


def summed(scores: Tensor, answers: Sequence[Sized]) -> list[Scored]:
    """Of `token_log_probs` on the tokens of these answers, one after another."""
    parts = scores.cpu().double().split(list(map(len, answers)))
    return [Scored(*part.sum(0).tolist()) for part in parts]
