"""Getting an encoder from the Hugging Face hub or a folder."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from lightning_bsbs.errors import UsageError
from lightning_bsbs.pretrained.backbone import Backbone
from lightning_bsbs.pretrained.files import WEIGHTS, has_weights, read_json, read_weights
from lightning_bsbs.pretrained.pixels import read_pixels
from lightning_bsbs.pretrained.sentences import SentenceSettings, modules_in, read_tokenizer

FILES = [
    *("config.json", WEIGHTS, "preprocessor_config.json", "processor_config.json"),
    *("*token*.json", "vocab.*", "merges.txt", "*.model"),
    *("modules.json", "sentence_bert_config.json", "config_sentence_transformers.json"),
    *("[0-9]_*/config.json", f"[0-9]_*/{WEIGHTS}"),
]
PINNED = {
    "sentence-transformers/all-MiniLM-L6-v2": ("1110a243fdf4706b3f48f1d95db1a4f5529b4d41", "91 MB"),
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": (
        "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
        "485 MB",
    ),
    "facebook/dinov2-small": ("ed25f3a31f01632728cabb09d1542f84ab7b0056", "88 MB"),
}
"""The commit and the size of each default encoder."""


def fetch(name: str, say: Callable[[str], None]) -> Backbone:
    """The encoder in the folder `name`, or else the hub's of that name."""
    from safetensors import SafetensorError

    folder = Path(name).expanduser()
    folder = folder if folder.is_dir() else _snapshot(name, say)
    if not has_weights(folder):
        raise UsageError(
            f"--model.encoder {name} needs a config.json and weights as model.safetensors, or all its shards, in "
            f"{folder}. Weights in other formats can hold code, so they are not loaded."
        )
    try:
        config, weights = read_json(folder / "config.json"), read_weights(folder)
        pixels, tokenizer = read_pixels(folder), read_tokenizer(folder)
        sentences = vars(SentenceSettings.read(folder, name)) if tokenizer else None
    except UsageError:
        raise
    except (SafetensorError, KeyError, ValueError) as error:
        raise UsageError(f"The files of --model.encoder {name} in {folder} cannot be read: {error}") from error
    if not (pixels or tokenizer):
        raise UsageError(
            f"--model.encoder {name} has neither a tokenizer nor a preprocessor_config.json for images in {folder}."
        )
    described = json.dumps(
        [config, pixels, tokenizer, sentences, weights], default=lambda own: hashlib.sha256(own.numpy()).hexdigest()
    )
    digest, revision = hashlib.sha256(described.encode()).hexdigest(), _revision(folder)
    return Backbone(name, digest, config, weights, tokenizer, pixels, sentences, revision)


def _snapshot(name: str, say: Callable[[str], None]) -> Path:
    """The model's folder in the hub's cache. The network is used only where files may be missing."""
    from huggingface_hub import get_cached_repo_tree, snapshot_download

    revision, size = PINNED.get(name, (None, None))
    download = partial(snapshot_download, name, revision=revision, allow_patterns=FILES)
    with suppress(Exception):  # where the cache lists the model's files, the client refuses a part of them
        folder = Path(download(local_files_only=True))
        if _is_whole(folder) or get_cached_repo_tree(name, revision=folder.name):
            return folder
    say(f"Downloading {name}{f' ({size})' if size else ''} from the Hugging Face hub, once.")
    try:
        return Path(download())
    except Exception as error:  # its own, the file system's, and those of whichever HTTP library it uses
        reason = str(error).strip().splitlines()[0][:300] if str(error).strip() else type(error).__name__
        raise UsageError(
            f"Cannot download the encoder {name}, and there is no folder of that name. ({reason})\n"
            "Check the name and the network. Or copy the model here, and name its folder with --model.encoder. Or do "
            "without one, with --model.encoder none: text then gets n-grams alone, and images a network from scratch."
        ) from error


def _is_whole(folder: Path) -> bool:
    """Whether a snapshot has all that a model of its kind may have. Other programs fetch only what they need."""
    config = read_json(folder / "config.json")
    reads_text, reads_both = "vocab_size" in config, "text_config" in config
    needed = [folder / "tokenizer.json", folder / "tokenizer_config.json"] if reads_text or reads_both else []
    needed += [folder / "modules.json", folder / "sentence_bert_config.json"] if reads_text else []
    needed += [path / "config.json" for kind, path in modules_in(folder) if kind == "Pooling"]
    weighted = [folder, *(path for kind, path in modules_in(folder) if kind == "Dense")]
    return (
        all(map(has_weights, weighted)) and all(map(Path.is_file, needed)) and bool(reads_text or read_pixels(folder))
    )


def _revision(folder: Path) -> str | None:
    """The commit of a folder in the hub's cache, which names a snapshot after it. None for any other folder."""
    return folder.name if folder.parent.name == "snapshots" else None
