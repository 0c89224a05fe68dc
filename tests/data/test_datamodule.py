import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from imblearn.over_sampling import SMOTE
from sklearn.metrics import roc_auc_score
from torch.utils.data import TensorDataset

from lightning_bsbs import BSBSCallback, ImbalancedClassifier, ImbalancedDataModule, UsageError, predict
from lightning_bsbs.nets import MLP
from tests.kit import Mine, Watch, numbered, same_weights, skewed, small_net, table, trainer


def prepared(data):
    data.setup("fit")
    return data.prepared


def test_any_resampler_sees_a_members_training_rows_only():
    class Spy:
        def __init__(self):
            self.seen = []

        def fit_resample(self, X, y):
            self.seen.append(np.array(X))
            return np.concatenate([X, X[y == 1]]), np.concatenate([y, y[y == 1]])

    spy = Spy()
    data = ImbalancedDataModule.from_arrays(*numbered(100).tensors, resampler=spy, test_size=0.2, interpolate=True)
    trainer(max_epochs=1).fit(ImbalancedClassifier(small_net(1), members=4), data)
    test, held = set(data.prepared.test.order), data.prepared.val.layout
    assert len(test) == 20 and len(spy.seen) == 4
    for seen, own in zip(spy.seen, held, strict=True):
        assert set(seen[:, 0]) == set(range(100)) - test - set(own)
    assert sorted(data.prepared.val.order) == sorted(set(range(100)) - test)


def test_a_tensor_dataset_can_be_resampled():
    data = ImbalancedDataModule.from_datasets(TensorDataset(*map(torch.from_numpy, skewed())), resampler=SMOTE())
    y = torch.cat([y for _, y in data.train_dataloader()])
    assert y.bincount().tolist() == [288, 288]


def test_held_out_rows_do_not_reach_the_encoder():
    frame = table()
    first = prepared(ImbalancedDataModule(frame, "churn", test_size=0.2, seed=0))
    frame.loc[np.concatenate([first.val.order, first.test.order]), ["a", "plan"]] = 1e6, "secret"
    second = prepared(ImbalancedDataModule(frame, "churn", test_size=0.2, seed=0))
    assert first.fitted.encoder == second.fitted.encoder


def test_a_users_network_gets_arrays_as_they_are_and_gaps_get_the_mean():
    x, y = skewed(50)
    x = x * 100 + 7
    x[:, 3], x[0, 0] = 5, np.nan
    watch = Watch()
    trainer(BSBSCallback(k=0), watch, max_epochs=1).fit(Mine(small_net()), ImbalancedDataModule.from_arrays(x, y))
    expected = np.where(np.isnan(x), np.nanmean(x[:, 0]), x)
    np.testing.assert_allclose(np.sort(torch.cat(watch.epochs[0]), 0), np.sort(expected, 0), rtol=1e-5)


def test_a_users_network_gets_categories_as_one_hot_columns():
    frame = table(200).assign(town=[f"town {row % 150 if row % 2 else 0}" for row in range(200)])
    x = torch.cat([x for x, _ in ImbalancedDataModule(frame, "churn", val_size=0, drop="town").train_dataloader()])
    assert sorted(x[:, 3:].sum(0).tolist()) == sorted([0, *frame.plan.value_counts()]) and (x[:, 3:].sum(1) == 1).all()


def test_a_column_with_very_many_categories_stays_narrow_and_still_counts():
    rng = np.random.default_rng(0)
    shop = rng.integers(1500, size=30_000)
    frame = pd.DataFrame({"shop": [f"s{number}" for number in shop], "x": rng.normal(size=30_000), "y": shop % 10 == 0})
    data, model, fresh = ImbalancedDataModule(frame, "y"), ImbalancedClassifier(effort="fast"), frame.assign(x=-frame.x)
    trainer(max_epochs=4).fit(model, data)
    assert data.prepared.train.matrix.shape == (30_000, 2)
    assert roc_auc_score(fresh.y, predict(model, fresh).p_True) > 0.95


def test_time_group_and_weight_columns_split_the_rows_and_are_no_features():
    frame = table(200).assign(
        day=pd.date_range("2024-01-01", periods=200)[::-1], home=np.arange(200) // 4, w=np.arange(200)
    )
    by_time = prepared(ImbalancedDataModule(frame, "churn", time="day", gap=10, weight="w", drop="home"))
    assert by_time.val.order.tolist() == list(range(1, 41)) and by_time.training[0].tolist() == list(range(51, 200))
    assert by_time.fitted.encoder.inputs == ["a", "b", "c", "plan"]
    by_group = prepared(ImbalancedDataModule(frame, "churn", group="home"))
    assert not set(frame.home[by_group.val.order]) & set(frame.home[by_group.training[0]])


