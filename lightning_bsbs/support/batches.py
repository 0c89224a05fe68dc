"""Fetching from datasets that users made, and finding the inputs and the label in their rows and batches."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import ConcatDataset, Subset, TensorDataset, default_collate, default_convert

from lightning_bsbs.errors import UsageError

LABEL_KEYS = ("y", "label", "labels", "target", "targets")
LABELS_AT_ONCE = 64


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
        return None if any(part is None for part in parts) else np.concatenate(parts)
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


def holds_tensors(dataset: Any) -> bool:
    """Whether a dataset's rows are plain slices of tensors. A subclass may do anything to them."""
    if type(dataset) is Subset:
        return holds_tensors(dataset.dataset)
    if type(dataset) is ConcatDataset:
        parts = [part for part in dataset.datasets if len(part)]  # type: ignore[arg-type]
        return all(map(holds_tensors, parts)) and len({tuple(one.shape for one in part[0]) for part in parts}) == 1
    return type(dataset) is TensorDataset and all(one.layout == torch.strided for one in dataset.tensors)


def gather(dataset: Any, rows: np.ndarray) -> list[Tensor]:
    """The batch that `default_collate` makes of these rows of a dataset that `holds_tensors`, in one step."""
    if isinstance(dataset, Subset):
        own = dataset.indices.cpu().numpy() if isinstance(dataset.indices, Tensor) else dataset.indices
        rows = own[rows] if isinstance(own, np.ndarray) else np.array([own[row] for row in rows.tolist()])
        inner: Any = dataset.dataset
        return gather(inner, np.where(rows < 0, rows + len(inner), rows))
    if isinstance(dataset, ConcatDataset):
        owners, starts = np.searchsorted(dataset.cumulative_sizes, rows, "right"), [0, *dataset.cumulative_sizes]
        parts = [gather(dataset.datasets[one], rows[owners == one] - starts[one]) for one in np.unique(owners)]
        return _take([torch.cat(own) for own in zip(*parts, strict=True)], owners.argsort(kind="stable").argsort())
    return _take(dataset.tensors, rows)


def _take(tensors: Sequence[Tensor], rows: np.ndarray) -> list[Tensor]:
    index = torch.from_numpy(rows.astype(np.int64))
    return [one.index_select(0, index.to(one.device)) for one in tensors]


class Fetcher:
    """Loads several rows of any dataset, through its `__getitems__` where that gives rows or a batch of tensors."""

    def __init__(self, dataset: Any) -> None:
        self.dataset, self.several = dataset, getattr(dataset, "__getitems__", None)
        one = self.several([0]) if self.several else None
        self.lists = isinstance(one, list | tuple) and len(one) == 1
        self.whole = not self.lists and all(isinstance(part, Tensor | np.ndarray) for part in inputs_and_label(one))

    def batch(self, rows: list[int], collate: Callable[[Any], Any]) -> Any:
        if self.several and collate is not default_collate:  # as a `DataLoader` does
            return collate(self.several(rows))
        return default_convert(self._load(rows)) if self.whole else collate(self._load(rows))

    def labels(self, rows: list[int]) -> list[Any]:
        loaded = self._load(rows)
        return inputs_and_label(loaded)[1].tolist() if self.whole else [inputs_and_label(row)[1] for row in loaded]

    def _load(self, rows: list[int]) -> Any:
        return self.dataset.__getitems__(rows) if self.lists or self.whole else [self.dataset[row] for row in rows]


def labels_of(dataset: Any) -> np.ndarray:
    """Each row's class, loading every row if that is the only way."""
    labels = listed_labels(dataset)
    if labels is not None:
        return labels
    fetcher, rows = Fetcher(dataset), list(range(len(dataset)))
    found = [label for low in rows[::LABELS_AT_ONCE] for label in fetcher.labels(rows[low : low + LABELS_AT_ONCE])]
    for index, label in enumerate(found):
        if np.ndim(label) != 0 or isinstance(label, str | None) or label != int(label):
            raise UsageError(
                f"Row {index} of the dataset has the label {label!r}. A row must be (inputs, class number), or a dict "
                f"with the class number under one of {', '.join(LABEL_KEYS)}. Several labels need a table or arrays."
            )
    return np.array([int(label) for label in found])
