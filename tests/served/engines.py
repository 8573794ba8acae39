"""Real servers on loopback, which call nothing outside, and GGUF files for them."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress

import gguf
import pytest

QUIET = {"HF_HUB_OFFLINE", "HF_HUB_DISABLE_UPDATE_CHECK", "DO_NOT_TRACK", "OLLAMA_NO_CLOUD"}
FLOAT32 = ("-ctk", "f32", "-ctv", "f32", "-fa", "off")


def program(name):
    if not shutil.which(name) and not os.environ.get("EVALKIT_TESTS_NEED_SERVERS"):
        pytest.skip(f"{name} is not on PATH")
    return name


def save_gguf(path, built, tokenizer, splitting="gpt-2"):
    """Of a Llama with a byte-level vocabulary, in float32."""
    config, writer = built.config, gguf.GGUFWriter(path, "llama")
    sizes = {
        "block_count": config.num_hidden_layers,
        "context_length": config.max_position_embeddings,
        "embedding_length": config.hidden_size,
        "feed_forward_length": config.intermediate_size,
        "head_count": config.num_attention_heads,
        "head_count_kv": config.num_key_value_heads,
        "rope_freq_base": config.rope_parameters["rope_theta"],
        "layer_norm_rms_eps": config.rms_norm_eps,
        "file_type": gguf.LlamaFileType.ALL_F32,
    }
    tokens = tokenizer.convert_ids_to_tokens(range(config.vocab_size))
    special = {id for id, token in tokenizer.added_tokens_decoder.items() if token.special}
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    vocabulary = {
        "tokenizer_model": "gpt2",
        "tokenizer_pre": splitting,
        "token_list": tokens,
        "token_types": [3 if id in special else 1 for id in range(len(tokens))],
        "token_merges": list(map(" ".join, merges)),
        "bos_token_id": tokenizer.bos_token_id,
        "eos_token_id": tokenizer.eos_token_id,
        "add_bos_token": False,
        "chat_template": tokenizer.chat_template,
    }
    for key, value in (sizes | vocabulary).items():
        if value is not None:
            getattr(writer, f"add_{key}")(value)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in built.named_parameters():
        if "q_proj" in name or "k_proj" in name:
            # transformers rotates a head's two halves, and llama.cpp its neighbouring pairs.
            weight = (
                weight.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
            )
        writer.add_tensor(names.get_name(name, [".weight"]), weight.detach().float().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def running(command, port, log, **environment):
    """Gives the URL once the server answers."""
    url = f"http://127.0.0.1:{port}/v1"
    environment = os.environ | dict.fromkeys(QUIET, "1") | environment
    with log.open("w") as output:
        process = subprocess.Popen(
            list(map(str, command)), env=environment, stdout=output, stderr=output
        )
    try:
        deadline = time.monotonic() + 120
        while not _answers(f"{url}/models"):
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()[-2000:]
            time.sleep(0.1)
        yield url
    finally:
        process.terminate()
        process.wait()


def llama_server(file, *options, port=None):
    port = port or free_port()
    where = "--host", "127.0.0.1", "--port", port, "--offline", "--no-ui"
    command = [program("llama-server"), "-m", file, *where, *options]
    return running(command, port, file.with_suffix(f".{port}.log"))


@contextmanager
def ollama(folder):
    """Gives the URL, and a function that adds a model from a Modelfile's text."""
    port = free_port()
    own = {"OLLAMA_HOST": f"127.0.0.1:{port}", "HOME": str(folder), "OLLAMA_NO_CLOUD": "1"}
    own["OLLAMA_MODELS"] = str(folder / "models")

    def create(name, modelfile):
        (folder / "Modelfile").write_text(modelfile)
        command = ["ollama", "create", name, "-f", folder / "Modelfile"]
        subprocess.run(command, env=os.environ | own, check=True, capture_output=True)

    with running([program("ollama"), "serve"], port, folder / "log", **own) as url:
        yield url, create


def transformers_serve(folder):
    port = free_port()
    command = [sys.executable, "-m", "transformers.cli.transformers", "serve", folder]
    command += ["--host", "127.0.0.1", "--port", port, "--device", "cpu", "--dtype", "float32"]
    return running(command, port, folder.parent / "serve.log")


def _answers(url):
    with suppress(OSError), urllib.request.urlopen(url, timeout=5):
        return True
    return False
