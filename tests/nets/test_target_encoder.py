import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score

from lightning_bsbs import BSBSClassifier
from lightning_bsbs.nets import DataSummary, TableNet, target_encoder
from lightning_bsbs.nets.crosses import ContingencyCells, InnerFolds
from lightning_bsbs.nets.target_encoder import TargetEncoder
from lightning_bsbs.nets.training_set import TrainingSet

ROWS, CARDINALITIES = 1500, [0, 0, 6, 6]
FOLDS = [np.flatnonzero(np.arange(ROWS) % 3 != fold) for fold in range(3)]


def examples(classes=2):
    """A measurement of no use, an integer code that sets half of the labels, and a pair that sets the others."""
    rng = np.random.default_rng(0)
    code, first, second = rng.integers(100, size=ROWS), *rng.integers(6, size=(2, ROWS))
    y = np.where(rng.random(ROWS) < 0.5, rng.integers(classes, size=100)[code], (first + second) % classes)
    return TrainingSet(np.column_stack([rng.normal(size=ROWS), code, first, second]).astype(np.float32), y, FOLDS)


def fitted(given, classes=2):
    module = TargetEncoder(len(CARDINALITIES), 6, classes)
    module.fit(given, CARDINALITIES)
    return module


def features(module, x, training):
    """The first fold's, `[rows, width]`, before they are centred."""
    found = module.train(training)(torch.from_numpy(x)[None], torch.arange(1))[0].T
    return found + module.mean[0, :, : found.shape[1]]


def summary(given):
    return DataSummary([4], 2, CARDINALITIES, torch.from_numpy(given.x), torch.tensor([500, 500]), training_set=given)


def members(seeds, given):
    network = TableNet().settled(summary(examples()))
    return network.members(summary(given) if given else DataSummary([4], 2, CARDINALITIES), seeds).eval()


@pytest.mark.parametrize("classes", [2, 3])
def test_it_finds_an_integer_code_and_a_pair_that_tell_only_together(classes):
    module = fitted(examples(classes), classes)
    assert module.views[:, :2].tolist() == [[[1, 0, 0], [2, 3, 0]]] * 3


def test_a_fold_learns_nothing_from_the_labels_that_it_holds_out():
    given = examples()
    changed = replace(given, y=np.where(np.arange(ROWS) % 3, given.y, 1 - given.y))
    x = torch.from_numpy(given.x)
    torch.testing.assert_close(*(members(range(3), own).alone(0, x) for own in (given, changed)), rtol=0, atol=0)


@pytest.mark.parametrize("kin", ["copies", "group"])
def test_a_training_row_sees_neither_its_label_nor_those_of_its_kin(kin):
    given, family = examples(), [1, 2, 4]
    given.x[family, kin == "group" :] = given.x[1, kin == "group" :]
    given.y[family] = 0
    if kin == "group":
        given = replace(given, groups=np.where(np.isin(np.arange(ROWS), family), 1, np.arange(ROWS)))
    module, x = fitted(given), given.x[family]
    before = [features(module, x, training) for training in (True, False)]
    given.y[family] = 1
    module.count(given)
    # The class shares move a little, as they do for any row.
    torch.testing.assert_close(features(module, x, True), before[0], rtol=0, atol=0.05)
    assert (features(module, x, False) - before[1]).max() > 0.5


def test_a_synthetic_row_trains_with_the_features_of_its_origin():
    given = examples()
    made = given.x[[1, 5]] + np.float32([0.1, 0.5, 0, 0])
    module = fitted(replace(given, x=np.concatenate([given.x, made]), origins=np.array([1, 5])))
    torch.testing.assert_close(features(module, made, True), features(module, given.x[[1, 5]], True))
    assert not features(module, made + 0.1, True).any()


def test_a_long_table_gets_counts_only_where_they_clearly_tell(monkeypatch):
    monkeypatch.setattr(target_encoder, "LONG", ROWS)
    given = examples()
    assert fitted(given).views[0, :2].tolist() == [[1, 0, 0], [2, 3, 0]]
    given.x[:, 0] = given.x[:, 0].round(2)
    net = members(range(3), replace(given, y=(given.x[:, 0] > 0).astype(int)))
    assert not net.target_encoder.has_counts and net.train()(torch.from_numpy(given.x[:6])).shape == (6, 2)


def test_heavier_rows_count_for_more():
    given = examples()
    weights = np.where((given.x[:, 1] == 7) & (given.y == 1), 10.0, 1.0)
    x = given.x[given.x[:, 1] == 7][:1]
    plain, weighted = (features(fitted(own), x, False)[0, 1] for own in (given, replace(given, weights=weights)))
    assert weighted > plain + 0.5


def test_only_the_commonest_values_are_kept(monkeypatch):
    monkeypatch.setattr(target_encoder, "MOST_VALUES", 20)
    given = examples()
    module = fitted(given)
    known = [features(module, given.x, training)[:, 0] > 1e-3 for training in (True, False)]
    assert len(np.unique(given.x[known[1], 1])) == 20 and not (known[0] & ~known[1]).any()


