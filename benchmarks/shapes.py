"""Random models in the shapes of real ones, for machines that cannot download those."""

from typing import Any

import torch
import transformers

_SIZES = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")


def _shape(family: str, *sizes: int, **settings: Any) -> dict[str, Any]:
    return {"model_type": family, **dict(zip(_SIZES, sizes, strict=True)), **settings}


SHAPES = {
    "tiny": _shape("llama", 64, 128, 2, 8, num_key_value_heads=8, vocab_size=2000),
    # Llama 3.2 1B and Llama 3.1 8B.
    "1b": _shape("llama", 2048, 8192, 16, 32, num_key_value_heads=8, vocab_size=128_256),
    "8b": _shape("llama", 4096, 14_336, 32, 32, num_key_value_heads=8, vocab_size=128_256),
    # Qwen3.5's layers, three of linear attention to one of full, at about 200M parameters.
    "hybrid": _shape(
        "qwen3_5_text",
        1024,
        3584,
        8,
        8,
        num_key_value_heads=2,
        head_dim=256,
        linear_num_value_heads=16,
    ),
    # OLMoE's, with 8 of 64 experts for each token, at about 200M.
    "experts": _shape(
        "olmoe", 768, 128, 8, 12, num_key_value_heads=12, num_experts=64, num_experts_per_tok=8
    ),
}


def random_model(shape: str, device: str = "cpu", **changes: Any) -> Any:
    common = {"vocab_size": 49_152, "max_position_embeddings": 8192, "tie_word_embeddings": True}
    config = transformers.AutoConfig.for_model(**common | SHAPES[shape] | changes)
    torch.manual_seed(0)
    with torch.device(device):
        return transformers.AutoModelForCausalLM.from_config(config).eval()


def save_random_model(shape: str, tokenizer: str, folder: str) -> str:
    random_model(shape, eos_token_id=None).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(tokenizer).save_pretrained(folder)
    return folder
