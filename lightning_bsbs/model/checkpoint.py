"""The checkpoint format: tensors and plain values, read without running code."""

import os
from math import inf
from pathlib import Path
from typing import Any

import torch
from torch import nn

from lightning_bsbs.errors import UsageError
from lightning_bsbs.support.torch_internals import uncompiled

FORMAT = 3
STATE = "_extra_state"
"""Where a module's `state_dict` has all of the predictor but its weights."""


def require_format(state: dict[str, Any]) -> None:
    if state["format"] > FORMAT:
        raise UsageError(
            f"The checkpoint has format {state['format']}; this release reads up to {FORMAT}. Upgrade lightning-bsbs."
        )


def read_checkpoint(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The checkpoint of an `ImbalancedClassifier`, on the CPU and in the present format."""
    if not (path := Path(path).expanduser()).is_file():
        raise UsageError(f"There is no checkpoint file {path}. `bsbs fit` leaves one at checkpoints/best.ckpt.")
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # torch raises half a dozen types, by where the damage is
        raise UsageError(
            f"{path} is cut off, damaged, or not a checkpoint of tensors and plain values ({type(error).__name__})."
        ) from error
    migrate(checkpoint, str(path))
    return checkpoint


def weights_for(module: nn.Module, weights: dict[str, Any]) -> dict[str, Any]:
    """The weights under the module's own names, whether or not either side was compiled."""
    plain = {uncompiled(name): value for name, value in weights.items()}
    names = {uncompiled(name): name for name in module.state_dict()}
    if names.keys() != plain.keys():
        raise UsageError("The checkpoint is of another network, or of other members. Use the run's own settings.")
    return {names[name]: value for name, value in plain.items()}


def migrate(checkpoint: Any, name: str = "This") -> None:
    """Bring a checkpoint to the present format, in place."""
    if isinstance(checkpoint, dict) and "lightning_bsbs" in checkpoint:
        _from_format_1(checkpoint)
    if not isinstance(checkpoint, dict) or STATE not in checkpoint.get("state_dict", ()):
        raise UsageError(f"{name} is not a checkpoint of an ImbalancedClassifier.")
    require_format(checkpoint["state_dict"][STATE])


def migrated_schema(state: dict[str, Any], mix: list[float] | None = None) -> dict[str, Any]:
    """The schema in a state that has one beside its format."""
    require_format(state)
    if state["format"] > 1:
        return state["schema"]
    old, origin = state["schema"], state["schema"]["origin"]
    added: dict[str, Any] = {"vectors": []} if old["kind"] == "table" else {}
    labels = old["labels"] or {"names": [], "positive": 0}
    return {
        "labels": labels,
        "encoder": {"kind": old["kind"], "state": {} if old["kind"] == "dataset" else old["codec"] | added},
        "roles": {role: name for role, name in old["roles"].items() if name is not None},
        **{name: origin[name] for name in ("seed", "split", "fingerprint", "tuned_on")},
        "settings": None,
        "marks": torch.tensor([] if old["kind"] == "images" else origin["marks"], dtype=torch.int64),
        "complete": False,
        "val_marks": torch.zeros(0),
        "groups": torch.zeros(0),
        "usual": torch.zeros(0, 0),
        "mix": torch.tensor(mix or [1 / len(labels["names"]) for _ in labels["names"]]),
    }


def _from_format_1(checkpoint: dict[str, Any]) -> None:
    old, weights = checkpoint.pop("lightning_bsbs"), checkpoint["state_dict"]
    design, verdict = old["design"], old["verdict"] | {"scale": weights.pop("verdict.scale").item(), "held": None}
    verdict |= {name: weights.pop(f"verdict.{name}").tolist() for name in ("offset", "bias", "rule", "prior")}
    design["in_place"] = not design.pop("copied")
    design["task"] = {name: design["task"][name] for name in ("shape", "classes", "levels", "dtype")} | {"blocks": []}
    schema = old["schema"] and migrated_schema(old, verdict["prior"])
    weights[STATE] = {"format": FORMAT, "architecture": design, "verdict": verdict, "schema": schema}
    if schema:
        checkpoint["ImbalancedDataModule"] = {"format": FORMAT, "schema": schema}
    callbacks = checkpoint.get("callbacks", {})
    if keeper := callbacks.pop("Keeper", None):
        stopping = callbacks.pop("Stopping{'monitor': 'val/brier', 'mode': 'min'}", {})
        # The loss may have been at another class mix than it would be now.
        doubtful = schema and ("weight" in schema["roles"] or schema["tuned_on"] != schema["fingerprint"])
        callbacks["BestEpoch"] = {
            "losses": [inf if doubtful else keeper["best_loss"]],
            "waited": [stopping.get("wait_count", 0)],
        }
