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
from lightning_bsbs.columns.needs import Needs
from lightning_bsbs.data.fitted import FittedData
from lightning_bsbs.data.held_out import held_out_rows
from lightning_bsbs.data.loader import FORKS, Loader, scoring_loader
from lightning_bsbs.data.new_rows import read_rows
from lightning_bsbs.data.pools import Pools, draw_pools
from lightning_bsbs.data.prepared import Prepared, prepare
from lightning_bsbs.data.rows import Rows
from lightning_bsbs.data.sources import read_all, sources_of, to_predict
from lightning_bsbs.data.summary import sample_inputs
from lightning_bsbs.errors import UsageError
from lightning_bsbs.migrations.checkpoints import FORMAT, migrated_data
from lightning_bsbs.nets import Recipe
from lightning_bsbs.read.datasets import BatchedDataset
from lightning_bsbs.read.options import ArraySource, DataOptions
from lightning_bsbs.read.table import Table
from lightning_bsbs.selection.noise import spread_of
from lightning_bsbs.selection.sampler import MemberSampler
from lightning_bsbs.support import processes
from lightning_bsbs.support.console import say

MOST_WORKERS = 8
"""The most loader workers by default. So few prefetch no further than a rule's lag, and change no plan."""


@dataclass(eq=False, repr=False)
class ImbalancedDataModule(DataOptions, LightningDataModule):
    __doc__ = DataOptions.__doc__

    def __post_init__(self) -> None:
        LightningDataModule.__init__(self)
        super().__post_init__()
        if self.resampler is not None:
            resampling.parse(self.resampler)
        self._seed = self.seed
        self._read: tuple[Table, dict[str, Any]] | None = None
        self._prepared: Prepared | None = None
        self._drawn: tuple[Pools, Rows, MemberSampler] | None = None
        self._scored: FittedData | None = None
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
        """A data module of arrays. `val` and `test` are pairs `(X, y)`; `options` are the constructor's."""
        val, test = (None if pair is None else ArraySource(*pair) for pair in (val, test))
        return cls(ArraySource(X, y, groups, weights), val_path=val, test_path=test, **options)

    @classmethod
    def from_datasets(  # type: ignore[override]
        cls, train: Any, val: Any = None, test: Any = None, *, collate_fn: Callable | None = None, **options: Any
    ) -> Self:
        """A data module of map-style datasets, whose batches stay as they are. `options` are the constructor's."""
        train, val, test = (None if own is None else BatchedDataset(own, collate_fn) for own in (train, val, test))
        return cls(train, val_path=val, test_path=test, **options)

    # The steps before training. A module may take them itself, for its own needs; else they are taken when needed.

    def read(self, needs: Needs, earlier: FittedData | None = None) -> tuple[Table, dict[str, Any]]:
        """The training table, and the sources of all parts."""
        if self._read is None:
            self._read = read_all(self, needs.all_rows_for, earlier.history if earlier else None)
        return self._read

    def prepare(self, needs: Needs | None = None, earlier: FittedData | None = None) -> Prepared:
        """Split and encode the data for a model's `needs`. A continued run brings what it fitted `earlier`."""
        needs = replace(needs or Needs(), say=self.say)
        if earlier and self.seed is None:
            self._seed = earlier.record.seed
        elif self._seed is None:  # once, so that every model gets one split
            self._seed = processes.agreed_seed()
        if not needs.network and self.trainer and not is_overridden("validation_step", self.trainer.lightning_module):
            needs = replace(needs, folds=0)
        if earlier and earlier.record.subsample:  # a run goes on with the rows that it began with
            needs = replace(needs, all_rows_for=None)
        elif earlier:
            needs = replace(needs, all_rows_for="A run that began on all rows", rests=False)
        self._prepared = prepare(*self.read(needs, earlier), self, needs, self._seed, earlier)
        self._read = self._drawn = None
        self.say(*(note for note in self._prepared.notes if note not in self._said))
        self._said |= set(self._prepared.notes)
        return self._prepared

    def draw(self, recipe: Recipe) -> tuple[Pools, Rows, MemberSampler]:
        """Resample each member's rows. Returns their pools, the real and synthetic rows, and the sampler."""
        prepared, names = self.prepared, self.prepared.fitted.target.classes
        pools, rows = processes.on_rank_zero(lambda: draw_pools(prepared, recipe, self)), prepared.train
        if pools.synthetic:
            rows = replace(rows, features=np.concatenate([rows.matrix, *pools.synthetic]), y=pools.y)
        if rows.dataset is not None and rows.encoder.standalone:
            rows = replace(rows, dataset=rows.encoder.standalone.augmented(rows.dataset, self))
        labels = pools.y.clip(0) if names else None
        if self.batch_size in (None, self._recipes_batch):  # the batch size finder needs a number there
            self.batch_size = self._recipes_batch = recipe.batch_size
        length = min(pools.length, recipe.max_epoch_rows or pools.length)
        sampler = MemberSampler(pools.rounds[0], length, self.batch_size or 1, labels, names)
        sampler.feature_spread = self._feature_spread
        self._drawn = pools, rows, sampler
        self.say(*pools.notes)
        return self._drawn

    def score_for(self, fitted: FittedData | None, members: int) -> None:
        """Set the fitted data and the number of members of the model that is to validate, test or predict."""
        self._scored, self._members = fitted, members

    @property
    def prepared(self) -> Prepared:
        return self._prepared or self.prepare()

    @property
    def pools(self) -> Pools:
        return (self._drawn or self.draw(Recipe()))[0]

    @property
    def sampler(self) -> MemberSampler:
        """The training sampler, which follows the plans of the selection rule."""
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
        part = read_rows(to_predict(self), self._scored or self.prepared.fitted, self, labelled=False)
        self.say(*part.notes)
        return self._loader(replace(part, notes=()))

    def state_dict(self) -> dict[str, Any]:
        return {"format": FORMAT, "fitted": self._prepared.fitted.state_dict()} if self._prepared else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        stored = FittedData.from_state(migrated_data(state_dict))
        if self.trainer is None or self.trainer.state.fn != "fit":
            self._scored = stored
            return
        own = (
            self._prepared
            if self._prepared and self._prepared.fitted.record.matches(stored.record)
            else self.prepare(earlier=stored)
        )
        if not own.fitted.record.matches(stored.record):
            raise UsageError(
                "The checkpoint is from other data, or from another split of it. Resume with the run's own "
                "config.yaml and files, or start a new run without --ckpt_path."
            )

    # Helpers

    def workers(self, rows: Rows) -> int:
        """The number of loader workers. By default 0 without fork, since the user's script would need a guard."""
        if self.num_workers is not None:
            return self.num_workers
        if not (rows.slow and self.trainer and self.trainer.strategy.root_device.type == "cuda" and FORKS):
            return 0
        return min(MOST_WORKERS, suggested_max_num_workers(self.trainer.num_devices))

    def say(self, *lines: str) -> None:
        if self.verbose and (self.trainer is None or self.trainer.is_global_zero):
            say(*lines)

    def _loader(self, part: Rows) -> Loader:
        return scoring_loader(part, self.batch_size or Recipe.batch_size, self._members, self.workers(part), shard=True)

    def _held_out(self, split: str) -> Rows:
        """The rows for `validate` or `test`: the fit's own part, a file for just that, or all of new data."""
        fitted, sources = self._scored or self.prepared.fitted, sources_of(self)
        source, part = sources.get(split, sources.get("train")), None
        if self._prepared and self._prepared.fitted.record.matches(fitted.record):
            part = self._prepared.val if split == "val" else self._prepared.test
        elif source is not None:
            part = held_out_rows(source, sources, fitted, self, validates=split == "val")
            self.say(*([f"Scoring {source}."] if isinstance(source, str | os.PathLike) else []), *part.notes)
        if not part or (part.seen and split not in sources):  # training rows are scored only on request
            raise UsageError(
                f"The model was trained on these rows, and none of them were held out for that. Name other rows with "
                f"--data.path, or fit with --data.{split}_size or --data.{split}_path."
            )
        return part

    def _feature_spread(self) -> Tensor | None:
        """For rows in memory, each input feature's standard deviation in training, and 0 for a category."""
        if not self.prepared.train.in_memory:
            return None
        x, cardinalities = sample_inputs(self.prepared.train), self.prepared.fitted.encoder.cardinalities
        spread = x.std(0, correction=0) if self.interpolate else spread_of(x)
        if cardinalities:
            spread[cardinalities.count(0) :] = 0
        return spread
