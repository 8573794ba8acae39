"""Checkpoints as people have them: multimodal, quantised, wrapped, or with a moved base."""

import shutil

import pytest
import torch
import transformers

import evalkit
from evalkit import EvalkitError
from evalkit.backends.transformers.quantisation import precision_name
from tests import tiny
from tests.backends.test_families import COPYING, FAMILIES, VISION, multimodal
from tests.backends.test_loading import PAIR, edit_json, lora

PROJECTOR = dict.fromkeys(["vision_output_dim", "projector_input_dim", "projector_output_dim"], 16)
LLAMA4 = multimodal(
    VISION | PROJECTOR | {"image_size": 28, "patch_size": 14}, **COPYING["llama4_text"]
)


def assert_scores_as(source, built, **options):
    model = evalkit.load_model(source, **options)
    pairs = [PAIR, (PAIR[0], " not green")]
    expected = [tiny.text_log_likelihood(built, *pair) for pair in pairs]
    assert model.loglikelihood(pairs) == pytest.approx(expected, abs=1e-3)
    assert len(model.generate(["Hi", "Hello"], max_new_tokens=2)) == 2
    return model


@pytest.mark.parametrize(
    ("family", "settings"), [("qwen3_5", FAMILIES["qwen3_5"]), ("llama4", LLAMA4)]
)
def test_an_adapter_of_a_whole_multimodal_model(tmp_path, family, settings):
    base = tiny.save(tmp_path / "base", tiny.model(family, **settings))
    whole = transformers.AutoModelForImageTextToText.from_pretrained(base)
    assert_scores_as(base, whole)
    adapted = lora(base, whole, target_modules=r".*language_model.*\.[qv]_proj").eval()
    adapted.save_pretrained(tmp_path / "adapter")
    assert_scores_as(tmp_path / "adapter", adapted)


def test_an_adapter_in_a_bin_file_whose_base_has_moved(checkpoint, tmp_path):
    adapted = lora(checkpoint).eval()
    adapted.save_pretrained(tmp_path, safe_serialization=False)
    edit_json(tmp_path / "adapter_config.json", base_model_name_or_path="/gone/base")
    with pytest.raises(EvalkitError, match=r":base=FOLDER.*There is no folder /gone/base"):
        evalkit.load_model(tmp_path)
    assert assert_scores_as(f"{tmp_path}:base={checkpoint}", adapted).info.name == str(tmp_path)
    with pytest.raises(EvalkitError, match="is no adapter"):
        evalkit.load_model(f"{checkpoint}:base={checkpoint}")


def test_gguf_is_sent_to_a_server(tmp_path):
    (tmp_path / "model.gguf").write_bytes(b"GGUF")
    for source in (tmp_path, tmp_path / "model.gguf", "team/model-GGUF"):
        with pytest.raises(EvalkitError, match="llama-server -m"):
            evalkit.load_model(source)


@pytest.mark.parametrize(
    ("scheme", "name"), [("W4A16", "W4A16"), ("W8A8", "W8A8"), ("FP8_DYNAMIC", "FP8")]
)
def test_compressed_tensors(tmp_path, scheme, name):
    from compressed_tensors import compressors, quantization

    built = tiny.model(hidden_size=128, intermediate_size=128, head_dim=32)
    recipe = quantization.QuantizationConfig(config_groups={scheme: ["Linear"]}, ignore=["lm_head"])
    quantization.apply_quantization_config(built, recipe)
    for weight_name, weight in built.named_parameters():
        if weight_name.endswith(("_scale", "_zero_point")):
            weight.data.fill_(0.05 if weight_name.endswith("_scale") else 0)
    compressor = compressors.ModelCompressor.from_pretrained_model(built)
    compressor.compress_model(built)
    compressor.update_config(str(tiny.save(tmp_path, built)))
    model, own = (
        evalkit.load_model(tmp_path),
        transformers.AutoModelForCausalLM.from_pretrained(tmp_path),
    )
    pairs = [(context, answer) for context in ("Why", "How", "Who") for answer in (" so", " no")]
    errors = sorted(
        abs(score - tiny.text_log_likelihood(own, *pair))
        for score, pair in zip(model.loglikelihood(pairs), pairs, strict=True)
    )
    # The last bit of a sum can round a quantised activation the other way.
    assert errors[3] < 1e-3 and errors[-1] < 0.5
    assert model.info.dtype == f"compressed-tensors {name} with float32"


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        (
            {"quant_method": "bitsandbytes", "load_in_4bit": True, "bnb_4bit_quant_type": "nf4"},
            "nf4",
        ),
        ({"quant_method": "awq", "bits": 4}, "awq 4-bit"),
        ({"quant_method": "mxfp4"}, "mxfp4"),
    ],
)
def test_results_name_the_quantisation(settings, name):
    assert precision_name("bfloat16", settings) == f"{name} with bfloat16"


