import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from lightning_bsbs.resampling import resample
from lightning_bsbs.resampling.job import Job
from lightning_bsbs.support import cache
from tests.resampling.test_contract import table


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("BSBS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "arrays"


@pytest.fixture
def runs(monkeypatch):
    """The jobs that were computed, each of which counts as slow."""
    seen, run = [], Job.run
    monkeypatch.setattr(Job, "seconds", lambda *_: 100)
    monkeypatch.setattr(Job, "run", lambda job: seen.append(job) or run(job))
    return seen


def arrays():
    return {"a": np.arange(1000)}


def test_a_repeat_comes_from_the_cache_with_its_notes(runs):
    x, y = table([60, 4])
    first, again = (resample(x.copy(), y, "SMOTEENN", seed=0) for _ in range(2))
    np.testing.assert_equal(vars(first), vars(again))
    assert len(runs) == 2 and again.notes


def test_any_change_is_computed_afresh(runs):
    x, y = table([60, 20])
    x[:, 0] = np.arange(80) % 3
    base = {"x": x, "y": y, "spec": "SMOTE", "seed": 0}
    changes = [{}, {"x": x[::-1]}, {"y": y[::-1]}, {"spec": "SMOTE:0.9"}, {"seed": 1}, {"cardinalities": [3, 0, 0]}]
    changes += [{"interpolate": True}, {"names": "ab"}, {"cache": False}]
    for change in changes:
        resample(**base | change)
    assert len(runs) == len(changes)


def test_fast_results_are_not_stored(folder):
    resample(*table([60, 20]), "RUS+SMOTE", seed=0)
    assert not folder.exists()


@pytest.mark.parametrize("damage", ["empty", "cut", "flipped", "pickled"])
def test_a_damaged_entry_is_recomputed_and_mended(damage, folder):
    cache.remember("key", arrays)
    path = folder / "key.npz"
    data = path.read_bytes()
    if damage == "pickled":
        np.savez(path, a=np.array([print]), _names=["a"])
    else:
        path.write_bytes({"empty": b"", "cut": data[:500], "flipped": data[:500] + b"!" + data[501:]}[damage])
    np.testing.assert_equal(cache.remember("key", arrays), arrays())
    np.testing.assert_equal(cache.remember("key", pytest.fail), arrays())


def test_an_unusable_folder_only_loses_the_caching(folder):
    folder.parent.write_text("a file")
    np.testing.assert_equal(cache.remember("key", arrays), arrays())


def test_a_full_disk_leaves_nothing_behind(folder, monkeypatch):
    def full(*_, **__):
        raise OSError("No space left on device")

    monkeypatch.setattr(np, "savez", full)
    np.testing.assert_equal(cache.remember("key", arrays), arrays())
    assert not list(folder.iterdir())


def test_writers_may_race(folder):
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_equal(list(pool.map(cache.remember, ["key"] * 20, [arrays] * 20)), [arrays()] * 20)
    assert [path.name for path in folder.iterdir()] == ["key.npz"]


def test_the_least_recently_used_entries_go_first(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 20_000)
    for age, key in enumerate("ab"):
        cache.remember(key, arrays)
        os.utime(folder / f"{key}.npz", (age, age))
    for key in "ac":
        cache.remember(key, arrays)
    assert sorted(path.stem for path in folder.iterdir()) == ["a", "c"]


def test_the_folder_is_private_and_can_be_turned_off(tmp_path, monkeypatch):
    monkeypatch.delenv("BSBS_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cache.cache_dir() == tmp_path / "lightning-bsbs"
    assert cache.cache_dir().stat().st_mode & 0o777 == 0o700
    monkeypatch.setenv("BSBS_CACHE", "")
    assert cache.cache_dir() is None
