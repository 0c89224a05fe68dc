"""Getting an encoder's files from the Hugging Face hub or a folder. Only safetensors and JSON are read."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from lightning_bsbs.errors import UsageError
from lightning_bsbs.pretrained.backbone import Backbone

WEIGHTS = "model*.safetensors"
FILES = ["config.json", "preprocessor_config.json", "*token*.json", "vocab.*", "merges.txt", "*.model", WEIGHTS]
SIZES = {
    "sentence-transformers/all-MiniLM-L6-v2": "91 MB",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": "485 MB",
    "facebook/dinov2-small": "88 MB",
}


def fetch(name: str, say: Callable[[str], None]) -> Backbone:
    """The encoder in the folder `name`, or else the hub's of that name."""
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    folder = Path(name).expanduser()
    folder = folder if folder.is_dir() else _snapshot(name, say)
    if not _is_whole(folder):
        raise UsageError(
            f"--model.encoder {name} needs a config.json and weights as model.safetensors. Weights in other formats "
            "can hold code, so they are not loaded."
        )
    try:
        weights = {key: value for file in sorted(folder.glob(WEIGHTS)) for key, value in load_file(file).items()}
        config = _read(folder / "config.json")
        pixels = _read(folder / "preprocessor_config.json") or config.get("pretrained_cfg")
        tokenizer = _tokenizer(folder)
    except (SafetensorError, ValueError) as error:
        raise UsageError(f"The files of --model.encoder {name} in {folder} cannot be read: {error}") from error
    if not (pixels or tokenizer):
        raise UsageError(f"--model.encoder {name} has neither a tokenizer nor a preprocessor_config.json for images.")
    # Half precision halves every checkpoint. It is used from the start, so a stored model predicts as it validated.
    weights = {key: value.half() if value.is_floating_point() else value for key, value in sorted(weights.items())}
    digest = hashlib.sha256(json.dumps([config, pixels, tokenizer]).encode())
    for value in weights.values():
        digest.update(value.numpy().data)
    return Backbone(name, digest.hexdigest(), config, weights, tokenizer, pixels)


def _snapshot(name: str, say: Callable[[str], None]) -> Path:
    from huggingface_hub import snapshot_download

    with suppress(OSError, ValueError):
        if _is_whole(folder := Path(snapshot_download(name, allow_patterns=FILES, local_files_only=True))):
            return folder
    say(f"Downloading {name}{f' ({SIZES[name]})' if name in SIZES else ''} from the Hugging Face hub, once.")
    try:
        return Path(snapshot_download(name, allow_patterns=FILES))
    except Exception as error:  # its own, the file system's, and those of whichever HTTP library it uses
        reason = str(error).strip().splitlines()[0][:200] if str(error).strip() else type(error).__name__
        raise UsageError(
            f"Cannot download the encoder {name}, and there is no folder of that name. ({reason})\n"
            "Check the name and the network. Or copy the model here, and name its folder with --model.encoder. Or do "
            "without one, with --model.encoder none: text then gets n-grams alone, and images a network from scratch."
        ) from error


def _is_whole(folder: Path) -> bool:
    return (folder / "config.json").is_file() and any(folder.glob(WEIGHTS))


def _read(file: Path) -> Any:
    return json.loads(file.read_bytes()) if file.is_file() else None


def _tokenizer(folder: Path) -> str | None:
    if (file := folder / "tokenizer.json").is_file():
        return file.read_text(encoding="utf-8")
    if not any(folder.glob("vocab.*")) and not any(folder.glob("*.model")):
        return None
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(folder, trust_remote_code=False).backend_tokenizer.to_str()
