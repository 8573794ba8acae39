import os
import shutil

import pytest
import torch
from hypothesis import HealthCheck, settings
from playwright.sync_api import sync_playwright

from evalkit.api import context
from tests import tiny

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
if "PYTEST_XDIST_WORKER" in os.environ:
    torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def isolated(tmp_path_factory, monkeypatch):
    """A cache of the test's own, and none of its scores in this run's summary."""
    monkeypatch.setenv("EVALKIT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
    for name in ("CI", "GITHUB_STEP_SUMMARY", "RAY_ADDRESS"):
        monkeypatch.delenv(name, raising=False)
    with context.using(context.Context()):
        yield


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    return tiny.save(tmp_path_factory.mktemp("checkpoint"))


@pytest.fixture
def forward_calls(monkeypatch):
    """The tokens of each forward pass of a Llama model."""
    from transformers import LlamaModel

    calls = []
    forward = LlamaModel.forward

    def counted(self, input_ids=None, **options):
        calls.append(input_ids)
        return forward(self, input_ids, **options)

    monkeypatch.setattr(LlamaModel, "forward", counted)
    return calls


@pytest.fixture
def page():
    browser = next(
        filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
    )
    if not browser:
        pytest.skip("needs Chromium or Chrome on PATH")
    with sync_playwright() as playwright:
        # The browser has no reason to look up any host.
        flags = ["--host-resolver-rules=MAP * ~NOTFOUND"]
        yield playwright.chromium.launch(executable_path=browser, args=flags).new_page()
