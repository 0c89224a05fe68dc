"""Near copies, such as several shots of one object or texts from one template, as groups that a split keeps whole."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from lightning_bsbs.columns.encoder import Encoder
from lightning_bsbs.columns.kinds.inspection import photo_column
from lightning_bsbs.columns.kinds.photo import Photo
from lightning_bsbs.columns.kinds.text import is_free_text
from lightning_bsbs.columns.needs import Needs
from lightning_bsbs.data.near_copies import sketches
from lightning_bsbs.data.near_copies.clusters import APART, FAR_APART, FEW, clusters
from lightning_bsbs.data.sources import read_labels
from lightning_bsbs.nets.base import FOLDS
from lightning_bsbs.read import image_hashes
from lightning_bsbs.read.image_files import gain_for
from lightning_bsbs.read.image_hashes import is_placeholder
from lightning_bsbs.read.layout import name_key
from lightning_bsbs.read.options import DataOptions, columns_in
from lightning_bsbs.read.table import Table
from lightning_bsbs.read.text import texts_of
from lightning_bsbs.support.processes import on_rank_zero

CHAINED = 1 / 50
"""No group outgrows a fold, and sets that only overlap are chained into no more than this share of the rows."""


class View(NamedTuple):
    """One way to compare rows."""

    vectors: np.ndarray
    """A vector for each distinct image or text."""
    codes: np.ndarray
    """The index of each row's vector, or -1 where the row is tied to none."""
    ties_equals: bool
    """Whether rows with the same image or text are tied even if nothing else is like it."""


def with_near_copies(table: Table, options: DataOptions, needs: Needs, earlier: Encoder | None = None) -> Table:
    """The table with each set of near copies in one of their `groups`, which hold any declared ones whole.

    Rows in time stay as they are: later rows that resemble earlier ones are what the model will meet.

    Args:
        earlier: The encoder of a model whose training continues, so that the same sets are found again.
    """
    texts = _text_columns(table, options, needs)
    if table.times is not None or table.preset is not None or not (texts or table.kind == "images"):
        return table
    if not (texts or earlier):  # before the default encoder is fetched and reads every image
        needs.refuse_text_encoders()
    target, labels = read_labels(table, None, options, needed=True)
    y = target.classes_of(labels)
    rows = np.flatnonzero(table.in_use(y))
    before = np.arange(len(table)) if table.groups is None else table.groups
    units, names = pd.factorize(before[rows])

    def search() -> np.ndarray:
        views = list(_image_views(table.take(rows), options, needs, earlier)) if table.kind == "images" else []
        if texts:
            views.append(_text_view([column.iloc[rows] for column in texts]))
        # One false link joins two whole groups, so those that were declared take stronger evidence.
        return _grouped(views, units, y[rows], APART if options.group is None else FAR_APART)

    joined = on_rank_zero(search)  # so that every process has the same split
    tied = np.isin(joined, joined[joined != units])
    if not tied.any():
        return table
    groups = before.copy()
    groups[rows] = names[joined]
    sets = len(np.unique(joined[tied]))
    why = "are near copies" if table.groups is None else "are in groups that near copies join"
    note = f"{tied.sum():,} rows {why}, in {sets:,} set{'s' * (sets > 1)}. Each set stays on one side of every split."
    return replace(table, groups=groups, notes=(*table.notes, note))


