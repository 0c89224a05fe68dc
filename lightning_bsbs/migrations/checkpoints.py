"""Checkpoints of earlier releases: format 1 is that of 0.1.0, and format 2 that of 0.2.0.

Each step turns plain values into plain values, and uses no class of the package, so that those can change freely.
The quoted keys keep the names that those releases stored.
"""

from math import inf
from typing import Any

import torch

from lightning_bsbs.errors import UsageError

FORMAT = 3
STATE = "_extra_state"
"""Where a module's `state_dict` has all of the predictor but its weights."""


def require_format(state: dict[str, Any]) -> None:
    """Refuse a state of a later release."""
    if state["format"] > FORMAT:
        raise UsageError(
            f"The checkpoint has format {state['format']}; this release reads up to {FORMAT}. Upgrade lightning-bsbs."
        )


def migrate(checkpoint: Any, name: str = "This") -> None:
    """Bring a checkpoint to the present format, in place."""
    if isinstance(checkpoint, dict) and "lightning_bsbs" in checkpoint:
        _from_format_1(checkpoint)
    if not isinstance(checkpoint, dict) or STATE not in checkpoint.get("state_dict", ()):
        raise UsageError(f"{name} is not a checkpoint of an ImbalancedClassifier.")
    for key in checkpoint.keys() & {"state_dict", "current_model_state"}:  # weight averaging stores the second
        checkpoint[key] = migrated_weights(checkpoint[key])


def migrated_weights(weights: dict[str, Any]) -> dict[str, Any]:
    """A classifier's `state_dict` in the present format."""
    if not (state := weights.get(STATE)):
        return weights
    require_format(state)
    if state["format"] == FORMAT:
        return weights
    return {name.replace(".tallies.", ".target_encoder."): value for name, value in weights.items()} | {
        STATE: {
            "format": FORMAT,
            "architecture": _architecture(state["architecture"]),
            "calibrator": state["verdict"],
            "fitted": state["schema"] and migrated_data(state),
        }
    }


def migrated_data(state: dict[str, Any]) -> dict[str, Any]:
    """The state of the `FittedData` in a classifier's or a data module's state, in the present format."""
    require_format(state)
    if state["format"] == FORMAT:
        return state["fitted"]
    return _fitted_data(_data_of_format_1(state["schema"]) if state["format"] == 1 else state["schema"])


# From format 2 to format 3


def _architecture(old: dict[str, Any]) -> dict[str, Any]:
    """A format 2 architecture in format 3."""
    new = {name: value for name, value in old.items() if name != "task"}
    new["summary"] = {"cardinalities" if name == "levels" else name: value for name, value in old["task"].items()}
    if (network := old["network"]) and network["class_path"] == "Tuned":
        frozen = _architecture(network["init_args"]["frozen"])
        new["network"] = network | {"init_args": network["init_args"] | {"frozen": frozen}}
    return new


def _fitted_data(data: dict[str, Any]) -> dict[str, Any]:
    """The state of a `FittedData`, from what format 2 stored under "schema"."""
    roles, rows = data["roles"], data.get("rows")
    record = {
        **{name: data[name] for name in ("seed", "settings", "split", "groups", "complete")},
        "checksum": data["fingerprint"],
        "row_hashes": data["marks"],
        "val_hashes": data["val_marks"],
        "val_checksum": data["tuned_on"],
        "group_column": roles.get("group"),
        "known_groups_validate": "group" not in roles or "time" in roles,
        "subsample": {name: data[name] for name in ("rows", "places", "stands_for")} if rows else None,
    }
    return {
        "encoder": _encoder(data["encoder"]["kind"], data["encoder"]["state"]),
        "target": data["labels"] | {"mix": data["mix"].tolist(), "weighted": data.get("weighted", False)},
        "record": record,
        "roles": roles,
        "id_columns": [],
        "usual": data["usual"],
    }


def _encoder(kind: str, state: dict[str, Any]) -> dict[str, Any]:
    """The state of an `Encoder`. Format 2 had a class for each kind of source, and listed texts and images apart."""
    if kind == "raw":
        return _encoder(state["kind"], state["state"]) | {"with_items": True}
    if kind not in ("table", "photos"):
        return {"columns": [{"kind": "pixels" if kind == "images" else kind, "name": "x", "note": kind, **state}]}
    grams = {own["name"]: own for method, own in state["vectors"] if method == "ngrams"}
    columns = [
        feature | {"kind": feature["kind"] or "left out"} | grams.get(feature["name"], {})
        for feature in state["encoder"]["features"]
    ]
    columns += [
        {"kind": method, "note": own["backbone"]["name"], **own}
        for method, own in state["vectors"]
        if method != "ngrams"
    ]
    return {"columns": columns, "one_hot": not state["codes"]}


# From format 1 to format 2


def _from_format_1(checkpoint: dict[str, Any]) -> None:
    """Bring a checkpoint of format 1 to format 2, in place."""
    old, weights = checkpoint.pop("lightning_bsbs"), checkpoint["state_dict"]
    design, calibrator = old["design"], old["verdict"] | {"scale": weights.pop("verdict.scale").item(), "held": None}
    calibrator |= {name: weights.pop(f"verdict.{name}").tolist() for name in ("offset", "bias", "rule", "prior")}
    design["in_place"] = not design.pop("copied")
    design["task"] = {name: design["task"][name] for name in ("shape", "classes", "levels", "dtype")} | {"blocks": []}
    data = old["schema"] and _data_of_format_1(old["schema"], calibrator["prior"])
    weights[STATE] = {"format": 2, "architecture": design, "verdict": calibrator, "schema": data}
    if data:
        checkpoint["ImbalancedDataModule"] = {"format": 2, "schema": data}
    callbacks = checkpoint.get("callbacks", {})
    if keeper := callbacks.pop("Keeper", None):
        stopping = callbacks.pop("Stopping{'monitor': 'val/brier', 'mode': 'min'}", {})
        # The loss may have been at another class mix than it would be now.
        doubtful = data and ("weight" in data["roles"] or data["tuned_on"] != data["fingerprint"])
        callbacks["BestEpoch"] = {
            "losses": [inf if doubtful else keeper["best_loss"]],
            "waited": [stopping.get("wait_count", 0)],
        }


def _data_of_format_1(old: dict[str, Any], mix: list[float] | None = None) -> dict[str, Any]:
    """What format 1 stored of the data, in format 2."""
    origin = old["origin"]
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
