"""The validation and test rows of a fit, at the real class mix."""

from dataclasses import replace
from typing import Any

import numpy as np

from lightning_bsbs.data import splits
from lightning_bsbs.data.parts import Part
from lightning_bsbs.data.resting import Pilot
from lightning_bsbs.data.schema import Schema
from lightning_bsbs.data.truth import Truth, class_mix, evened_out, rarest
from lightning_bsbs.errors import UsageError, require
from lightning_bsbs.inputs.options import DataOptions


def held_out(
    schema: Schema,
    whole: Part,
    real: Truth,
    sources: dict[str, Any],
    options: DataOptions,
    earlier: Schema | None,
    pilot: Pilot | None,
) -> tuple[Schema, Part | None, Part | None]:
    """The validation and test rows at the real class mix, and the schema that knows of them."""

    def part(name: str, layout: np.ndarray) -> Part | None:
        found = schema.read(sources[name], options) if name in sources else whole.only(layout, notes=())
        if not found.layout.size:
            return None
        if name in sources:
            return schema.unseen(found, name == "test" or schema.tunes_on_known_groups)
        return schema.with_new_groups(found, schema.split)

    val = part("val", splits.layout_of(schema.split, schema.folds))
    require(val is not None or "val" not in sources, "The number of validation rows with a label", 0, "above 0")
    schema = _at_real_mix(schema, real, val if "val" in sources else None, options, earlier)
    if val:
        val = replace(val, tunes=True, mix=schema.mix if schema.weighted else None)
        _check_validation(val, schema, earlier, chosen="val" in sources or whole.samples.times is not None)
        val_marks = schema.encoder.marks(val.rows) if "val" in sources else schema.val_marks
        schema = replace(schema, tuned_on=val.fingerprint(), val_marks=val_marks)
        val = pilot.thinned(val, schema.seed) if pilot and "val" in sources else val
    test = part("test", np.flatnonzero(schema.split == splits.TEST))
    return schema, val, test and replace(test, mix=None if options.mix is None else schema.mix)


def _at_real_mix(schema: Schema, real: Truth, val: Part | None, options: DataOptions, earlier: Schema | None) -> Schema:
    """With the class mix in use, and the class that is rarest in it. `val` has the user's own validation rows."""
    labels, mix, held = schema.labels, schema.mix, replace(val, mix=None).truth() if val else None
    evened = held is not None and len(mix) > 1 and evened_out(held, real, len(mix))
    if earlier:
        require(labels.names == earlier.labels.names, "The classes", labels.names, f"{earlier.labels.names}, as before")
    if options.positive is None and labels.names:
        shares = class_mix(options.mix, mix, labels) if isinstance(options.mix, dict) else mix
        shares = shares if held is None or evened else shares + held.mix(len(mix))
        positive = rarest(np.where(real.mix(len(mix)) > 0, shares, np.inf))
        labels = earlier.labels if earlier else replace(labels, positive=positive)
    mix = mix if options.mix is None else class_mix(options.mix, mix, labels)
    return replace(schema, labels=labels, mix=mix, weighted=evened or options.mix is not None)


def _check_validation(val: Part, schema: Schema, earlier: Schema | None, chosen: bool) -> None:
    if val.seen:
        raise UsageError(
            "The validation rows are training rows, or of their groups, so they cannot calibrate the model. Name other "
            "rows with --data.val_path, or leave it out."
        )
    if earlier and not schema.matches(earlier):
        unseen = earlier.unseen(val)
        if unseen.seen or unseen.order.size < val.order.size or schema.fingerprint == earlier.fingerprint:
            raise UsageError(
                "The model was trained on rows that would now validate it: this is other data, or another split of it. "
                f"Give the same data and options with seed={earlier.seed}, or validation rows of their own."
            )
    if chosen and schema.labels.names and len(held := np.unique(val.truth().y)) < 2:
        raise UsageError(
            f"The validation rows are all of the class {schema.labels.names[held[0]]!r}, so nothing can be calibrated "
            "or tuned on them. Hold out more with --data.val_size, or name other rows with --data.val_path."
        )
