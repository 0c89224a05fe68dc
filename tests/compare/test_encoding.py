"""Every cell encodes texts and images as the caller settled, whatever it would choose for its own rows and machine."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from lightning_bsbs import UsageError
from lightning_bsbs.compare import cells, compare
from lightning_bsbs.compare.workers import Machine
from tests.encoders import messages, pictures

QUICK = {"folds": 2, "max_epochs": 1, "jobs": 1, "accelerator": "cpu"}


@pytest.fixture
def encoders(monkeypatch):
    """The fitted encoder of each stack that trains."""
    found, fit = [], cells.fit

    def watched(model, data, *args, **options):
        fit(model, data, *args, **options)
        found.append(data.prepared.fitted.encoder)

    monkeypatch.setattr(cells, "fit", watched)
    return found


def before_the_workers(monkeypatch, change):
    run = Machine.run
    monkeypatch.setattr(Machine, "run", lambda *args: (change(), run(*args))[1])


@pytest.mark.parametrize(("here", "there"), [(0, 10**9), (10**9, 0)])
def test_text_beside_photos_gets_an_encoder_where_the_caller_can_afford_one(monkeypatch, encoders, here, there):
    files = sorted(pictures("photos", [("blue", 30), ("red", 10)]).glob("*/*"))
    messages(40).assign(file=files).to_csv("data.csv", index=False)
    most = "lightning_bsbs.columns.kinds.sentences.MOST_ON_A_CPU"
    monkeypatch.setattr(most, {"fast": 0, "normal": here})
    before_the_workers(monkeypatch, lambda: monkeypatch.setattr(most, {"fast": 0, "normal": there}))
    compare({"path": "data.csv", "target": "label", "image": "file", "text": "message"}, "out", grid={}, **QUICK)
    assert [[one.name for one in own.embeddings] for own in encoders] == [["message"] * bool(here) + ["file"]] * 2


def test_each_network_of_a_grid_keeps_its_own_way_to_read_images(encoders):
    compare({"path": pictures("photos", [("blue", 20), ("red", 10)])}, "out", grid={"net": "SmallCNN"}, **QUICK)
    assert pd.read_csv("out/results.csv").error.isna().all()
    assert [len(own.embeddings) for own in encoders] == [1, 0, 1, 0]


def test_a_worker_with_other_files_under_the_encoders_name_is_refused(monkeypatch, encoder):
    config = Path(shutil.copytree(encoder("text"), "mine"), "config.json")
    other = json.dumps(json.loads(config.read_text()) | {"hidden_act": "relu"})
    before_the_workers(monkeypatch, lambda: config.write_text(other))
    with pytest.raises(UsageError, match="other files for the encoder mine"):
        compare({"path": messages(), "target": "label"}, "out", {"encoder": "mine"}, grid={}, **QUICK)
