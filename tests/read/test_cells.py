"""Whatever a cell holds, it is read, left out or named in a short message."""

import datetime
import uuid
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

from lightning_bsbs.errors import UsageError
from lightning_bsbs.read.copies import copies_in_frame
from lightning_bsbs.read.options import DataOptions
from lightning_bsbs.read.output import write_table
from lightning_bsbs.read.reading import Reading
from lightning_bsbs.target.target import Target
from tests.frames import FrameEncoder
from tests.kit import bsbs, fit, read, read_table, table

ODD = {
    "bytes": b"\xff\xfe\x00",
    "surrogate": "a\ud83d",
    "NUL": "a\x00b",
    "decimal": Decimal("1.50"),
    "signalling decimal": Decimal("sNaN"),
    "long": 2**70,
    "huge": 10**5000,
    "complex": 1j,
    "fraction": Fraction(1, 3),
    "list": [1, "\ud83d"],
    "record": {"a": b"\xff"},
    "array": np.arange(2),
    "uuid": uuid.UUID(int=7),
    "far date": datetime.datetime(1, 1, 1),
    "object": object(),
}


def use(source, role):
    """All that a fit and a prediction do with the cells of the column `c`."""
    roles = {"target": "y"} | ({role: "c"} if role != "feature" else {})
    samples = read(source, Reading(), roles, carry=True)
    y = Target.fit(samples.labels).encode(samples.labels)
    copies_in_frame(samples, y.clip(0), DataOptions())
    encoder = FrameEncoder.fit(samples.frame)
    x = encoder.transform(samples.frame)
    assert np.isfinite(x).all()
    repr([encoder.state_dict(), encoder.odd_cells(samples.frame, x)]).encode()
    for name in ("out.csv", "out.parquet"):
        write_table(samples.carried, name)
        assert len(read_table(name)) == len(x)


@pytest.mark.parametrize("name", ODD)
def test_any_cell_is_read_or_named(name):
    for role, others, container in [
        ("feature", [1.5, 2, 3], "frame"),
        ("feature", ["a", "b", "c"], "records"),
        ("feature", [ODD[name], ODD[name], None], "columns"),
        ("target", ["a", "b", "a"], "frame"),
        ("group", ["a", "b", "c"], "columns"),
        ("id", [1, 2, 3], "records"),
    ]:
        columns = {"c": [*others, ODD[name]] * 3, "x": list(range(12)), "y": [0, 1] * 6}
        sources = {
            "frame": pd.DataFrame(columns, dtype=object),
            "records": [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)],
            "columns": columns,
        }
        try:
            use(sources[container], role)
        except UsageError as error:
            assert "'c'" in str(error) and len(str(error).encode()) < 400


def test_bytes_and_broken_text_in_parquet_are_categories_and_ids():
    frame, raw = table(60), pa.array([b"\xff\x00", b"caf\xc3\xa9", None] * 20)
    odd = {"key": pa.array([b"\xff" + bytes([row]) for row in range(60)]), "raw": raw, "broken": raw.view(pa.string())}
    pa.parquet.write_table(pa.table(frame.to_dict("list") | odd), "t.parquet")
    run = fit(
        ".", "--data.path", "t.parquet", "--data.target", "churn", "--trainer.max_epochs", 1, "--data.slices", "raw"
    )
    options = "--data.path", "t.parquet", "--data.id", "key", "--data.carry", "raw", "--data.carry", "broken"
    assert bsbs("predict", "--ckpt_path", run / "checkpoints/best.ckpt", *options, "--reasons", 2) == 0
    assert read_table("predictions.csv", text=True).iloc[:2, :3].to_numpy().tolist() == [
        ["ff00", "ff00", "ff00"],
        ["ff01", "café", "café"],
    ]


@pytest.mark.parametrize("cell", [b"\xff\xd8" * 2000, {"bytes": b"\xff\xd8", "path": None}])
def test_images_in_place_of_their_paths_get_a_short_message(cell):
    with pytest.raises(UsageError, match=r"^Line 1 has no path in column 'photo'.{,100}$"):
        read(pd.DataFrame({"photo": [cell] * 2}), Reading(), {"image": "photo"})