def test_a_row_of_weight_two_trains_like_two_rows():
    (x, y), weights, models = skewed(40), np.tile([1, 2], 20), []
    twice = np.repeat(np.arange(40), weights)
    for data in (
        ImbalancedDataModule.from_arrays(x, y, weights=weights),
        ImbalancedDataModule.from_arrays(x[twice], y[twice]),
    ):
        models.append(Mine(small_net()))
        trainer(BSBSCallback(k=0), max_epochs=3).fit(models[-1], data)
    torch.testing.assert_close(models[0].state_dict(), models[1].state_dict())


def test_a_class_too_small_to_split_trains_and_one_seen_only_in_validation_counts_as_missed(capsys):
    train, val = table(), table(seed=1)
    train.loc[0, "churn"], val.loc[:4, "churn"] = "lone", "new"
    fitter, model = trainer(max_epochs=3), ImbalancedClassifier(MLP(), lr=0.01)
    fitter.fit(model, ImbalancedDataModule(train, "churn", val_path=val, positive="leave"))
    output = capsys.readouterr().out
    assert "'lone' has no validation rows" in output and "'new' occurs only in validation" in output
    assert fitter.callback_metrics["val/recall/new"] == 0 and fitter.callback_metrics["val/recall/leave"] > 0.3
    assert predict(model, val).p_lone.min() > 0


def test_a_table_gives_the_same_model_however_it_was_saved():
    frame = table()
    frame.to_csv("plain.csv", index=False)
    frame.to_excel("book.xlsx", index=False)
    frame.to_parquet("table.parquet")
    messy = frame.assign(churn=np.where(frame.index % 7, frame.churn, " " + frame.churn.str.upper()))
    with open("messy.csv", "w", encoding="utf-8-sig") as file:  # noqa: PTH123
        file.write("Customers\n\n" + messy.to_csv(sep=";", decimal=",", index=False) + ";;;;;\n")
    models = []
    for source in (frame, "plain.csv", "book.xlsx", "table.parquet", "messy.csv"):
        models.append(ImbalancedClassifier(MLP()))
        trainer(max_epochs=1).fit(models[-1], ImbalancedDataModule(source, "churn", seed=0))
    assert all(same_weights(models[0], model) and model.predictor.target.names == ["leave", "stay"] for model in models)


def test_every_real_table_with_a_header_trains_as_it_is(real_data):
    targets = {"fraud": "Class", "bank_marketing": "y", "telco_churn": "Churn"}
    files = {path: targets.get(path.stem, "label") for path in (real_data / "tables").iterdir()}
    for path, target in (files | dict.fromkeys((real_data / "credit").iterdir(), "default payment next month")).items():
        fitter = trainer(max_epochs=1, limit_train_batches=10, limit_val_batches=3)
        fitter.fit(ImbalancedClassifier(effort="fast"), ImbalancedDataModule(path, target, verbose=False))
        assert 0 < fitter.callback_metrics["val/loss"] < 2, path


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x, y: (scipy.sparse.csr_matrix(np.full((len(y), 2000), np.inf)), y), "finite"),
        (lambda x, y: (x, 2 * np.eye(2)[y]), "yes or no"),
        (lambda x, y: (x, y[1:]), "length of y"),
        (lambda x, y: (x[:, 0], y), "shape"),
        (lambda x, y: (np.where(x > 2, np.inf, x), y), "inf"),
        (lambda x, y: (x[:, :3], y), "cannot take rows of shape"),
        (lambda x, y: (x, np.arange(len(y)) % 3), "one for each class"),
    ],
)
def test_bad_arrays_are_refused_by_name(change, message):
    with pytest.raises(UsageError, match=message):
        trainer(max_epochs=1).fit(
            ImbalancedClassifier(small_net()), ImbalancedDataModule.from_arrays(*change(*skewed()))
        )


def test_with_very_many_classes_a_part_of_the_rows_validates(monkeypatch):
    monkeypatch.setattr("lightning_bsbs.data.splits.MOST_VAL_LOGITS", 200)
    data = ImbalancedDataModule.from_arrays(*skewed(400, (0.4, 0.3, 0.2, 0.1)))
    trainer(max_epochs=1).fit(ImbalancedClassifier("MLP", members=5), data)
    assert data.prepared.val.layout.shape == (1, 50)


def test_a_continued_fit_never_validates_on_rows_that_it_trained_on():
    model, (x, y) = ImbalancedClassifier("MLP", members=5), skewed()
    for _ in range(2):
        trainer(max_epochs=1).fit(model, ImbalancedDataModule.from_arrays(x, y, seed=1))
    with pytest.raises(UsageError, match="seed=1"):
        trainer(max_epochs=1).fit(model, ImbalancedDataModule.from_arrays(x, y, seed=2))
