"""What the user says about the data."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import torch
from pandas.api.types import is_list_like

from lightning_bsbs import specs
from lightning_bsbs.errors import NoEffect, require
from lightning_bsbs.read.layout import name_key
from lightning_bsbs.read.reading import Reading
from lightning_bsbs.support.processes import world

ROLES = ("target", "image", "group", "time", "weight", "id")
"""The options that name a column which is no feature."""
IMAGE_OPTIONS, COLUMN_OPTIONS = ("image_size", "transform", "augment"), ("drop", "categorical", "text")
READING = ("separator", "decimal", "header", "sheet", "encoding", "dayfirst")
PREDICTING = ("id", "carry", "image", "mix", "transform", "history", *READING)
"""The options that count at prediction."""


@dataclass(frozen=True)
class ArraySource:
    """Features and labels in memory."""

    x: Any
    y: Any = None
    groups: Any = None
    weights: Any = None
    scale: Literal["standard", "minmax"] | None = None


@dataclass(eq=False, repr=False)
class DataOptions:
    """The data, and how to read, split and resample it.

    Args:
        path: A table (CSV, TSV, Excel, Parquet, JSON Lines, a folder or pattern of parts, or from Python a pandas,
            polars or Arrow table, a dict or a list of records), or a folder of images.
        target: The column to predict, which may hold lists of labels; or a list with a yes/no column for each label.
        label_separator: What stands between the labels, where a cell of the target has several.
        val_path: Validation rows of your own, in place of a split.
        test_path: Test rows, scored once after training.
        dataset: Built-in data in place of a path: digits, or the paper's ozone, adult, credit or mnist:DIGIT.
        image: The column of image paths, relative to the table's folder.
        group: A column, such as the patient, whose rows stay on one side of every split.
        time: A column of dates or numbers, so that scores come from rows that are later than those trained on. By
            default one is looked for, and used if later rows prove harder than shuffled ones. none turns that off.
        gap: The time left out before the validation rows: days, a duration such as 12h, or the column's own units.
        entity: Columns, such as the card, whose earlier rows count. They need a `time`. Beside a `group`, the split is
            by group, and the time only orders each entity's rows.
        delay: How long after a row its label is known, written as `gap` is. Without it, no earlier label is used.
        history: A table of earlier rows, with labels where they are known. none says that the data brings its own.
        weight: A column that says how many real rows each row stands for. Rows of weight 0 are left out.
        mix: The class shares in use, where they differ from the data's: `{label: share}`, or just the share of the
            class of interest.
        id: A column that names the rows. It is no feature, and `predict` carries it through to its output.
        carry: More columns for `predict` to carry through, features or not. True means all.
        slices: Columns, features or not, for whose subgroups `fit`, `validate` and `test` also give scores.
        drop: Columns to leave out.
        categorical: Columns to read as categories, whatever they look like.
        text: Columns to read as free text, whatever they look like.
        positive: The class of interest. By default the rarest.
        val_size: The share of rows that validate. By default members cross-fit, and one network holds out a fifth.
        test_size: The share of rows kept for a test after training.
        resampler: A name such as SMOTE, with a ratio as in SMOTE:0.5, a chain as in RUS:0.1+SMOTE, a class path, or
            any object with `fit_resample`. It sees training rows only.
        interpolate: Let resamplers and noise treat an array's one-hot columns as numbers, as the paper does.
        batch_size: Rows in a step, for each member and process. By default the network's choice.
        num_workers: Processes that load images or a dataset's rows. By default up to eight for images on a GPU, and
            otherwise none.
        image_size: The side that images are resized to. By default what suits the encoder or the network.
        transform: torchvision transforms for all images, as objects, names or class_path and init_args.
        augment: Transforms for training images only. True is a small shift, and false is none.
        separator: The character between the cells of a text file, where it is ambiguous.
        decimal: The decimal mark, where it is ambiguous.
        header: The line that holds the column names, from 1, where it is ambiguous.
        sheet: The sheet of a workbook.
        encoding: The encoding of a text file that is not UTF-8.
        dayfirst: Whether 01/02/2024 is in February, where the column does not settle it.
        seed: Seeds the split, the resampling and the members. By default that of `seed_everything`.
        cache: Keep the results of slow resamplers, and encoded texts and images, in your cache folder.
        verbose: Print how the data was read.
    """

    path: Any = None
    target: str | list[str] | None = None
    _: KW_ONLY
    label_separator: str | None = None
    val_path: Any = None
    test_path: Any = None
    dataset: str | None = None
    image: str | None = None
    group: str | None = None
    time: str | None = None
    gap: float | str | None = None
    entity: list[str] | str | None = None
    delay: float | str | None = None
    history: Any = None
    weight: str | None = None
    mix: float | dict[Any, float] | None = None
    id: str | None = None
    carry: bool | list[str] | str | None = None
    slices: list[str] | str | None = None
    drop: list[str] | str | None = None
    categorical: list[str] | str | None = None
    text: list[str] | str | None = None
    positive: str | int | float | bool | None = None
    val_size: float | None = None
    test_size: float = 0.0
    resampler: Any = None
    interpolate: bool = False
    batch_size: int | None = None
    num_workers: int | None = None
    image_size: int | None = None
    transform: Any = None
    augment: Any = True
    separator: str | None = None
    decimal: str | None = None
    header: int | None = None
    sheet: str | None = None
    encoding: str | None = None
    dayfirst: bool | None = None
    seed: int | None = None
    cache: bool = True
    verbose: bool = True

    reasons = 0
    """Set by `predict`, which then needs the rows' cells."""
    dtype, device = "float32", torch.device("cpu")

    def __post_init__(self) -> None:
        for name in ("batch_size", "num_workers", "image_size", "seed", "val_size", "test_size", "gap", "delay"):
            setattr(self, name, specs.builtin(getattr(self, name)))
        if self.target is not None and not isinstance(self.target, str) and is_list_like(self.target):
            names = list(map(str, self.target))
            require(0 < len(names) == len(set(names)), "--data.target", names, "one or more different columns")
            self.target = names if len(names) > 1 else names[0]
        require(self.label_separator != "", "--data.label_separator", "", "one or more characters, such as '|'")
        require(self.batch_size is None or self.batch_size >= 1, "--data.batch_size", self.batch_size, "at least 1")
        require((self.num_workers or 0) >= 0, "--data.num_workers", self.num_workers, "at least 0")
        for name, share in (("val_size", self.val_size or 0), ("test_size", self.test_size)):
            require(0 <= share < 1, f"--data.{name}", share, "a share of the rows, at least 0 and below 1")
        require(
            self.path is None or self.dataset is None, "--data.dataset", self.dataset, "left out beside --data.path"
        )
        self.refuse(["gap"] if "time" not in self.roles else [], "without --data.time")
        self.refuse([] if self.entity else ["delay"], "without --data.entity")
        timed = self.time is not None and not self.timeless
        require(timed or not self.entity, "--data.time", self.time, "the column that orders the rows of --data.entity")
        given = {name: getattr(self, name) for name in READING}
        self.reading = Reading(**given, dropped=tuple(possible_columns(self.drop)))

    @property
    def roles(self) -> dict[str, Any]:
        """The column that the user named for each of the `ROLES` that has one. The target may have a list of them."""
        return {
            role: name
            for role in ROLES
            if (name := getattr(self, role)) is not None and (role != "time" or not (self.timeless or self.own_clocks))
        }

    @property
    def own_clocks(self) -> bool:
        """Whether the time only orders each entity's rows, and the split is by group."""
        return bool(self.entity) and (
            self.group is not None or (isinstance(self.path, ArraySource) and self.path.groups is not None)
        )

    @property
    def timeless(self) -> bool:
        """Whether the user has said that no column dates the rows."""
        return str(self.time).casefold() == "none" and self.time is not None

    @property
    def verbatim(self) -> list[str]:
        """The features to read as they were typed."""
        return [*possible_columns(self.categorical), *possible_columns(self.text), *possible_columns(self.entity)]

    def label(self, text: str) -> str | None:
        """The text as a progress bar's label, or None for no bar: when quiet, or on any process but the first."""
        return text if self.verbose and world()[0] == 0 else None

    def refuse(self, names: Iterable[str], reason: str) -> None:
        """Stop if any of these options is set, since it would be ignored."""
        for name in names:
            if (value := getattr(self, name)) is not None and (
                (default := getattr(DataOptions, name)) is None or value != default
            ):
                raise NoEffect(f"--data.{name}", reason)


def columns_in(present: Iterable[str], option: list[str] | str | None) -> list[str]:
    """The columns that an option names. A name that is no column's may be several, with commas between them."""
    keys = set(map(name_key, present))
    names = map(str, specs.as_list(option))
    return [part for name in names for part in ([name] if name_key(name) in keys else name.split(","))]


def possible_columns(option: list[str] | str | None) -> list[str]:
    """Every column name that an option may mean, before the table is read: each name, whole and split at commas."""
    return [part for name in map(str, specs.as_list(option)) for part in (name, *name.split(","))]
