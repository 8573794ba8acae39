import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from evalkit.backends.served import failures
from tests import tiny
from tests.plugin.conftest import libraries_stay_imported  # noqa: F401
from tests.served import engines


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(failures, "WAITS", (0.01,) * 7)


class Mock(ThreadingHTTPServer):
    """`routes[path](body)` gives a reply, or a status, a reply and any headers."""

    request_queue_size = 256

    def __init__(self, routes):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.routes, self.seen, self.headers = routes, [], []
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def kill(self):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """A route that raises drops the connection."""

    def sent_to(self, path):
        return [body for own, body in self.seen if own == path]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "null")
        self.server.seen.append((self.path, body))
        self.server.headers.append(dict(self.headers))
        reply = self.server.routes.get(self.path, lambda _: (404, {"detail": "Not Found"}))(body)
        status, reply, *headers = reply if isinstance(reply, tuple) else (200, reply)
        data = json.dumps(reply).encode()
        self.send_response(status)
        for header in (
            ("Content-Type", "application/json"),
            ("Content-Length", len(data)),
            *headers,
        ):
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST

    def log_message(self, *_):
        pass


@pytest.fixture
def serve():
    mocks = []
    yield lambda routes: mocks.append(Mock(routes)) or mocks[-1]
    for mock in mocks:
        mock.kill()


@pytest.fixture(scope="session")
def weights(tmp_path_factory):
    """A checkpoint that asks for sampling and a penalty, with GGUFs of it and of other weights."""
    folder, tokenizer = tmp_path_factory.mktemp("served"), tiny.shared_tokenizer()
    sizes = {"vocab_size": len(tokenizer), "hidden_size": 64, "head_dim": 16}
    built, other = (tiny.model(seed=seed, **sizes) for seed in (0, 1))
    for own in (built, other):
        # Servers differ in what they make of text that is not UTF-8, or of a stray special token.
        texts = (tokenizer.decode([token]) for token in range(len(tokenizer)))
        own.lm_head.weight.data[
            [not text.strip().isalnum() or not text.isascii() for text in texts]
        ] *= 0.01
    engines.save_gguf(folder / "tiny-f32.gguf", built, tokenizer)
    engines.save_gguf(folder / "other.gguf", other, tokenizer)
    engines.save_gguf(folder / "base.gguf", built, tiny.tokenizer(chat=None))
    built.generation_config.update(do_sample=True, repetition_penalty=3.0, top_k=1)
    tiny.save(folder / "tiny", built)
    return folder
