"""What a model's quantisation is called in results."""

from collections.abc import Mapping
from typing import Any


def precision_name(dtype: str, settings: Mapping[str, Any] | None) -> str:
    """`settings` are a config's `quantization_config`. `dtype` is that of the other layers."""
    return f"{_scheme(settings)} with {dtype}" if settings else dtype


def _scheme(settings: Mapping[str, Any]) -> str:
    method = settings.get("quant_method", "quantised")
    method = getattr(method, "value", method)
    if settings.get("load_in_4bit"):
        return settings.get("bnb_4bit_quant_type") or "fp4"
    if settings.get("load_in_8bit"):
        return "int8"
    if groups := settings.get("config_groups"):
        return f"{method} {'+'.join(sorted(set(map(_widths, groups.values()))))}"
    return f"{method} {settings['bits']}-bit" if settings.get("bits") else method


def _widths(group: Mapping[str, Any]) -> str:
    """As compressed-tensors' schemes are known: W4A16, W8A8 or FP8."""
    weights, activations = group.get("weights") or {}, group.get("input_activations") or {}
    if "float" in str(weights.get("type")).lower():
        return f"FP{weights['num_bits']}"
    return f"W{weights.get('num_bits', 16)}A{activations.get('num_bits', 16)}"