def _grouped(views: list[View], units: np.ndarray, y: np.ndarray, apart: float) -> np.ndarray:
    """Each row's unit once near copies are joined. A cluster that is much of a class is how that class looks."""
    groups = _joined(views, units, max(FEW, len(y) // FOLDS), apart)
    if (large := _in_scarce_classes(groups, y) & (np.bincount(groups)[groups] > FEW)).any():
        groups = _split_up(groups, large, _joined(views, units, FEW, apart), units)
    of_its_class = pd.Series(y).groupby([groups, y]).transform("size").to_numpy()
    most = _in_scarce_classes(groups, y) & (of_its_class > np.maximum(1, np.bincount(y)[y] / 2))
    return _split_up(groups, most, units, units)


def _in_scarce_classes(groups: np.ndarray, y: np.ndarray) -> np.ndarray:
    """A mask of the rows of classes that have too few groups to reach every fold."""
    return pd.Series(groups).groupby(y).transform("nunique").to_numpy() < FOLDS


def _split_up(groups: np.ndarray, marked: np.ndarray, smaller: np.ndarray, units: np.ndarray) -> np.ndarray:
    """The groups, with those of the `marked` rows replaced by the `smaller` ones. Each is named by its first unit."""
    keys = np.where(np.isin(groups, groups[marked]), -1 - smaller, groups)
    return pd.Series(units).groupby(keys).transform("min").to_numpy()


def _joined(views: list[View], units: np.ndarray, most: int, apart: float) -> np.ndarray:
    """For each row, the first of the units that the views' clusters join with its own, to at `most` so many rows."""
    sizes, owner = np.bincount(units), np.arange(units.max() + 1)
    members = {unit: [unit] for unit in owner.tolist()}
    for view in views:
        rows = np.flatnonzero(view.codes >= 0)
        found = clusters(view.vectors, most, apart)
        sets = found[view.codes[rows]]
        tied = np.bincount(sets if view.ties_equals else found)[sets] > 1
        rows, sets = rows[tied], sets[tied]
        for places in pd.Series(sets).groupby(sets).indices.values():
            own = np.unique(units[rows[places]])
            parts = np.unique(owner[own]).tolist()
            whole = [unit for part in parts for unit in members[part]]
            if sizes[whole].sum() <= min(most, max(sizes[own].sum(), 2 * FEW, CHAINED * len(units))):
                owner[whole], members[parts[0]] = parts[0], whole
    return owner[units]


def _image_views(table: Table, options: DataOptions, needs: Needs, earlier: Encoder | None) -> Iterator[View]:
    """Ways to compare images: thumbnails for other exposures and mirrors, embeddings for crops and other angles."""
    originals = image_hashes.originals(image_hashes.perceptual_hashes(table.images, gain_for(table.images)))
    placeholder = (table.frame.shape[1] > 1) & is_placeholder(np.bincount(originals))[originals]
    codes, distinct = pd.factorize(np.where(placeholder, np.nan, originals))
    if len(files := table.images[distinct.astype(int)]) < 2:
        return
    small = sketches.thumbnails(files)
    for own in (small, sketches.unoriented(small)):
        yield View(own.reshape(len(files), -1), codes, False)
    if needs.reads_photos:
        known = (column for column in (earlier.embeddings if earlier else ()) if isinstance(column, Photo))
        photo = next(known, None) or photo_column(table.frame[table.image_column], options, needs)
        yield View(next(photo.encode(pd.Series(files), options))[:, : photo.tuned_width], codes, False)


def _text_view(columns: list[pd.Series]) -> View:
    """All of a row's texts as one. Short ones tie no rows, nor does one so common that it stands for "no text"."""
    cells = [" ".join(row) for row in zip(*map(texts_of, columns), strict=True)]
    codes, distinct = pd.factorize(np.array(cells, object))
    vectors = sketches.hashed_words(distinct)
    telling = vectors.any(1) & ~is_placeholder(np.bincount(codes))
    return View(vectors[telling], np.where(telling, np.cumsum(telling) - 1, -1)[codes], True)


def _text_columns(table: Table, options: DataOptions, needs: Needs) -> list[pd.Series]:
    """The columns that the model reads as free text."""
    frame = table.without_images
    if table.image_column and not needs.reads_photos:
        return []
    named, *others = (
        set(map(name_key, columns_in(frame, names))) for names in (options.text, options.drop, options.categorical)
    )
    return [
        column
        for name, column in frame.items()
        if not any(name_key(name) in own for own in others)
        and (name_key(name) in named or (needs.is_flexible and is_free_text(column)))
    ]
