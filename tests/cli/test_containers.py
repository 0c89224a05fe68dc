"""A table gives the same model and predictions in whatever it comes."""

from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.inspection import permutation_importance

from lightning_bsbs import BSBSClassifier, ImbalancedDataModule, UsageError, load
from tests.kit import bsbs, fit, predicted, table


def parts(frame):
    Path("parts").mkdir()
    for index, start in enumerate(range(0, len(frame), 25)):
        frame[start : start + 25].to_parquet(f"parts/part-{index}.parquet")
    return "parts"


def zipped(frame):
    with ZipFile("new.zip", "w") as archive:
        archive.writestr("new.csv", frame.to_csv(index=False))
    return "new.zip"


CONTAINERS = {
    "arrow": pa.table,
    "columns": lambda frame: frame.to_dict("list"),
    "records": lambda frame: frame.to_dict("records"),
    "lines": lambda frame: frame.to_json("new.jsonl", orient="records", lines=True, double_precision=15) or "new.jsonl",
    "zip": zipped,
    "folder": parts,
    "pattern": lambda frame: f"{parts(frame)}/*.parquet",
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_every_container_is_predicted_alike(run, container):
    model, new = load(run / "checkpoints/best.ckpt"), table(300, seed=1)
    pd.testing.assert_frame_equal(model.predict(CONTAINERS[container](new)), model.predict(new), atol=1e-6)


def test_a_folder_of_parts_trains_the_model_of_one_file(run, tmp_path):
    again = fit(tmp_path, "--data.path", parts(table(600)), "--data.target", "churn", "--model.effort", "fast")
    pd.testing.assert_frame_equal(predicted(again, table(50, seed=1)), predicted(run, table(50, seed=1)), atol=1e-4)


@pytest.mark.parametrize("path, output", [("parts/*.parquet", "part-1.parquet"), ("parts", "new.parquet")])
def test_predict_neither_replaces_a_part_nor_adds_one(run, capsys, path, output):
    parts(table(50))
    options = "--ckpt_path", run / "checkpoints/best.ckpt", "--data.path", path, "--overwrite", "true"
    assert bsbs("predict", *options, "--output", f"parts/{output}") == 2
    assert "input" in capsys.readouterr().err


def test_a_row_of_a_frame_is_a_record(run):
    model, new = load(run / "checkpoints/best.ckpt"), table(50, seed=1)
    pd.testing.assert_frame_equal(model.predict(new.iloc[0]), model.predict(new[:1]))


@pytest.mark.parametrize("through", [(), ("--trainer.devices", "1")])
@pytest.mark.parametrize("carry, names", [("zip,a", ["zip", "a"]), ("true", None)])
def test_columns_are_carried_through_as_they_were_typed(run, carry, names, through):
    new = table(40, seed=1).assign(zip=[f"{code:05}" for code in range(40)])
    plain = predicted(run, new)
    options = "--ckpt_path", run / "checkpoints/best.ckpt", "--data.path", "new.csv", "--data.carry", carry
    assert bsbs("predict", *options, *through, "--output", "out.parquet") == 0
    found = pd.read_parquet("out.parquet")
    assert list(found) == [*(names or new), *plain] and found.zip.tolist() == new.zip.tolist()
    pd.testing.assert_frame_equal(found[list(plain)], plain, check_dtype=False, atol=1e-6)


def test_a_stray_word_in_new_rows_is_a_gap_and_is_pointed_out(run):
    model, new = load(run / "checkpoints/best.ckpt"), table(100, seed=1).astype({"a": object})
    with pytest.warns(UserWarning, match="'a' has 1 cell taken as empty.*'pending'"):
        found = model.predict(new.assign(a=new.a.mask(new.index == 3, "pending")))
    pd.testing.assert_frame_equal(found, model.predict(new.assign(a=new.a.mask(new.index == 3))))


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_the_estimator_takes_arrow_and_then_a_plain_array():
    X = table(400)
    y = X.pop("churn")
    model = BSBSClassifier(effort="fast", max_epochs=3, random_state=0).fit(pa.table(X), y)
    assert model.feature_names_in_.tolist() == list(X)
    np.testing.assert_allclose(model.predict_proba(X.to_numpy()), model.predict_proba(X))
    found = permutation_importance(model, X.to_numpy(), y, scoring="neg_log_loss", n_repeats=1, random_state=0)
    assert found.importances_mean[list(X).index("a")] > 0


def test_a_lazy_frame_is_refused_by_name():
    dask, polars, frame = pytest.importorskip("dask.dataframe"), pytest.importorskip("polars"), table(40)
    for lazy, method in ((dask.from_pandas(frame, 2), "compute"), (polars.from_pandas(frame).lazy(), "collect")):
        with pytest.raises(UsageError, match=method):
            ImbalancedDataModule(lazy, "churn").train_dataloader()
        with pytest.raises(UsageError, match=method):
            ImbalancedDataModule.from_arrays(lazy, frame.churn).train_dataloader()
