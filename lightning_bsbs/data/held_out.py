"""The validation and test rows of a fit, at the real class mix."""

from dataclasses import replace
from itertools import takewhile
from typing import Any

import numpy as np

from lightning_bsbs.data.fitted import FittedData
from lightning_bsbs.data.long_tables.resting import Pilot
from lightning_bsbs.data.new_rows import read_rows
from lightning_bsbs.data.record import TrainingRecord
from lightning_bsbs.data.rows import Rows
from lightning_bsbs.data.splits import TEST, layout_of
from lightning_bsbs.errors import UsageError, require
from lightning_bsbs.history.windows import Events
from lightning_bsbs.read.options import DataOptions
from lightning_bsbs.target.truth import Truth


def held_out(
    fitted: FittedData,
    whole: Rows,
    real: Truth,
    sources: dict[str, Any],
    options: DataOptions,
    earlier: FittedData | None,
    pilot: Pilot | None,
    past: Events | None,
) -> tuple[FittedData, Rows | None, Rows | None]:
    """The fitted data, now with the real class mix and the validation rows' record; the validation and test rows.

    Args:
        whole: The rows of the training table.
        real: The classes of the rows that train or validate, without copies.
        past: For a model with a history, the events of the training table.
    """

    def part(name: str, layout: np.ndarray) -> Rows | None:
        record = fitted.record
        if name in sources:
            earlier = [past, *[sources.get("val")] * (name == "test")]
            found = read_rows(sources[name], fitted, options, earlier=earlier)
        else:
            found = whole.only(layout, notes=())
        if not found.layout.size:
            return None
        if name in sources:
            return record.unseen(found, name == "test" or record.known_groups_validate)
        return record.with_new_groups(found, record.split)

    own = "val" in sources
    val = part("val", layout_of(fitted.record.split, fitted.record.folds))
    require(val is not None or not own, "The number of validation rows with a label", 0, "above 0")
    held = replace(val, mix=None).truth() if val and own else None
    target = fitted.target.in_use(real, held, options.positive, options.mix, earlier.target if earlier else None)
    fitted = replace(fitted, target=target)
    if val:
        val = replace(val, tunes=True, mix=target.mix if target.weighted else None)
        _check_validation(val, fitted, earlier.record if earlier else None, chosen=own or whole.table.times is not None)
        hashes = val.row_hashes if own else fitted.record.val_hashes
        fitted = replace(fitted, record=replace(fitted.record, val_checksum=val.checksum(), val_hashes=hashes))
        val = pilot.thinned(val, fitted.record.seed) if pilot and own else val
    test = part("test", np.flatnonzero(fitted.record.split == TEST))
    return fitted, val, test and replace(test, mix=None if options.mix is None else target.mix)


def held_out_rows(
    source: Any, sources: dict[str, Any], fitted: FittedData, options: DataOptions, validates: bool
) -> Rows:
    """The rows of one of the `sources` that a trained model may be scored on. The sources before it are its history."""
    named = (sources[name] for name in ("train", "val", "test") if name in sources)
    earlier = list(takewhile(lambda other: other is not source, named))
    part = read_rows(source, fitted, options, earlier=earlier)
    require(part.layout.size > 0, "The number of rows with a label", 0, "at least 1")
    return fitted.record.held_out(part, validates, fitted.target.mix if fitted.target.weighted else None)


def _check_validation(val: Rows, fitted: FittedData, earlier: TrainingRecord | None, chosen: bool) -> None:
    """Refuse validation rows that were trained on or, if the user or the time has `chosen` them, are of one class."""
    if val.seen:
        raise UsageError(
            "The validation rows are training rows, or of their groups, so they cannot calibrate the model. Name other "
            "rows with --data.val_path, or leave it out."
        )
    if earlier and not fitted.record.matches(earlier):
        unseen = earlier.unseen(val)
        if unseen.seen or unseen.order.size < val.order.size or fitted.record.checksum == earlier.checksum:
            raise UsageError(
                "The model was trained on rows that would now validate it: this is other data, or another split of it. "
                f"Give the same data and options with seed={earlier.seed}, or validation rows of their own."
            )
    if chosen and fitted.target.names and len(held := np.unique(val.truth().y)) < 2:
        raise UsageError(
            f"The validation rows are all of the class {fitted.target.classes[held[0]]!r}, so nothing can be "
            "calibrated or tuned on them. Hold out more with --data.val_size, or name other rows with --data.val_path."
        )
