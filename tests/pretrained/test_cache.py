"""The hub's cache, as other programs leave it. A folder stands in for the hub."""

import shutil
from pathlib import Path

import huggingface_hub
import pytest
from transformers import AutoModel

from lightning_bsbs import UsageError, load
from lightning_bsbs.pretrained import fetch
from lightning_bsbs.pretrained.hub import PINNED, _snapshot
from tests.encoders import messages, pictures, sentence_model
from tests.kit import fit

COMMIT = "0123456789" * 4


class Hub:
    def __init__(self, monkeypatch, name, source):
        self.source, self.calls, self.client = Path(source), [], huggingface_hub.snapshot_download
        self.commit = PINNED[name][0] if name in PINNED else COMMIT
        self.repo = Path("hub", f"models--{name.replace('/', '--')}").resolve()
        self.snapshot = self.repo / "snapshots" / self.commit
        self.files = [str(file.relative_to(source)) for file in self.source.rglob("*") if file.is_file()]
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(self.repo.parent))
        monkeypatch.setattr("huggingface_hub.snapshot_download", self.download)
        monkeypatch.setattr("lightning_bsbs.pretrained.hub._snapshot", _snapshot)

    def fill(self, files):
        for file in files:
            (self.snapshot / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(self.source / file, self.snapshot / file)
        (self.repo / "refs").mkdir(exist_ok=True)
        (self.repo / "refs/main").write_text(self.commit)

    def download(self, name, **options):
        if options.get("local_files_only"):
            return self.client(name, **options)
        from huggingface_hub._tree_cache import TreeCacheEntry, write_tree_cache

        self.calls.append(options["revision"])
        self.fill(huggingface_hub.utils.filter_repo_objects(self.files, allow_patterns=options["allow_patterns"]))
        write_tree_cache(str(self.repo), self.commit, dict.fromkeys(self.files, TreeCacheEntry(size=1, blob_id="0")))
        return self.snapshot


@pytest.fixture(scope="module")
def sources(tmp_path_factory, encoder):
    root = tmp_path_factory.mktemp("sources")
    AutoModel.from_pretrained(encoder("vision")).save_pretrained(root / "sharded", max_shard_size="200KB")
    shutil.copy(encoder("vision") / "preprocessor_config.json", root / "sharded")
    sentence_model(root / "sentences", encoder("text"), "cls", dense=True)
    return {"sharded": root / "sharded", "sentences": root / "sentences", "plain": encoder("text")}


@pytest.mark.parametrize(
    ("source", "lacking"),
    [
        ("sharded", "preprocessor"),
        ("sharded", "model-00002"),
        ("plain", "tokenizer"),
        ("sentences", "tokenizer"),
        ("sentences", "modules"),
        ("sentences", "Pooling"),
        ("sentences", "Dense/model"),
    ],
)
def test_what_another_program_left_out_is_fetched_once(monkeypatch, sources, source, lacking):
    hub = Hub(monkeypatch, "some/model", sources[source])
    hub.fill(file for file in hub.files if lacking not in file)
    digests = {fetch(name, print).digest for name in ("some/model", "some/model", str(sources[source]))}
    assert len(digests) == 1 and hub.calls == [None]


@pytest.mark.parametrize("source", ["sharded", "sentences"])
def test_a_whole_cache_needs_no_network(monkeypatch, sources, source):
    hub = Hub(monkeypatch, "some/model", sources[source])
    hub.fill(hub.files)
    assert fetch("some/model", pytest.fail).revision == COMMIT and not hub.calls


def test_a_folder_that_lacks_a_shard_is_refused(sources):
    next(Path(shutil.copytree(sources["sharded"], "model")).glob("model-00002*")).unlink()
    with pytest.raises(UsageError, match="all its shards"):
        fetch("model", print)


@pytest.mark.parametrize("name", list(PINNED))
def test_a_default_is_fetched_at_its_commit_which_the_console_the_report_and_the_checkpoint_name(
    tmp_path, monkeypatch, encoder, capsys, name
):
    hub = Hub(monkeypatch, name, encoder("vision" if "dino" in name else "text"))
    messages(60, language="russian" if "multilingual" in name else "english").to_csv("texts.csv", index=False)
    data = [pictures("photos")] if "dino" in name else ["texts.csv", "--data.target", "label"]
    run = fit(tmp_path, "--data.path", *data, "--trainer.max_epochs", 1)
    (vector,) = load(run / "checkpoints/best.ckpt").fitted.encoder.embeddings
    assert hub.calls == [vector.backbone.revision] == [hub.commit]
    assert hub.commit[:12] in "".join(capsys.readouterr().out.split())
    assert f"{name} (revision {hub.commit[:12]})" in (run / "report.html").read_text()
    assert vector.method == name + " at 196 pixels" * ("dino" in name)
