import hashlib
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from torch.utils.data import TensorDataset

from lightning_bsbs.compare.cells import cell_file
from lightning_bsbs.compare.checksums import data_checksum
from lightning_bsbs.read.options import ArraySource
from lightning_bsbs.read.reading import Reading
from tests.encoders import pictures
from tests.kit import read

Y = np.arange(4) % 2


def checksum_of(source, **roles):
    return data_checksum({"train": read(source, Reading(), roles)})


def frame(**columns):
    plain = {
        "amount": [1.5, np.nan, 3, 4],
        "serial": [2**60, 2**60 + 1, 2, 3],
        "plan": ["a", "bc", None, "d"],
        "paid": pd.to_datetime(["2024-01-01", None, "2024-01-03", "2024-01-04"]),
        "basket": [np.arange(2000), np.arange(1), None, np.arange(3)],
        "shop": ["x", "x", "y", "z"],
        "day": [1, 2, 3, 4],
        "share": [1, 1, 2, 2],
        "label": Y,
    }
    return pd.DataFrame(plain | columns)


def of_table(table):
    return checksum_of(table, target="label", group="shop", time="day", weight="share")


def test_it_is_the_hash_of_plain_content():
    """Stored comparisons rest on these bytes. To change them, raise the format and migrate."""
    chunks = [b"[", b'"train"', b'"array"', b"null", b"[", b"]", b"[2, 1]", np.array([1.5, 2], "<f8").tobytes()]
    chunks += [b"[2]", b'["no", "yes"]', *[b"null"] * 4, b"]"]
    expected = hashlib.sha256(b"".join(len(chunk).to_bytes(8, "little") + chunk for chunk in chunks)).hexdigest()
    assert checksum_of(ArraySource(np.array([[1.5], [2]], np.float32), ["no", "yes"])) == expected
    assert cell_file(Path(), "abc", 1, 2).name == "ba7816bf8f01cfea_1_2.json"  # the standard's own example


@pytest.mark.parametrize(
    "change",
    [
        {"amount": [1.5, 0, 3, 4]},
        {"serial": [2**60, 2**60, 2, 3]},
        {"plan": ["ab", "c", None, "d"]},
        {"paid": pd.to_datetime(["2024-01-01", None, "2024-01-03", "2024-01-05"])},
        {"basket": [np.arange(2000) * (np.arange(2000) != 1000), np.arange(1), None, np.arange(3)]},
        {"shop": ["x", "y", "y", "z"]},
        {"day": [2, 1, 3, 4]},
        {"share": [1, 1, 2, 3]},
        {"label": 1 - Y},
    ],
    ids=lambda change: next(iter(change)),
)
def test_any_changed_column_of_a_table_shows(change):
    assert of_table(frame(**change)) != of_table(frame()) == of_table(frame())


def test_how_the_values_are_held_does_not_show():
    other = frame().astype({"amount": np.float32, "plan": object, "paid": "M8[ns]", "label": np.int8})
    assert of_table(other) == of_table(frame())
    samples = read(frame(), Reading(), {"target": "label"})
    later = replace(samples, notes=("a note",))
    vars(later)["a_later_field"] = np.arange(4)
    assert data_checksum({"train": later}) == data_checksum({"train": samples})


@pytest.mark.parametrize(
    "source",
    [
        lambda x: ArraySource(x, Y),
        lambda x: ArraySource(sparse.csr_matrix(x), Y),
        lambda x: TensorDataset(torch.from_numpy(x), torch.from_numpy(Y)),
        lambda x: [{"x": torch.from_numpy(row), "label": label} for row, label in zip(x, Y, strict=True)],
    ],
    ids=["array", "sparse", "tensors", "records"],
)
def test_one_changed_number_shows(source):
    x = np.eye(4, 2000)
    changed = x.copy()
    changed[2, 1500] = 1
    assert checksum_of(source(changed)) != checksum_of(source(x)) == checksum_of(source(np.asfortranarray(x)))


def test_images_count_by_their_bytes_and_not_by_their_folder():
    shutil.copytree(pictures("here", [("blue", 2), ("red", 2)]), "there")
    assert checksum_of("there") == checksum_of("here")
    file = Path("there/red/0.png")
    file.write_bytes(file.read_bytes()[:-1] + b"x")
    assert checksum_of("there") != checksum_of("here")
