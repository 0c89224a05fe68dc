"""Photos that look alike, in which a small spot decides."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from scipy.spatial.distance import cdist
from sklearn.metrics import average_precision_score

from lightning_bsbs import load
from lightning_bsbs.columns.kinds.inspection import RIDGE, SHARPNESS, Inspection, photo_column
from lightning_bsbs.columns.needs import Needs
from lightning_bsbs.pretrained import Backbone
from lightning_bsbs.read.options import DataOptions
from tests.frames import encoded
from tests.kit import fit

QUIET = DataOptions(verbose=False)


def tiles(folder, count, seed=0, side=280):
    """Grey, mottled tiles. Every fifth has a red spot, whose centre is given in shares of the side.

    It covers just one patch, since the tiny encoder's random filters see a shifted spot as another thing.
    """
    rng, rows = np.random.default_rng(seed), []
    for index in range(count):
        mottle = rng.integers(170, 230, size=(20, 20, 3), dtype=np.uint8)
        pixels, (top, left) = (
            np.array(Image.fromarray(mottle).resize((side, side))),
            28 * rng.integers(side // 28, size=2),
        )
        if spotted := index % 5 == 0:
            pixels[top : top + 28, left : left + 28] = 255, 0, 0
        (file := Path(folder, "spotted" if spotted else "sound", f"{index}.png")).parent.mkdir(
            exist_ok=True, parents=True
        )
        Image.fromarray(pixels).save(file, compress_level=0)
        rows.append((str(file), spotted, (top + 14) / side, (left + 14) / side))
    return pd.DataFrame(rows, columns=["file", "spotted", "down", "across"]).sort_values("file", ignore_index=True)


def test_a_small_spot_is_found_and_its_place_is_named_and_marked(tmp_path):
    tiles("tiles", 60)
    run, new = fit(tmp_path, "--data.path", "tiles"), tiles("new", 40, seed=1)
    model = load(run / "checkpoints/best.ckpt")
    found = model.predict("new", reasons=1)
    assert model.fitted.encoder.columns[0].side == 280 and average_precision_score(new.spotted, found.p_spotted) > 0.95
    for reason, spot in zip(found.reason_1[new.spotted], new[new.spotted].itertuples(), strict=True):
        left, right, top, bottom = np.array(re.findall(r"(\d+)%", reason), int) / 100
        assert left - 0.05 < spot.across < right + 0.05 and top - 0.05 < spot.down < bottom + 0.05
    assert (run / "report.html").read_text().count('alt="marked at the') == 8


def test_the_unusual_patches_are_weighted_by_their_mahalanobis_distance():
    files = tiles("tiles", 12, side=140).file
    column = photo_column(files, QUIET, Needs())
    vectors = torch.cat([own for _, own in column.vectors(files.to_numpy(), QUIET)]).numpy()
    patches = vectors[:, -column.widths[-1] :].reshape(12, column.lonely, -1).astype(float)
    spread = np.cov(flat := np.concatenate(patches), rowvar=False, bias=True)
    inverse = np.linalg.inv(spread + RIDGE * spread.diagonal().mean() * np.eye(len(spread)))
    weights = cdist(flat, flat.mean(0)[None], "mahalanobis", VI=inverse).reshape(12, -1, 1) ** (2 * SHARPNESS[-1])
    expected = (weights * patches).sum(1) / weights.sum(1)
    np.testing.assert_allclose(encoded(column, files, QUIET)[:, -patches.shape[2] :], expected, atol=0.01)


def test_another_fit_on_some_of_the_photos_encodes_nothing(monkeypatch):
    files = tiles("tiles", 20, seed=3, side=140).file
    whole = encoded(photo_column(files, QUIET, Needs()), files, QUIET)
    monkeypatch.delattr(Backbone, "run")
    assert (encoded(photo_column(files[5:], QUIET, Needs()), files, QUIET) != whole).any()


@pytest.mark.parametrize(
    ("side", "effort", "named", "chosen"),
    [(600, "normal", None, 294), (90, "normal", None, 196), (600, "fast", None, 112), (600, "normal", 56, 56)],
)
def test_they_keep_more_of_their_size_unless_told_otherwise(side, effort, named, chosen):
    column = photo_column(tiles("tiles", 4, side=side).file, DataOptions(image_size=named), Needs(effort=effort))
    assert isinstance(column, Inspection) and column.side == chosen
