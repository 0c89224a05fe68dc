"""Finding the inputs and the label in datasets and batches that users made."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import ConcatDataset, Subset, TensorDataset

from lightning_bsbs.errors import UsageError

LABEL_KEYS = ("y", "label", "labels", "target", "targets")


def inputs_and_label(item: Any) -> tuple[Any, Any]:
    """Split a row or a batch that is `(inputs, label, ...)` or a dict. The label is None where there is none."""
    if isinstance(item, tuple | list):
        return item[0], item[1] if len(item) > 1 else None
    if isinstance(item, Mapping):
        label = next((name for name in LABEL_KEYS if name in item), None)
        others = [value for name, value in item.items() if name != label]
        inputs = first_floats(others)
        return others[0] if inputs is None else inputs, item.get(label)
    return item, None


def first_floats(batch: Any) -> Tensor | None:
    """The first floating-point tensor in a batch of any nesting."""
    if isinstance(batch, Tensor):
        return batch if batch.is_floating_point() else None
    if isinstance(batch, str | bytes) or not isinstance(batch, Mapping | Sequence):
        return None
    parts = batch.values() if isinstance(batch, Mapping) else batch
    return next((found for part in parts if (found := first_floats(part)) is not None), None)


def listed_labels(dataset: Any) -> np.ndarray | None:
    """Each row's class, where the dataset tells them without loading a row."""
    if isinstance(dataset, Subset):
        labels = listed_labels(dataset.dataset)
        return None if labels is None else labels[np.asarray(dataset.indices)]
    if isinstance(dataset, ConcatDataset):
        parts = [listed_labels(part) for part in dataset.datasets]
        return None if any(part is None for part in parts) else np.concatenate(parts)  # type: ignore[arg-type]
    if isinstance(dataset, TensorDataset):
        listed = dataset.tensors[1] if len(dataset.tensors) > 1 else None
    else:
        listed = None if getattr(dataset, "target_transform", None) else getattr(dataset, "targets", None)
    if isinstance(listed, Tensor):
        listed = listed.detach().cpu() if not listed.is_floating_point() else listed.detach().cpu().double()
    elif not isinstance(listed, np.ndarray) and not (isinstance(listed, list) and np.isscalar(listed[0])):
        return None
    labels = np.asarray(listed)
    whole = labels.dtype.kind in "biu" or (labels.dtype.kind == "f" and np.isin(labels, (0, 1)).all())
    return labels.astype(np.int64) if whole and labels.shape == (len(dataset),) else None


def inputs_in_memory(dataset: Any) -> np.ndarray | None:
    """Each row's inputs, where the dataset holds them as one tensor."""
    if isinstance(dataset, Subset):
        inputs = inputs_in_memory(dataset.dataset)
        return None if inputs is None else inputs[np.asarray(dataset.indices)]
    return dataset.tensors[0].detach().cpu().float().numpy() if isinstance(dataset, TensorDataset) else None


def labels_of(dataset: Any) -> np.ndarray:
    """Each row's class, loading every row if that is the only way."""
    labels = listed_labels(dataset)
    if labels is not None:
        return labels
    found = [inputs_and_label(dataset[index])[1] for index in range(len(dataset))]
    for index, label in enumerate(found):
        if np.ndim(label) != 0 or isinstance(label, str | None) or label != int(label):
            raise UsageError(
                f"Row {index} of the dataset has the label {label!r}. A row must be (inputs, class number), or a dict "
                f"with the class number under one of {', '.join(LABEL_KEYS)}. Multi-label targets are not supported."
            )
    return np.array([int(label) for label in found])
