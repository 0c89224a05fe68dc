"""The data module: Lightning's loaders over the prepared data."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from lightning.pytorch import LightningDataModule
from lightning.pytorch.utilities import suggested_max_num_workers
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import Tensor

from lightning_bsbs import resampling
from lightning_bsbs.data.near_copies import with_near_copies
from lightning_bsbs.data.parts import FORKS, Loader, Part
from lightning_bsbs.data.pools import Pools, draw_pools
from lightning_bsbs.data.prepared import Prepared, _settings, prepare
from lightning_bsbs.data.schema import ENCODERS, Schema
from lightning_bsbs.data.sources import read_all, sources_of, to_predict
from lightning_bsbs.errors import UsageError, require
from lightning_bsbs.inputs.needs import ALL_ROWS, Appetite, Needs
from lightning_bsbs.inputs.options import DataOptions
from lightning_bsbs.inputs.rows import LazyRows, Rows, TensorRows
from lightning_bsbs.inputs.samples import Arrays, Samples
from lightning_bsbs.model.checkpoint import FORMAT, migrated_schema
from lightning_bsbs.nets import Network, Recipe
from lightning_bsbs.selection.noise import spread_of
from lightning_bsbs.selection.sampler import MemberSampler
from lightning_bsbs.support import processes
from lightning_bsbs.support.console import say

MOST_WORKERS = 8
"""These prefetch no further than a rule's lag, so the plans are those of a run without workers."""


