"""A list of tags or numbers in a cell, from Parquet, JSON or Python."""

import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import MultiLabelBinarizer, scale

from lightning_bsbs import ImbalancedDataModule, UsageError, load
from tests.frames import FrameEncoder
from tests.kit import bsbs, fit

TAGS = ["urgent", "billing", "new", "vip", "mobile"]


def tickets(rows, seed):
    """Each of the three lists holds a part of the signal."""
    rng = np.random.default_rng(seed)
    tags = [rng.permutation(TAGS)[: rng.integers(4)].tolist() for _ in range(rows)]
    paid = [rng.normal(50, 10, rng.integers(6)).round(2).tolist() for _ in range(rows)]
    vector = rng.normal(size=(rows, 3))
    risk = 3 * np.array(["urgent" in own for own in tags]) + 3 * (np.array([max(own, default=0) for own in paid]) > 60)
    y = risk + 2 * vector[:, 1] + rng.logistic(size=rows) / 2 > 4
    return pd.DataFrame({"tags": tags, "paid": paid, "vector": vector.tolist(), "y": y.astype(int)})


def test_tags_are_scikit_learns_indicators_after_their_count():
    frame = tickets(200, 0)[["tags"]]
    encoder = FrameEncoder.from_state(json.loads(json.dumps(FrameEncoder.fit(frame).state_dict())))
    x, known = encoder.transform(frame), encoder.columns[0].tags.categories
    np.testing.assert_array_equal(x[:, 1:], MultiLabelBinarizer(classes=known).fit_transform(frame.tags))
    np.testing.assert_allclose(x[:, 0], scale(np.log1p(frame.tags.map(len))), atol=0.01)


def test_numbers_give_their_summaries_and_an_empty_list_the_mean():
    frame = tickets(200, 0)[["paid"]]
    summaries = [[np.mean(own), min(own), max(own), own[-1]] if own else [np.nan] * 4 for own in frame.paid]
    np.testing.assert_allclose(
        FrameEncoder.fit(frame).transform(frame)[:, 1:], np.nan_to_num(scale(summaries)), atol=0.02
    )


def test_any_spelling_of_a_list_gives_the_same_features_or_names_its_line():
    encoder = FrameEncoder.fit(tickets(200, 0)[["tags"]])
    for cells in ([["vip"], "vip", '["VIP"]', np.array([" vip"]), ("vip", None)], [[], None, "", "[]"]):
        assert len(np.unique(encoder.transform(pd.DataFrame({"tags": cells})), axis=0)) == 1
    with pytest.raises(UsageError, match=r"Line 1 .* no list in JSON"):
        encoder.transform(pd.DataFrame({"tags": [[], "['vip' 'new']"]}))
    with pytest.raises(UsageError, match="lists of 3 numbers"):
        FrameEncoder.fit(tickets(200, 0)[["vector"]]).transform(pd.DataFrame({"vector": [[1.0, 2.0]]}))


def test_rows_that_differ_only_in_a_list_are_no_copies():
    frame = tickets(300, 0)[["vector", "y"]].assign(size=np.arange(300) // 2 + 0.5, y=np.arange(300) // 2 % 5 == 0)
    assert ImbalancedDataModule(frame, "y", verbose=False).prepare().fitted.record.split.min() > -3


@pytest.mark.parametrize("file", ["tickets.parquet", "tickets.jsonl"])
def test_a_model_learns_from_lists_explains_them_and_exports_them(file):
    train, new = tickets(2000, 0), tickets(1000, 1)
    train.to_parquet(file) if "parquet" in file else train.to_json(file, orient="records", lines=True)
    best = fit(".", "--data.path", file, "--data.target", "y", "--model.effort", "fast") / "checkpoints/best.ckpt"
    got = load(best).predict(new, reasons=3)
    assert roc_auc_score(new.y, got.p_1) > 0.95
    assert {reason.split()[0] for reason in got.reason_1} == {"tags", "paid", "vector"}
    assert load(best).predict([new.iloc[0].to_dict()]).p_1[0] == pytest.approx(got.p_1[0], abs=1e-6)
    assert bsbs("export", "--ckpt_path", best) == 0
    inputs = {
        "tags": np.array([own + [""] * (3 - len(own)) for own in new.tags], object),
        "paid": np.array([own + [np.nan] * (5 - len(own)) for own in new.paid]),
        "vector": np.array(new.vector.tolist()),
    }
    np.testing.assert_allclose(
        onnxruntime.InferenceSession("model.onnx").run(None, inputs)[1][:, 1], got.p_1, atol=1e-5
    )
