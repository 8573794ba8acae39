import json
import shutil

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import evalkit
from evalkit import EvalkitError
from evalkit.backends.transformers import spec
from tests import tiny

PAIR = ("The sky is", " blue")


def lora(checkpoint, built=None, seed=0, **settings):
    built = built or transformers.AutoModelForCausalLM.from_pretrained(checkpoint)
    targets = {"target_modules": ["q_proj", "v_proj", "down_proj"], "init_lora_weights": False}
    torch.manual_seed(seed)
    return peft.get_peft_model(built, peft.LoraConfig(lora_alpha=32, **targets | settings))


@pytest.fixture
def copy(checkpoint, tmp_path):
    return shutil.copytree(checkpoint, tmp_path / "copy")


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_an_adapter_differs_from_its_base_and_equals_its_merged_copy(checkpoint, tmp_path):
    adapted = lora(checkpoint)
    adapted.save_pretrained(tmp_path)
    (score,) = evalkit.load_model(tmp_path).loglikelihood([PAIR])
    assert abs(score - evalkit.load_model(checkpoint).loglikelihood([PAIR])[0]) > 0.05
    assert score == pytest.approx(
        tiny.text_log_likelihood(adapted.merge_and_unload(), *PAIR), abs=1e-3
    )


@pytest.mark.filterwarnings("ignore:Setting `save_embedding_layers`")
@pytest.mark.parametrize("saved", [None, ["embed_tokens", "lm_head"]])
def test_an_adapter_with_added_tokens(checkpoint, tmp_path, saved):
    tokenizer = tiny.tokenizer()
    tokenizer.add_tokens([f"<new{n}>" for n in range(50)])
    built = transformers.AutoModelForCausalLM.from_pretrained(checkpoint)
    built.resize_token_embeddings(len(tokenizer), pad_to_multiple_of=64, mean_resizing=False)
    adapted = lora(checkpoint, built, modules_to_save=saved)
    tiny.save(tmp_path, adapted, tokenizer)
    pair = ("Say <new49>", "<new48>")
    expected = tiny.text_log_likelihood(adapted.eval(), *pair, tokenizer)
    assert evalkit.load_model(tmp_path).loglikelihood([pair]) == pytest.approx([expected], abs=1e-3)


def test_an_adapter_that_acts_outside_the_layers(checkpoint, tmp_path):
    config = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3)
    built = transformers.AutoModelForCausalLM.from_pretrained(checkpoint)
    adapted = peft.get_peft_model(built, config).eval()
    adapted.save_pretrained(tmp_path)
    expected = tiny.text_log_likelihood(adapted, *PAIR)
    assert evalkit.load_model(tmp_path).loglikelihood([PAIR]) == pytest.approx([expected], abs=1e-3)


def test_an_adapter_whose_weights_fit_no_layer_is_an_error(checkpoint, tmp_path):
    lora(checkpoint).save_pretrained(tmp_path)
    edit_json(tmp_path / "adapter_config.json", target_modules=["k_proj"])
    with pytest.raises(EvalkitError, match="does not fit its base model"):
        evalkit.load_model(tmp_path)


def test_remote_code_runs_only_when_asked_for(copy, tmp_path):
    marker = tmp_path / "ran"
    (copy / "own.py").write_text(
        f"import pathlib, transformers\npathlib.Path({str(marker)!r}).touch()\n"
        "class Own(transformers.LlamaForCausalLM): pass\n"
    )
    edit_json(copy / "config.json", auto_map={"AutoModelForCausalLM": "own.Own"})
    with pytest.raises(EvalkitError, match="--trust-remote-code"):
        evalkit.load_model(copy)
    assert not marker.exists()
    model = evalkit.load_model(copy, trust_remote_code=True)
    assert marker.exists()
    assert model.backend.uncached.engine.way == "none"


