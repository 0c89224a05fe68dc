from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageEnhance, ImageOps

from lightning_bsbs import ImbalancedClassifier, ImbalancedDataModule
from lightning_bsbs.columns.kinds.photo import Photo
from lightning_bsbs.columns.needs import Needs
from lightning_bsbs.data.near_copies.clusters import ALL_PAIRS, clusters
from lightning_bsbs.nets import TableNet
from tests.kit import trainer


def same_partition(one, other):
    return np.array_equal(pd.factorize(np.asarray(one))[0], pd.factorize(np.asarray(other))[0])


def shots(objects=30):
    """Three of each object: at other exposures, a little shifted, and one of them mirrored."""
    rng, rows = np.random.default_rng(0), []
    for item in range(objects):
        scene = Image.fromarray(rng.integers(30, 200, (5, 5, 3), np.uint8)).resize((84, 84), Image.Resampling.NEAREST)
        (folder := Path("photos", "faulty" if item % 3 == 0 else "sound")).mkdir(parents=True, exist_ok=True)
        for exposure in (0.7, 1.0, 1.2):
            left, top = rng.integers(3, size=2).tolist()
            shot = ImageEnhance.Brightness(scene.crop((left, top, left + 80, top + 80))).enhance(exposure)
            shot.save(file := folder / f"{item}_{exposure}.jpg")
            rows.append({"file": str(file), "item": item, "label": folder.name})
    return pd.DataFrame(rows)


def letters(templates=40, lone=200):
    """Four texts from each template, then others that have none."""
    rng = np.random.default_rng(0)
    words = ["".join(word) for word in rng.choice(list("abcdefghijklmnop"), (2000, 5))]
    bodies = [" ".join(rng.choice(words, 14)) for _ in range(templates + lone)]
    source = np.r_[np.arange(templates).repeat(4), templates + np.arange(lone)]
    texts = [f"{rng.choice(words)} {bodies[own]} {rng.integers(10**6)}" for own in source]
    return pd.DataFrame({"text": texts, "label": source % 4 == 0}), source


def prepared(source, *args, encoders=("none",), **options):
    return ImbalancedDataModule(source, *args, seed=0, **options).prepare(Needs(TableNet(), folds=5, encoders=encoders))


@pytest.mark.parametrize("lone", [300, ALL_PAIRS])
@pytest.mark.parametrize("image_hashes", [0, 100])
def test_clumps_are_found_however_alike_all_vectors_are(lone, image_hashes):
    rng, source = np.random.default_rng(0), np.r_[np.arange(20).repeat(3), [20] * 40, 21 + np.arange(lone)]
    vectors = image_hashes + rng.normal(size=(21 + lone, 64))[source] + rng.normal(0, 0.1, (len(source), 64))
    assert same_partition(clusters(vectors.astype(np.float32), 50), source)


def test_a_film_is_one_clump_but_neither_a_continuum_nor_a_loose_cluster_is():
    rng = np.random.default_rng(0)
    film = rng.normal(size=64) + rng.normal(0, 0.05, (60, 64)).cumsum(0)
    cluster = rng.normal(size=64) + rng.normal(0, 0.7, (60, 64))
    found = clusters(np.concatenate([film, cluster, rng.normal(size=(300, 64))]).astype(np.float32), 100)
    assert found.tolist() == [0] * 60 + list(range(60, 420))
    angles = np.linspace(0, 6, 500)
    assert len(set(clusters(np.c_[np.sin(angles), np.cos(angles)].astype(np.float32), 100))) == 500


@pytest.mark.parametrize("network", [None, TableNet()])
def test_shots_of_one_object_stay_on_one_side_and_are_encoded_once(network, monkeypatch):
    files, encoded, embed = shots().set_index("file"), [], Photo.embed
    ImageOps.mirror(Image.open(files.index[0])).save(files.index[0])
    monkeypatch.setattr(Photo, "embed", lambda self, items, hook: encoded.extend(items) or embed(self, items, hook))
    found = ImbalancedDataModule("photos", seed=0, test_size=0.2).prepare(Needs(network, folds=5))
    items = files.item[found.train.table.origin].to_numpy()
    assert pd.Series(found.fitted.record.split).groupby(items).nunique().max() == 1
    full_size = [item for item in encoded if item[0, 0].numel() > 150**2]
    # The search and the fit each see from 32 small copies whether the photos look alike.
    assert len(encoded) - len(full_size) <= (2 * 32 if network else 0)
    assert len(set(found.train.table.groups)) >= 25 and len(full_size) == (90 if network else 0)
    assert any("90 rows are near copies" in note for note in found.notes)


def test_texts_from_one_template_are_a_group():
    frame, source = letters()
    assert same_partition(prepared(frame, "label").train.table.groups, source)


def test_empty_short_and_stock_texts_tie_no_rows():
    frame = letters(0, 400)[0].assign(amount=np.random.default_rng(0).normal(size=400))
    frame.loc[:119, "text"] = ["", "Thank you!", *["The customer left no comment at all."] * 2] * 30
    assert prepared(frame, "label").train.table.groups is None


def test_a_placeholder_image_ties_no_rows():
    frame = shots().drop_duplicates("item").reset_index(drop=True).assign(age=np.linspace(20.5, 70, 30))
    frame.loc[:10, "file"] = frame.file[0]
    assert prepared(frame.drop(columns="item"), "label", image="file").train.table.groups is None


@pytest.mark.parametrize("rows", [8, 40])
def test_a_class_that_is_nearly_one_clump_still_reaches_every_fold(rows):
    frame = letters(0, 400)[0].assign(label=np.arange(400) <= rows)
    frame.loc[: rows - 1, "text"] = [f"{frame.text[0]} {number}" for number in range(rows)]
    assert set(prepared(frame, "label").fitted.record.split[:rows]) == set(range(5))


def test_declared_groups_are_joined_and_still_known_by_their_names():
    frame, source = letters()
    frame["author"] = np.r_[np.arange(160) // 2, 80 + np.arange(200)]
    found = prepared(frame, "label", group="author")
    assert same_partition(found.train.table.groups, source) and len(found.fitted.record.groups) == 280


def test_rows_without_a_label_are_not_compared():
    frame = letters()[0].astype({"label": object})
    frame.loc[(np.arange(360) < 160) & (np.arange(360) % 4 > 0), "label"] = None
    assert prepared(frame, "label").train.table.groups is None


@pytest.mark.parametrize("grouped", [True, False])
def test_a_run_resumes_on_its_own_split(grouped, monkeypatch):
    shots(15)

    def run(epochs, **resumed):
        model, fitter = ImbalancedClassifier(encoder="none"), trainer(max_epochs=epochs)
        fitter.fit(model, data := ImbalancedDataModule("photos", seed=0, image_size=8), **resumed)
        fitter.save_checkpoint("last.ckpt")
        return data.prepared

    with monkeypatch.context() as patch:
        if not grouped:  # as release 0.2.0 split them
            patch.setattr("lightning_bsbs.data.splitting.with_near_copies", lambda samples, *_: samples)
        first = run(1)
    resumed = run(2, ckpt_path="last.ckpt")
    assert resumed.fitted.record.matches(first.fitted.record) and (resumed.train.table.groups is not None) == grouped