@pytest.mark.parametrize("repeats", [2, 3, 6])
def test_members_that_share_rows_keep_their_own_folds(repeats):
    given = examples()
    net, x = members(range(6), given), torch.from_numpy(given.x[:36])
    torch.testing.assert_close(net(x, repeats), net(x.repeat(repeats, 1)))
    torch.testing.assert_close(net.alone(4, x), net(x, 6)[4 * 36 : 5 * 36])


def test_a_network_is_rebuilt_without_data_and_trains_on_once_refreshed():
    given = examples()
    net, rebuilt, x = members(range(3), given), members(range(3), None), torch.from_numpy(given.x[:30])
    rebuilt.load_state_dict(net.state_dict())
    torch.testing.assert_close(rebuilt(x), net(x))
    TableNet().refresh(rebuilt, given)
    torch.testing.assert_close(*(features(own.target_encoder, given.x, True) for own in (net, rebuilt)))


def test_a_pickle_predicts_the_same_and_holds_no_training_rows():
    given = examples()
    net, x = members(range(3), given), torch.from_numpy(given.x[:30])
    again = pickle.loads(pickle.dumps(net))
    torch.testing.assert_close(again(x), net(x))
    assert len(again.target_encoder.rows.row_hashes) == 1 < len(net.target_encoder.rows.row_hashes)


def test_without_crosses_and_screening_the_state_has_no_trace_of_them():
    network = TableNet(crosses=0, screening=False).settled(summary(examples()))
    state = network.members(DataSummary([4], 2, CARDINALITIES), [0]).state_dict()
    assert not [name for name in state if name.startswith(("target_encoder", "relevance", "number"))]


@pytest.mark.parametrize("resampler", [None, "SMOTE"])
def test_random_labels_stay_at_chance_among_many_categories(resampler):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers([500, 300, 20], size=(3000, 3)), columns=["shop", "street", "kind"])
    frame = frame.assign(street="street " + frame.street.astype(str))
    model = BSBSClassifier("fast", resampler=resampler, max_epochs=3, random_state=0).fit(frame, rng.random(3000) < 0.3)
    assert abs(roc_auc_score(model.validation_.y, model.validation_.log_probs[:, 1]) - 0.5) < 0.04


def test_integers_that_are_codes_need_no_option():
    rng = np.random.default_rng(0)
    shop = rng.integers(600, size=5000)
    frame, y = pd.DataFrame({"shop": 10_000 + shop, "amount": rng.normal(size=5000)}), (rng.random(600) < 0.2)[shop]
    model = BSBSClassifier("fast", max_epochs=3, random_state=0).fit(frame[:4000], y[:4000])
    assert roc_auc_score(y[4000:], model.predict_proba(frame[4000:])[:, 1]) > 0.98


@pytest.mark.parametrize("size", [1, 2, 5, 3000])
def test_the_lookup_finds_what_a_search_of_all_hashes_finds(size):
    rng, module = np.random.default_rng(size), TargetEncoder(1, 1, 2)
    known = np.sort(np.append(rng.integers(-(2**31), 2**31, size), [7] * (size // 100))).astype(np.int32)
    asked = np.concatenate([known, known + 1, known - 1, [-(2**31), 2**31 - 1]]).astype(np.int32)
    module.load_state_dict(module.state_dict() | {"hashes": torch.from_numpy(known)})
    at, found = module._find(torch.from_numpy(asked))
    assert found.tolist() == np.isin(asked, known).tolist()
    assert at[found].tolist() == np.searchsorted(known, asked[found]).tolist()


def test_rows_in_time_train_with_the_counts_of_earlier_rows_only():
    given = replace(examples(), times=np.arange(ROWS))
    module, x = fitted(given), given.x[: ROWS // 2]
    before = features(module, x, training=True)
    module.count(replace(given, y=np.where(np.arange(ROWS) < ROWS // 2, given.y, given.y[::-1])))
    assert np.corrcoef(before.flatten(), features(module, x, training=True).flatten())[0, 1] > 0.995
    assert before[: ROWS // 10].abs().max() < 1e-3 < before[-100:].abs().max()


@pytest.mark.parametrize(("kinds", "in_time"), [(1, False), (3, False), (3, True)])
def test_cells_sum_the_rows_of_the_same_value_in_other_parts(kinds, in_time):
    rng = np.random.default_rng(0)
    values, inner_folds, amounts = rng.integers(9, size=200) ** 9, rng.integers(10, size=200), rng.random((200, kinds))
    others = inner_folds[:, None] > inner_folds if in_time else inner_folds[:, None] != inner_folds
    cells, counted = ContingencyCells(values, InnerFolds(inner_folds, in_time)), (values[:, None] == values) & others
    np.testing.assert_allclose(cells.others(cells.sums(amounts))[cells.of_rows], counted @ amounts, atol=1e-12)
