"""The data module: the user's options, and Lightning's loaders over a `TrainingSet`."""

import os
from collections.abc import Callable
from dataclasses import replace
from multiprocessing import get_all_start_methods, get_start_method
from pathlib import Path
from typing import Any, Self

import numpy as np
from lightning.pytorch import LightningDataModule
from lightning.pytorch.utilities import suggested_max_num_workers
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import Tensor

from lightning_bsbs import resampling, tables
from lightning_bsbs.checkpoint import FORMAT, require_format
from lightning_bsbs.data import builtin, splits
from lightning_bsbs.data.codecs import Coding
from lightning_bsbs.data.images import split_folders
from lightning_bsbs.data.rows import Loader, TensorRows
from lightning_bsbs.data.samples import Arrays, Roles
from lightning_bsbs.data.schema import Part, Schema
from lightning_bsbs.data.training_set import Settings, TrainingSet
from lightning_bsbs.decision import class_mix
from lightning_bsbs.errors import UsageError, require
from lightning_bsbs.processes import agreed_seed, world
from lightning_bsbs.selection.noise import spread_of
from lightning_bsbs.selection.sampler import MemberSampler, require_map_style

MOST_WORKERS = 8
"""These prefetch no further than a rule's lag, so the plans are those of a run without workers."""


class ImbalancedDataModule(LightningDataModule):
    """Reads, splits, encodes and resamples the data, and exposes the `sampler` that selection plans.

    Args:
        path: A table (CSV, TSV, Excel, Parquet, or from Python a DataFrame), or a folder of images.
        target: The column to predict.
        val_path: Validation rows of your own, in place of a split.
        test_path: Test rows, scored once after training.
        dataset: Built-in data in place of a path: digits, or the paper's ozone, adult, credit or mnist:DIGIT.
        image: The column of image paths, relative to the table's folder.
        group: A column, such as the patient, whose rows stay on one side of every split.
        time: A column of dates or numbers. The latest rows validate.
        gap: The time left out before the validation rows: days, a duration such as 12h, or the column's own units.
        weight: A column that says how many real rows each row stands for. Rows of weight 0 are left out.
        mix: The class shares in use, where they differ from the data's: `{label: share}`, or just the share of the
            class of interest.
        id: A column that `predict` carries through to its output.
        drop: Columns to leave out.
        categorical: Columns to read as categories, whatever they look like.
        positive: The class of interest. By default the rarest.
        val_size: The share of rows that validate. By default members cross-fit, and one network holds out a fifth.
        test_size: The share of rows kept for a test after training.
        resampler: A name such as SMOTE, with a ratio as in SMOTE:0.5, a chain as in RUS:0.1+SMOTE, a class path, or
            any object with `fit_resample`. It sees training rows only.
        interpolate: Let resamplers and noise treat an array's one-hot columns as numbers, as the paper does.
        batch_size: Rows in a step, for each member and process. By default the network's choice.
        num_workers: Processes that load images or a dataset's rows. By default up to eight for images on a GPU, and
            otherwise none.
        image_size: The side that images are resized to. By default their usual one, up to what suits the network.
        transform: torchvision transforms for all images, as objects, names or class_path and init_args.
        augment: The same for training images only. True is a small shift, and false is none.
        separator: The character between the cells of a text file, where it is ambiguous.
        decimal: The decimal mark, where it is ambiguous.
        header: The line that holds the column names, from 1, where it is ambiguous.
        sheet: The sheet of a workbook.
        encoding: The encoding of a text file that is not UTF-8.
        dayfirst: Whether 01/02/2024 is in February, where the column does not settle it.
        seed: Seeds the split, the resampling and the members. By default that of `seed_everything`.
        cache: Keep the results of slow resamplers in your cache folder.
        verbose: Print how the data was read.
    """

    def __init__(
        self,
        path: Any = None,
        target: str | None = None,
        *,
        val_path: Any = None,
        test_path: Any = None,
        dataset: str | None = None,
        image: str | None = None,
        group: str | None = None,
        time: str | None = None,
        gap: float | str | None = None,
        weight: str | None = None,
        mix: float | dict[Any, float] | None = None,
        id: str | None = None,
        drop: list[str] | str | None = None,
        categorical: list[str] | str | None = None,
        positive: str | int | float | bool | None = None,
        val_size: float | None = None,
        test_size: float = 0.0,
        resampler: Any = None,
        interpolate: bool = False,
        batch_size: int | None = None,
        num_workers: int | None = None,
        image_size: int | None = None,
        transform: Any = None,
        augment: Any = True,
        separator: str | None = None,
        decimal: str | None = None,
        header: int | None = None,
        sheet: str | None = None,
        encoding: str | None = None,
        dayfirst: bool | None = None,
        seed: int | None = None,
        cache: bool = True,
        verbose: bool = True,
    ) -> None:
        super().__init__()
        require(batch_size is None or batch_size >= 1, "--data.batch_size", batch_size, "at least 1")
        require((num_workers or 0) >= 0, "--data.num_workers", num_workers, "at least 0")
        require(path is None or dataset is None, "--data.dataset", dataset, "left out when --data.path is given")
        if resampler is not None:
            resampling.parse(resampler)
        reading = tables.Reading(separator, decimal, header, sheet, encoding, dayfirst)
        coding = Coding(reading, _names(drop), _names(categorical), None, image_size, transform, augment)
        roles = Roles(target, image, group, time, weight, id)
        self.settings = Settings(roles, coding, positive, val_size, test_size, gap, resampler, interpolate, cache, mix)
        given = {"train": path, "val": val_path, "test": test_path}
        self.given = {split: source for split, source in given.items() if source is not None}
        self.dataset, self._batch_size, self.num_workers = dataset, batch_size, num_workers
        self.seed, self.verbose = seed, verbose
        self.prepared: TrainingSet | None = None
        self._sampler: MemberSampler | None = None
        self._loaded: Schema | None = None
        self._prepared_for: object = None

    @classmethod
    def from_arrays(
        cls,
        X: Any,
        y: Any,
        *,
        val: Any = None,
        test: Any = None,
        groups: Any = None,
        weights: Any = None,
        **options: Any,
    ) -> Self:
        """From features and labels in memory. `val` and `test` are pairs `(X, y)`; `options` are the constructor's."""
        val, test = (None if pair is None else Arrays(*pair) for pair in (val, test))
        return cls(Arrays(X, y, groups, weights), val_path=val, test_path=test, **options)

    @classmethod
    def from_datasets(  # type: ignore[override]
        cls,
        train: Any,
        val: Any = None,
        test: Any = None,
        *,
        collate_fn: Callable[..., Any] | None = None,
        **options: Any,
    ) -> Self:
        """From map-style datasets, whose batches stay as they are. `options` are the constructor's."""
        for dataset in (train, val, test):
            if dataset is not None:
                require_map_style(dataset)
        data = cls(train, val_path=val, test_path=test, **options)
        data.settings = replace(data.settings, coding=replace(data.settings.coding, collate=collate_fn))
        return data

    @property
    def sampler(self) -> MemberSampler:
        """The dynamic sampler."""
        self._own()
        assert self._sampler is not None
        return self._sampler

    @property
    def batch_size(self) -> int:
        return self._batch_size or (self.prepared.request.batch_size if self.prepared else 64)

    @batch_size.setter
    def batch_size(self, size: int) -> None:
        self._batch_size = size

    def sources(self) -> dict[str, Any]:
        """What to read for "train", "val" and "test"."""
        found: dict[str, Any] = {}
        if self.dataset is not None:
            found, scale = builtin.load(self.dataset)
            self.settings = replace(self.settings, coding=replace(self.settings.coding, scale=scale))
        elif isinstance(path := self.given.get("train"), str | os.PathLike) and Path(path).expanduser().is_dir():
            found = split_folders(Path(path).expanduser())
        elif not self.given:
            raise UsageError("Name the data with --data.path: a table, or a folder of images.")
        return self.given | found | {split: source for split, source in self.given.items() if split != "train"}

    def setup(self, stage: str) -> None:
        self._loaded = None
        if stage == "fit" and (self.prepared is None or self._prepared_for is not self._module):
            self._prepare()

    def train_dataloader(self) -> Loader:
        self.sampler.batch_size = self.batch_size
        self.sampler.feature_spread, self.sampler.probe = self.feature_spread, getattr(self._module, "probe_rows", None)
        return Loader(self._own().rows, self.sampler, self._workers(self._own().real))

    def val_dataloader(self) -> Any:
        if self.trainer is None or self.trainer.state.fn == "fit":
            part = self._own().val
            return [] if part is None else self.loader(part)
        if (part := self._held_out("val")) is None:
            raise UsageError(
                "There are no validation rows, or the data has changed since. Name some with --data.val_path."
            )
        return self.loader(self._at_mix(part))

    def test_dataloader(self) -> Loader:
        if (part := self._held_out("test")) is None:
            raise UsageError(
                "The model was trained on these rows, and none that were kept for a test can be told among them. Name "
                "other rows with --data.path, or fit with --data.test_size or --data.test_path."
            )
        return self.loader(self._at_mix(part))

    def predict_dataloader(self) -> Loader:
        sources, schema, given = self.sources(), self._schema(), self.settings.roles
        named = "train" in self.given and sources["train"] is self.given["train"]
        source = sources["train"] if named else sources.get("test", sources.get("train"))
        part, doubts = schema.to_predict(source, self._coding(), given.id, given.image)
        self._say(*doubts)
        return self.loader(self._at_mix(part))

    def loader(self, part: Part, shard: bool = True) -> Loader:
        """A loader that only scores."""
        stacked = getattr(self._module, "stacked", 0)
        size = part.scoring_batch(stacked, self.batch_size) if stacked else self.batch_size
        return part.loader(size, self._workers(part), shard)

    def feature_spread(self) -> Tensor | None:
        """For rows in memory, each input feature's standard deviation in training, and 0 for a category."""
        prepared = self._own()
        if not isinstance(prepared.rows, TensorRows):
            return None
        x, levels = prepared.sample(), prepared.schema.codec.levels
        spread = x.std(0, correction=0) if self.settings.interpolate else spread_of(x)
        if levels is not None:
            spread[levels.count(0) :] = 0
        return spread

    def state_dict(self) -> dict[str, Any]:
        return {"format": FORMAT, "schema": self.prepared.schema.state_dict()} if self.prepared else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        require_format(state_dict)
        stored = Schema.from_state(state_dict["schema"])
        if self.trainer is None or self.trainer.state.fn != "fit":
            self._loaded = stored
            return
        if self.seed != stored.origin.seed or not stored.origin.matches(self._own().schema.origin):
            self.seed = stored.origin.seed
            self._prepare(earlier=stored)
        if not stored.origin.matches(self._own().schema.origin):
            raise UsageError(
                "The checkpoint is from other data, or from another split of it. Resume with the run's own "
                "config.yaml and files, or start a new run without --ckpt_path."
            )

    @property
    def _module(self) -> Any:
        return self.trainer.lightning_module if self.trainer else None

    def _own(self) -> TrainingSet:
        return self.prepared or self._prepare()

    def _prepare(self, earlier: Schema | None = None) -> TrainingSet:
        module = self._prepared_for = self._module
        self.seed = agreed_seed() if self.seed is None else self.seed  # once, so that every model gets one split
        sources = self.sources()
        if "train" not in sources:
            raise UsageError("Name the training data with --data.path.")
        settings = replace(self.settings, coding=self._coding())
        if module is not None and settings.val_size is None and not is_overridden("validation_step", module):
            settings = replace(settings, val_size=0)
        prepared = self.prepared = TrainingSet(sources, settings, self.seed, getattr(module, "request", None), earlier)
        length = max(len(member.rows) for members in prepared.rounds for member in members)
        labels = prepared.y.clip(0) if prepared.names else None
        sampler = MemberSampler(prepared.rounds[0], length, self.batch_size, labels, prepared.names)
        if self._sampler is None:
            self._sampler = sampler
        else:  # the user may hold it already
            vars(self._sampler).update(vars(sampler))
        if earlier is None:
            self._say(*prepared.schema.codec.describe(), *prepared.notes)
        return prepared

    def _schema(self) -> Schema:
        """That of the model being scored: from its checkpoint, from the module, or else this data's own."""
        return self._loaded or getattr(self._module, "schema", None) or self._own().schema

    def _held_out(self, split: str) -> Part | None:
        """The rows for `validate` or `test`: a file for just that, the fit's own part, or all of new data."""
        schema, given = self._schema(), self.settings.roles
        if self.prepared and schema is self.prepared.schema:
            return getattr(self.prepared, split)
        sources = self.sources()
        if (source := sources.get(split, sources.get("train"))) is None:
            return None
        roles = Roles(given.target or schema.roles.target, given.image or schema.roles.image, given.group)
        optional = Roles(group=schema.roles.group, weight=given.weight or schema.roles.weight)
        samples = schema.read(source, roles, self.settings.coding.reading, optional)
        part, origin = schema.encode(samples, self._coding()), schema.origin
        require(part.layout.size > 0, "The number of rows with a label", 0, "at least 1")
        self._say(*([f"Scoring {source}."] if isinstance(source, str | os.PathLike) else []))
        self._say(*samples.notes, *schema.codec.doubts(samples, part.rows, self._coding()))
        if unlabelled := np.count_nonzero(part.y < 0):
            self._say(f"{unlabelled:,} rows have no label and are left out.")
        parts, as_fitted = origin.parts, replace(part, mix=None if origin.mix is None else np.array(origin.mix))
        if part.fingerprint(len(parts)) == origin.fingerprint:
            added = part.order[part.order >= len(parts)]
            if split == "val" and (layout := splits.layout_of(parts, origin.folds)).size:
                return as_fitted.only(layout, tunes=True)
            if split == "test" and (tested := np.append(np.flatnonzero(parts == splits.TEST), added)).size:
                part = (part if len(added) else as_fitted).only(tested)
            else:
                part = replace(part, seen=True)
        tunes = split == "val" and part.fingerprint() == origin.tuned_on
        if not part.seen:
            part, notes = schema.unseen(as_fitted if tunes else part)
            self._say(*notes)
        return None if part.seen and split not in sources else replace(part, tunes=tunes and not part.seen)

    def _at_mix(self, part: Part) -> Part:
        labels, verdict = self._schema().labels, getattr(self._module, "verdict", None)
        if self.settings.mix is None or labels is None or verdict is None:
            return part
        return replace(part, mix=class_mix(self.settings.mix, verdict.prior, labels.names, labels.positive))

    def _workers(self, part: Part) -> int:
        """A GPU would wait for its images. Workers that are not forked need a guard in the user's script."""
        if self.num_workers is not None:
            return self.num_workers
        trainer = self.trainer
        if trainer is None or trainer.strategy.root_device.type != "cuda" or part.samples.kind != "images":
            return 0
        forks = (get_start_method(allow_none=True) or get_all_start_methods()[0]) == "fork"
        return min(MOST_WORKERS, suggested_max_num_workers(trainer.num_devices)) if forks else 0

    def _coding(self) -> Coding:
        return replace(self.settings.coding, double=self.trainer is not None and self.trainer.precision == "64-true")

    def _say(self, *lines: str) -> None:
        if self.verbose and lines and world()[0] == 0:
            print(*lines, sep="\n")


def _names(columns: list[str] | str | None) -> tuple[str, ...]:
    return (columns,) if isinstance(columns, str) else tuple(map(str, columns or ()))
