"""Reasons, drift and the rows to read next, for texts and photos."""

import shlex

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from lightning_bsbs import BSBSClassifier, load
from tests.encoders import WORDS, messages, pictures
from tests.kit import bsbs, fit


@pytest.mark.parametrize("place", [0, 700, 1500])
def test_a_reason_finds_the_deciding_word_anywhere_in_a_long_text(place):
    frame, rng = messages(300), np.random.default_rng(place)
    model = BSBSClassifier("fast", random_state=0).fit(frame[["message"]], frame.label).model_
    words = [f"{word}{number}" for number, word in enumerate(rng.choice(["x", "q", "zz"], 1500))]
    text = " ".join([*words[:place], "refund", *words[place:]])
    assert model.predict({"message": text}, reasons=1, mix=0.999).reason_1[0].startswith("message has 'refund'")


@pytest.mark.filterwarnings("error:Column")
def test_texts_in_another_language_have_drifted_and_more_of_the_same_have_not():
    frame = messages(300)
    model = BSBSClassifier(random_state=0, max_epochs=2).fit(frame[["message"]], frame.label).model_
    for rows in (20, 500):
        model.predict(messages(rows, seed=1))
    with pytest.warns(UserWarning, match="Column 'message' is unlike that of training"):
        model.predict(messages(100, language="russian"))


@pytest.mark.filterwarnings("error:Column")
def test_darker_photos_have_drifted_and_more_of_the_same_have_not(tmp_path):
    model = load(fit(tmp_path, "--data.path", pictures("photos"), "--trainer.max_epochs", 1) / "checkpoints/best.ckpt")
    model.predict(new := pictures("new", seed=1))
    for file in new.rglob("*.png"):
        Image.open(file).point(lambda value: value // 3).save(file)
    with pytest.warns(UserWarning, match="Column 'file' is unlike that of training"):
        model.predict(new)


@pytest.mark.parametrize("quick", [True, False])
def test_the_rows_without_a_label_are_ranked(tmp_path, monkeypatch, capsys, quick):
    frame = messages(300)
    frame.assign(label=frame.label.mask(frame.index % 2 == 1)).to_csv("my texts.csv", index=False)
    monkeypatch.setattr("lightning_bsbs.model.unlabelled.QUICK_TOKENS", 10**6 * quick)
    run = fit(tmp_path, "--data.path", "my texts.csv", "--data.target", "label")
    if not quick:
        assert bsbs(*shlex.split(capsys.readouterr().out.splitlines()[-1])[1:]) == 0
    found = pd.read_csv(run / "unlabelled.csv" if quick else "unlabelled.csv")
    assert sorted(found.line - 2) == list(range(1, 300, 2)) and found.p_complaint.is_monotonic_decreasing
    assert found.message.tolist() == frame.message[found.line - 2].tolist()
    telling = found.message.str.contains("|".join(WORDS["english"][0]))
    assert telling[: telling.sum()].mean() > 0.9


def test_photos_beside_the_class_folders_are_ranked(tmp_path, capsys):
    for file in pictures("more", (("blue", 3), ("red", 2)), seed=1).rglob("*.png"):
        file.rename(f"{file.parent.name}{file.name}")
    run = fit(tmp_path, "--data.path", pictures("photos"), "--trainer.max_epochs", 1)
    best = run / "checkpoints/best.ckpt"
    assert bsbs("predict", "--ckpt_path", best, "--data.path", "photos", "--unlabelled", "true") == 2
    assert "Every row has a label" in capsys.readouterr().err and not (run / "unlabelled.csv").exists()
    for file in tmp_path.glob("*.png"):
        file.rename(f"photos/{file.name}")
    found = pd.read_csv(fit(tmp_path, "--data.path", "photos", "--trainer.max_epochs", 10) / "unlabelled.csv")
    assert found.file.str.contains("photos/red").tolist() == [True, True, False, False, False]


@pytest.mark.parametrize("target", ["t", "[t, u]"])
def test_a_row_of_totals_is_not_ranked_under_either_kind_of_target(tmp_path, target):
    frame = pd.DataFrame(np.random.default_rng(0).normal(5, 1, (200, 3)).round(3), columns=list("abc"))
    frame = frame.assign(t=(frame.a > 5.5) * 1.0, u=(frame.b > 5.5) * 1.0)
    frame.loc[3:8, ["t", "u"]] = np.nan
    frame.loc[200] = frame.sum().round(3)
    frame.to_csv("data.csv", index=False)
    run = fit(tmp_path, "--data.path", "data.csv", "--data.target", target, "--trainer.max_epochs", 1)
    assert sorted(pd.read_csv(run / "unlabelled.csv").line) == list(range(5, 11))