@pytest.mark.filterwarnings("ignore")
def test_models_in_torchs_own_wrappers():
    built, options = tiny.model(), {"tokenizer": tiny.shared_tokenizer()}
    assert_scores_as(torch.nn.DataParallel(built), built, **options)
    quantised = torch.ao.quantization.quantize_dynamic(built, {torch.nn.Linear})
    model = evalkit.load_model(quantised, **options)
    # Its activations are rounded by the range of all that a layer is given.
    assert model.loglikelihood([PAIR]) == pytest.approx(
        [tiny.text_log_likelihood(quantised, *PAIR)], abs=0.1
    )
    assert "quantisation" in model.info.dtype


class Rounded(torch.Tensor):
    """As torchao's weights are: float32 to look at, integers within, and good for few products."""

    __module__ = "torchao.quantization"

    def __new__(cls, integers):
        own = cls._make_wrapper_subclass(cls, integers.shape, dtype=torch.float32)
        own.integers = integers
        return own

    def __tensor_flatten__(self):
        return ["integers"], None

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        if function is torch.nn.functional.linear:
            return function(args[0], args[1].integers / 64, *args[2:])
        with torch._C.DisableTorchFunctionSubclass():
            return function(*args, **kwargs or {})

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        assert function is torch.ops.aten.detach.default
        return cls(args[0].integers)


def test_weights_that_multiply_in_their_own_way():
    built = tiny.model()
    layer = built.model.layers[0].mlp.up_proj
    layer.weight = torch.nn.Parameter(Rounded((layer.weight * 64).char()), requires_grad=False)
    assert_scores_as(built, built, tokenizer=tiny.shared_tokenizer())
    model = evalkit.load_model(built, tokenizer=tiny.shared_tokenizer())
    before = model.info
    layer.weight.integers[0, 0] += 1
    assert before.dtype == "torchao with float32" and model.info.digest != before.digest


def test_naming_a_quantised_model_does_not_change_it():
    built = tiny.model()
    built.is_quantized = True
    # As bitsandbytes does on some processors.
    built.register_state_dict_pre_hook(lambda *_: built.lm_head.weight.data.mul_(1.1))
    model = evalkit.load_model(built, tokenizer=tiny.shared_tokenizer())
    assert model.info.digest == model.info.digest
    expected = [tiny.text_log_likelihood(tiny.model(), *PAIR)]
    assert model.loglikelihood([PAIR]) == pytest.approx(expected, abs=1e-3)


def test_a_template_that_takes_only_parts_from_a_processors_file(checkpoint, tmp_path):
    folder = shutil.copytree(checkpoint, tmp_path / "copy")
    (folder / "chat_template.jinja").unlink()
    template = (
        "{% for m in messages %}{% for p in m.content %}{{ p.text }}{% endfor %}:{% endfor %}"
    )
    (folder / "chat_template.json").write_text(f'{{"chat_template": "{template}"}}')
    turns = [{"role": "user", "content": "Why"}]
    in_chat, as_text = evalkit.load_model(folder).loglikelihood([(turns, "So"), ("Why:", "So")])
    assert in_chat == pytest.approx(as_text, abs=1e-4)
