"""The identity of a model that has no files, and can change between two calls."""

import json
from collections.abc import Iterator
from itertools import chain
from typing import Any

import torch
import xxhash

from evalkit.backends.transformers.engine import Engine
from evalkit.backends.transformers.quantisation import precision_name
from evalkit.digest import digest
from evalkit.identity.models import ModelInfo

# These say where a model came from or how it is being run, and change no answer.
_BYSTANDERS = ("architectures", "dtype", "transformers_version", "use_cache")


class LiveIdentity:
    def __init__(self, engine: Engine, name: str | None) -> None:
        self._model = engine.model
        self._tokenizer = engine.tokenizer
        self._vocabulary = digest(engine.tokenizer.get_vocab())
        self._name = name or engine.model.name_or_path or type(engine.model).__name__

    def now(self, stand_in: str | None = None) -> ModelInfo:
        """`stand_in` takes the place of the weights' hash, which reads them all."""
        model, weights, adapters = self._model, stand_in or self._weights(), self._adapters()
        config = json.loads(model.config.to_json_string())
        settings = {key: value for key, value in config.items() if key not in _BYSTANDERS}
        is_off = bool(adapters) and not any(adapters)
        return ModelInfo(
            f"{self._name} (adapter off)" if is_off else self._name,
            digest(weights, adapters, settings, self._vocabulary, self._tokenizer.chat_template),
            precision_name(str(model.dtype).removeprefix("torch."), self._quantisation(config)),
            str(model.device),
            v1_digest=weights,
        )

    def _weights(self) -> str:
        model, hasher = self._model, xxhash.xxh3_128()
        # bitsandbytes repacks its weights for `state_dict`, which changes the model's answers.
        entries = (
            chain(model.named_parameters(), model.named_buffers())
            if getattr(model, "is_quantized", False)
            else model.state_dict().items()
        )
        for name, entry in entries:
            hasher.update(name.encode())
            for part in _bytes_of(entry):
                hasher.update(part)
        return hasher.hexdigest()

    def _quantisation(self, config: dict[str, Any]) -> dict[str, Any] | None:
        if any(".quantized." in type(own).__module__ for own in self._model.modules()):
            return {"quant_method": "torch's quantisation"}
        if any(type(own).__module__.startswith("torchao.") for own in self._model.parameters()):
            return {"quant_method": "torchao"}
        return config.get("quantization_config")

    def _adapters(self) -> list[dict[str, str]]:
        """For each of PEFT's layers, the adapters that act in it and their scales.

        Switching one off, to another or to another scale changes no weight.
        """
        model = self._model
        states = []
        for layer in model.modules():
            # A whole transformers model has a method of this name, and a layer has a flag.
            if isinstance(getattr(layer, "disable_adapters", None), bool):
                active = [] if layer.disable_adapters else layer.active_adapters
                scales = getattr(layer, "scaling", {})
                states.append({name: str(scales.get(name)) for name in active})
        # Prompt tuning has no such layers.
        if not states and hasattr(model, "has_active_enabled_adapter"):
            states = [{model.active_adapter: ""} if model.has_active_enabled_adapter else {}]
        return states


def _bytes_of(entry: Any) -> Iterator[bytes | memoryview]:
    # torch's own quantised layers keep a dtype, and their weight and bias as a pair. torchao's
    # weights wrap their integers and scales.
    if isinstance(entry, tuple):
        for part in entry:
            yield from _bytes_of(part)
    elif hasattr(entry, "__tensor_flatten__"):
        for name in entry.__tensor_flatten__()[0]:
            yield from _bytes_of(getattr(entry, name))
    elif isinstance(entry, torch.Tensor):
        tensor = entry.dequantize() if entry.is_quantized else entry
        yield tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data
    else:
        yield repr(entry).encode()
