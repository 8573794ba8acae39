"""What has been loaded once loads again with the Hub down."""

import datasets
import huggingface_hub
import pytest
from huggingface_hub._tree_cache import TreeCacheEntry, write_tree_cache

import evalkit
from evalkit.data.hub import _fetch
from tests import hub, tiny


def test_a_csv_set_stays_text(tmp_path, monkeypatch):
    rows = [{"question": "Why?", "A": "None", "B": "007", "answer": "B"}]
    folder = hub.write(tmp_path, "course/exam", None, "csv", test=rows) / "course/exam"
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    load = datasets.load_dataset
    with monkeypatch.context() as online:
        online.setattr(
            datasets,
            "load_dataset",
            lambda _, *config, **options: load(str(folder), *config, **options),
        )
        evalkit.load_benchmark("course/exam")
    # From the Hub, it would have been cached under its full name.
    (tmp_path / "cache/exam").rename(tmp_path / "cache/course___exam")
    _fetch.cache_clear()
    assert evalkit.load_benchmark("course/exam")[0].choices == ["None", "007"]
    _fetch.cache_clear()


@pytest.fixture
def cached(tmp_path, monkeypatch):
    built, repository, commit = tiny.model(), tmp_path / "models--team--model", "0" * 40
    built.save_pretrained(repository / "snapshots" / commit, max_shard_size="40KB")
    tiny.shared_tokenizer().save_pretrained(repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))

    def unavailable(*args, **options):
        raise OSError("503 Service Unavailable")

    monkeypatch.setattr(huggingface_hub, "snapshot_download", unavailable)
    return built, repository / "snapshots" / commit


@pytest.mark.parametrize("missing", ["tokenizer_config.json", "chat_template.jinja", "notes.txt"])
def test_a_download_that_broke_off_is_used_only_if_the_rest_is_not_read(cached, missing):
    _, folder = cached
    names = {missing, *(file.name for file in folder.iterdir())}
    entry = TreeCacheEntry(size=1, blob_id="0" * 40)
    write_tree_cache(str(folder.parents[1]), folder.name, dict.fromkeys(names, entry))
    (folder / missing).unlink(missing_ok=True)
    if missing == "notes.txt":
        assert evalkit.load_model("team/model").loglikelihood([("Why", " not")])[0] < 0
    else:
        with pytest.raises(evalkit.EvalkitError, match=r"the Hub did not give it \(503"):
            evalkit.load_model("team/model")


def test_a_sharded_model_that_transformers_cached(cached):
    built, _ = cached
    scores = evalkit.load_model("team/model").loglikelihood([("Why", " not")])
    assert scores == pytest.approx([tiny.text_log_likelihood(built, "Why", " not")], abs=1e-3)
