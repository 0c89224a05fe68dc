"""A row's probabilities are the same alone, in any file, as a record and in the ONNX file."""

from functools import partial

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lightning_bsbs import load
from lightning_bsbs.export import export
from tests.kit import fit

pytestmark = [pytest.mark.xdist_group("one answer"), pytest.mark.filterwarnings("ignore:Line|Column")]
ROWS = 400


def german(value, form):
    return format(value, form).translate(str.maketrans(",.", ".,"))


def orders(seed, unix):
    """The rows as people write them, and their values as the ONNX file takes them."""
    rng = np.random.default_rng(seed)
    pick = partial(rng.choice, size=ROWS)
    placed = 1_672_531_200 + 60 * np.sort(rng.integers(10**6, size=ROWS))
    values = pd.DataFrame(
        {
            "placed": placed,
            "due": (placed // 86_400 + pick(60)) * 86_400,
            "amount": pick(9000) + pick([0, 0, 0.5]),
            "weight": pick(9000) / 1000,
            "share": pick(1000) / 1000,
            "ratio": np.where(rng.random(ROWS) < 0.1, np.nan, 1 + pick(9000) / 1000),
            "waited": 60 * pick(1440),
            "city": pick(["New York", " new  york ", "Köln", "KÖLN", "Oslo\t", ""]),
            "gene": pick(["AA", "Aa", "aa"]),
            "version": pick(["3.1", "3.10", "3.9"]),
            "member": pick(["yes", "no"]),
        }
    )
    local = pd.to_datetime(values.placed, unit="s", utc=True).dt.tz_convert("America/New_York")
    written = values.assign(
        placed=placed if unix else local.astype(str),
        due=pd.to_datetime(values.due, unit="s").dt.strftime("%d/%m/%Y"),
        amount=[german(value, ",g") for value in values.amount],
        weight=[f"{german(value, '.3f')} kg" for value in values.weight],
        share=[german(value, ".1%") for value in values.share],
        waited=pd.to_datetime(values.waited, unit="s").dt.strftime("%H:%M"),
        y=(values.amount > 7000) | (values.version == "3.10") & (local.dt.hour < 12),
    )
    return written, values


@pytest.fixture(scope="module", params=["dates", "Unix seconds"])
def served(request, tmp_path_factory):
    """A model, new rows, and the probabilities that its ONNX file gives them."""
    root, unix = tmp_path_factory.mktemp("run"), request.param != "dates"
    orders(0, unix)[0].to_csv(root / "orders.csv", sep=";", index=False)
    options = "--data.target", "y", "--data.time", "placed", "--trainer.max_epochs", 3, "--model.net", "MLP"
    model = load(fit(root, "--data.path", root / "orders.csv", *options) / "checkpoints/best.ckpt")
    kinds = {feature.kind for feature in model.fitted.encoder.columns}
    assert kinds == {"date", "interval", "number", "duration", "category"}
    export(model, root / "model.onnx")
    written, values = orders(1, unix)
    session = onnxruntime.InferenceSession(root / "model.onnx")
    inputs = {name: cells.to_numpy(object if cells.dtype == "str" else float) for name, cells in values.items()}
    probabilities = session.run(None, inputs)[1]
    assert np.ptp(probabilities[:, 0]) > 0.05
    return model, written, probabilities, root


def saved(frame, root, form):
    if form == "parquet":
        frame.to_parquet(path := root / "new.parquet")
    elif form == "jsonl":
        frame.to_json(path := root / "new.jsonl", orient="records", lines=True)
    elif form in ("records", "frame"):
        return frame.to_dict("records") if form == "records" else frame
    else:
        frame.to_csv(path := root / "new.csv", sep=form, index=False)
    return path


@settings(max_examples=30)
@given(
    rows=st.lists(st.integers(0, ROWS - 1), min_size=1, max_size=3) | st.just(list(range(ROWS))),
    form=st.sampled_from([",", ";", "\t", "|", "parquet", "jsonl", "records", "frame"]),
    extra=st.sampled_from(["x", "0.5", "0,5", "1.234"]),
)
def test_a_row_gets_one_answer(served, rows, form, extra):
    model, written, right, root = served
    frame = written.iloc[rows, ::-1].assign(extra=extra)
    np.testing.assert_allclose(model.predict(saved(frame, root, form)).filter(like="p_"), right[rows], atol=1e-5)
    np.testing.assert_allclose(model.predict(frame.iloc[0].to_dict()).filter(like="p_"), right[rows[:1]], atol=1e-5)