def without_a_layer(folder):
    weights = load_file(folder / "model.safetensors")
    del weights["model.layers.1.mlp.up_proj.weight"]
    save_file(
        {name: tensor.clone() for name, tensor in weights.items()}, folder / "model.safetensors"
    )


def half_written(folder):
    path = folder / "model.safetensors"
    path.write_bytes(path.read_bytes()[:5000])


class Payload:
    def __reduce__(self):
        return pytest.fail, ("a checkpoint ran code",)


def pickled(folder):
    (folder / "model.safetensors").unlink()
    torch.save({"weight": Payload()}, folder / "pytorch_model.bin")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (without_a_layer, "no weights for model.layers.1.mlp.up_proj.weight"),
        (half_written, "still being written"),
        (pickled, "Cannot load"),
        (lambda folder: (folder / "model.safetensors").unlink(), "Cannot load"),
        (lambda folder: (folder / "config.json").unlink(), "has no config.json"),
        (lambda folder: (folder / "config.json").write_text("{"), "Cannot load"),
        (lambda folder: [file.unlink() for file in folder.glob("tokenizer*")], "tokenizer"),
        (lambda folder: edit_json(folder / "config.json", hidden_size=64), "Cannot load"),
    ],
)
def test_a_damaged_checkpoint_is_a_clear_error(copy, damage, message):
    damage(copy)
    with pytest.raises(EvalkitError, match=message):
        evalkit.load_model(copy)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"dtype": "float31"}, "Did you mean 'float32'"), ({"device": "gpu"}, "Try cpu, cuda")],
)
def test_a_mistyped_setting(checkpoint, options, message):
    with pytest.raises(EvalkitError, match=message):
        evalkit.load_model(checkpoint, **options)


def test_an_unreachable_hub(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(EvalkitError, match=r"not a folder, and the Hub did not.*hf auth login"):
        evalkit.load_model("nobody/nothing")


def test_the_cpu_defaults_to_float32_whatever_was_saved(tmp_path):
    tiny.save(tmp_path, tiny.model().bfloat16())
    assert evalkit.load_model(tmp_path, device="cpu").info.dtype == "float32"
    assert (
        evalkit.load_model(tmp_path, dtype=torch.bfloat16).backend.uncached.engine.model.dtype
        == torch.bfloat16
    )


@pytest.mark.parametrize(
    ("build", "plugins", "device"),
    [("2.13.0", [], "cuda"), ("2.13.0+cpu", ["npu"], "cuda"), ("2.13.0+cpu", [], "cpu")],
)
def test_torch_is_asked_for_a_gpu_unless_its_build_can_have_none(
    checkpoint, monkeypatch, build, plugins, device
):
    monkeypatch.setattr(spec, "version", lambda package: build)
    monkeypatch.setattr(spec, "entry_points", lambda group: plugins)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("cuda"))
    assert spec.Spec.resolve(str(checkpoint), "language", None, None, False).device == device


@pytest.mark.parametrize("earlier", ["adapter", "shards"])
def test_a_folder_with_two_saves_is_an_error(checkpoint, tmp_path, earlier):
    (lora(checkpoint) if earlier == "adapter" else tiny.model()).save_pretrained(
        tmp_path / "first", max_shard_size="40KB"
    )
    shutil.copytree(checkpoint, tmp_path / "first", dirs_exist_ok=True)
    with pytest.raises(EvalkitError, match="Remove the older save"):
        evalkit.load_model(tmp_path / "first")


def test_an_adapter_brings_its_template_without_a_tokenizer(checkpoint, tmp_path):
    lora(checkpoint).save_pretrained(tmp_path)
    (tmp_path / "chat_template.jinja").write_text(
        "{% for m in messages %}{{ m.content }}:{% endfor %}"
    )
    turns = [{"role": "user", "content": "Why"}]
    in_chat, as_text = evalkit.load_model(tmp_path).loglikelihood([(turns, "So"), ("Why:", "So")])
    assert in_chat == pytest.approx(as_text, abs=1e-4)
