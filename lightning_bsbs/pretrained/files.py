"""Reading a model's folder. Only safetensors and JSON are read, since other formats can hold code."""

import json
import re
from pathlib import Path
from typing import Any

from torch import Tensor

WEIGHTS = "model*.safetensors"


def read_json(file: Path) -> Any:
    """The file's content, or an empty dict where there is no such file."""
    return json.loads(file.read_bytes()) if file.is_file() else {}


def has_weights(folder: Path) -> bool:
    """Whether the folder has a config and weights. Of sharded weights it needs every shard."""
    names = [file.name for file in folder.glob(WEIGHTS) if file.is_file()]
    shards = max((int(found[1]) for name in names if (found := re.search(r"-of-(\d+)", name))), default=1)
    return (folder / "config.json").is_file() and len(names) >= shards


def read_weights(folder: Path) -> dict[str, Tensor]:
    """The weights in half precision, which halves a checkpoint. Training uses them so too, and predicts the same."""
    from safetensors.torch import load_file

    weights = {key: value for file in sorted(folder.glob(WEIGHTS)) for key, value in load_file(file).items()}
    return {key: value.half() if value.is_floating_point() else value for key, value in sorted(weights.items())}