@dataclass(eq=False, repr=False)
class ImbalancedDataModule(DataOptions, LightningDataModule):
    __doc__ = DataOptions.__doc__

    def __post_init__(self) -> None:
        LightningDataModule.__init__(self)
        super().__post_init__()
        if self.resampler is not None:
            resampling.parse(self.resampler)
        self._seed = self.seed
        self._read: tuple[Samples, dict[str, Any]] | None = None
        self._prepared: Prepared | None = None
        self._drawn: tuple[Pools, Rows, MemberSampler] | None = None
        self._scored: Schema | None = None
        self._members = self._recipes_batch = 0
        self._said: set[str] = set()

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
        cls, train: Any, val: Any = None, test: Any = None, *, collate_fn: Callable | None = None, **options: Any
    ) -> Self:
        """From map-style datasets, whose batches stay as they are. `options` are the constructor's."""
        train, val, test = (None if own is None else LazyRows(own, collate_fn) for own in (train, val, test))
        return cls(train, val_path=val, test_path=test, **options)

    # The steps before training. A module may take them itself, for its own needs; else they are taken when needed.

    def has_pictures(self, encoders: tuple[str, ...], appetite: Appetite) -> bool:
        samples, _ = self._samples(appetite)
        return ENCODERS[samples.kind].are_pictures(samples, self, Needs(encoders=encoders))

    def prepare(
        self,
        network: Network | None = None,
        folds: int = 1,
        earlier: Schema | None = None,
        encoders: tuple[str, ...] = (),
        effort: str = "normal",
        appetite: Appetite = ALL_ROWS,
    ) -> Prepared:
        """Split and encode."""
        if earlier and self.seed is None:
            self._seed = earlier.seed
        elif self._seed is None:  # once, so that every model gets one split
            self._seed = processes.agreed_seed()
        if network is None and self.trainer and not is_overridden("validation_step", self.trainer.lightning_module):
            folds = 0
        if earlier:  # a run goes on with the rows that it began with
            appetite = replace(appetite, all_for=None) if earlier.rows else Appetite("A run that began on all rows")
        needs = Needs(network, encoders, effort, self.say, appetite.rests)
        read, sources = self._samples(appetite)
        carves = self.test_size or ("val" not in sources and self.val_size != 0 and (folds or self.val_size))
        resumes_ungrouped = (
            earlier is not None
            and (earlier.rows or len(earlier.split)) == (read.census.rows if read.census else len(read))
            and earlier.settings in (None, _settings(read, sources, self, self._seed))
        )
        samples = (
            with_near_copies(read, self, needs, earlier and earlier.encoder)
            if carves and not resumes_ungrouped
            else read
        )
        self._prepared = prepare(samples, sources, self, self._seed, needs, folds, earlier)
        if read.groups is not None and samples is not read:  # later files name each group as it was declared
            schema = self._prepared.schema
            groups = np.union1d(schema.groups, read.groups[np.isin(samples.groups, schema.groups)])
            self._prepared = replace(self._prepared, schema=replace(schema, groups=groups))
        self._read = self._drawn = None
        self.say(*(note for note in self._prepared.notes if note not in self._said))
        self._said |= set(self._prepared.notes)
        return self._prepared

    def draw(self, recipe: Recipe) -> tuple[Pools, Rows, MemberSampler]:
        """Resample each member's rows."""
        prepared, names = self.prepared, self.prepared.schema.labels.names
        pools, rows = processes.once(lambda: draw_pools(prepared, recipe, self)), prepared.train.rows
        if isinstance(rows, TensorRows) and pools.synthetic:
            rows = TensorRows(np.concatenate([rows.x, *pools.synthetic]), pools.y, rows.levels)
        labels = pools.y.clip(0) if names else None
        if self.batch_size in (None, self._recipes_batch):  # the batch size finder needs a number there
            self.batch_size = self._recipes_batch = recipe.batch_size
        length = min(pools.length, recipe.epoch_rows or pools.length)
        sampler = MemberSampler(pools.rounds[0], length, self.batch_size or 1, labels, names)
        sampler.feature_spread = self._feature_spread
        self._drawn = pools, prepared.schema.encoder.augmented(rows, self), sampler
        self.say(*pools.notes)
        return self._drawn

    def score_for(self, schema: Schema | None, members: int) -> None:
        """Name the model that is to validate, test or predict."""
        self._scored, self._members = schema, members

    @property
    def prepared(self) -> Prepared:
        return self._prepared or self.prepare()

    @property
    def pools(self) -> Pools:
        return (self._drawn or self.draw(Recipe()))[0]

    @property
    def sampler(self) -> MemberSampler:
        """The dynamic sampler."""
        return (self._drawn or self.draw(Recipe()))[2]

    # Lightning's hooks

    def setup(self, stage: str) -> None:
        self.score_for(None, 0)
        if self.trainer:
            processes.join(self.trainer.world_size)
            self.dtype = "float64" if self.trainer.precision == "64-true" else "float32"
            self.device = self.trainer.strategy.root_device
        if stage == "fit":
            self._prepared = self._drawn = None

    def train_dataloader(self) -> Loader:
        _, rows, sampler = self._drawn or self.draw(Recipe())
        sampler.batch_size = self.batch_size or sampler.batch_size  # the batch size finder sets it
        return Loader(rows, sampler, self.workers(rows))

    def val_dataloader(self) -> Loader | list[Loader]:
        if self.trainer is None or self.trainer.state.fn == "fit":
            return [] if self.prepared.val is None else self._loader(self.prepared.val)
        return self._loader(self._held_out("val"))

    def test_dataloader(self) -> Loader:
        return self._loader(self._held_out("test"))

    def predict_dataloader(self) -> Loader:
        part = (self._scored or self.prepared.schema).read(to_predict(self), self, labelled=False)
        self.say(*part.notes)
        return self._loader(replace(part, notes=()))

    def state_dict(self) -> dict[str, Any]:
        return {"format": FORMAT, "schema": self._prepared.schema.state_dict()} if self._prepared else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        stored = Schema.from_state(migrated_schema(state_dict))
        if self.trainer is None or self.trainer.state.fn != "fit":
            self._scored = stored
            return
        own = (
            self._prepared if self._prepared and self._prepared.schema.matches(stored) else self.prepare(earlier=stored)
        )
        if not own.schema.matches(stored):
            raise UsageError(
                "The checkpoint is from other data, or from another split of it. Resume with the run's own "
                "config.yaml and files, or start a new run without --ckpt_path."
            )

    # Helpers

    def workers(self, rows: Rows) -> int:
        """Those that are not forked would need a guard in the user's script, so by default there are none then."""
        if self.num_workers is not None:
            return self.num_workers
        if not (rows.slow and self.trainer and self.trainer.strategy.root_device.type == "cuda" and FORKS):
            return 0
        return min(MOST_WORKERS, suggested_max_num_workers(self.trainer.num_devices))

    def say(self, *lines: str) -> None:
        if self.verbose and (self.trainer is None or self.trainer.is_global_zero):
            say(*lines)

    def _samples(self, appetite: Appetite) -> tuple[Samples, dict[str, Any]]:
        if self._read is None:
            self._read = read_all(self, appetite.all_for)
        return self._read

    def _loader(self, part: Part) -> Loader:
        return part.loader(self.batch_size or Recipe.batch_size, self._members, self.workers(part.rows), shard=True)

    def _held_out(self, split: str) -> Part:
        """The rows for `validate` or `test`: the fit's own part, a file for just that, or all of new data."""
        schema, sources = self._scored or self.prepared.schema, sources_of(self)
        source, part = sources.get(split, sources.get("train")), None
        if self._prepared and self._prepared.schema.matches(schema):
            part = self._prepared.val if split == "val" else self._prepared.test
        elif source is not None:
            part = schema.read(source, self)
            require(part.layout.size > 0, "The number of rows with a label", 0, "at least 1")
            part = schema.held_out(part, validates=split == "val")
            self.say(*([f"Scoring {source}."] if isinstance(source, str | os.PathLike) else []), *part.notes)
        if not part or (part.seen and split not in sources):  # training rows are scored only on request
            raise UsageError(
                f"The model was trained on these rows, and none of them were held out for that. Name other rows with "
                f"--data.path, or fit with --data.{split}_size or --data.{split}_path."
            )
        return part

    def _feature_spread(self) -> Tensor | None:
        """For rows in memory, each input feature's standard deviation in training, and 0 for a category."""
        if not self.prepared.schema.encoder.in_memory:
            return None
        x, levels = self.prepared.sample(), self.prepared.schema.encoder.levels
        spread = x.std(0, correction=0) if self.interpolate else spread_of(x)
        if levels is not None:
            spread[levels.count(0) :] = 0
        return spread
