"""The checkpoint format: tensors and plain values, read without running code and written whole or not at all."""

import io
import os
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins.io import TorchCheckpointIO

from lightning_bsbs.atomic import replacing
from lightning_bsbs.errors import UsageError

FORMAT = 2
KEY = "lightning_bsbs"


def require_format(state: dict[str, Any]) -> None:
    if state["format"] > FORMAT:
        raise UsageError(
            f"The checkpoint has format {state['format']}; this release reads up to {FORMAT}. Upgrade lightning-bsbs."
        )


def read_checkpoint(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The checkpoint of an `ImbalancedClassifier`, on the CPU."""
    if not Path(path).is_file():
        raise UsageError(f"There is no checkpoint file {path}. `bsbs fit` leaves one at checkpoints/best.ckpt.")
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # torch raises half a dozen types, by where the damage is
        raise UsageError(
            f"{path} is cut off, damaged, or not a checkpoint of tensors and plain values ({type(error).__name__})."
        ) from error
    if not isinstance(checkpoint, dict) or KEY not in checkpoint:
        raise UsageError(f"{path} is not a checkpoint of an ImbalancedClassifier.")
    return migrated(checkpoint)


def migrated(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """The checkpoint, changed in place to the present format."""
    own = checkpoint[KEY]
    require_format(own)
    if own["format"] == 1:
        state, verdict = checkpoint["state_dict"], own["verdict"]
        verdict |= {name: state.pop(f"verdict.{name}").tolist() for name in ("offset", "bias", "rule", "prior")}
        verdict |= {"scale": state.pop("verdict.scale").item(), "held": None}
        if own["schema"]:
            marks = own["schema"]["origin"]["marks"] if own["schema"]["kind"] != "images" else []
            own["schema"]["origin"] |= {"marks": torch.tensor(marks, dtype=torch.int64), "groups": torch.zeros(0)}
            own["schema"]["origin"] |= {"mix": None, "options": None, "complete": False}
            checkpoint["ImbalancedDataModule"] = {"format": FORMAT, "schema": own["schema"]}
        own["format"] = FORMAT
    return checkpoint


class SafeCheckpointIO(TorchCheckpointIO):
    """Lightning stages a checkpoint in the system's temporary folder, from where the move may be a slow copy."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        if "://" in str(path):
            return super().save_checkpoint(checkpoint, path, storage_options)
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            buffer = io.BytesIO()  # torch turns a full disk into an obscure RuntimeError when it writes by itself
            torch.save(checkpoint, buffer)
            file.write_bytes(buffer.getbuffer())
        return None
