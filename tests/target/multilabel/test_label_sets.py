import json

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from lightning_bsbs import BSBSClassifier, ImbalancedDataModule, UsageError
from lightning_bsbs.columns.needs import Needs
from lightning_bsbs.target.labels import joined_labels
from lightning_bsbs.target.multilabel.target import MultiLabelTarget
from tests.kit import bsbs
from tests.tagged import NAMES, tagged, tickets


def prepared(source, target="tags", **options):
    return ImbalancedDataModule(source, target, seed=0, verbose=False, **options).prepare(
        Needs(folds=5, all_rows_for=None)
    )


def written(form, frame, y):
    """The source, target and options for one way to give the labels."""
    lists, bare = frame.assign(tags=[np.compress(own, NAMES).tolist() for own in y]), frame.drop(columns="tags")
    match form:
        case "joined":
            frame.assign(tags=frame.tags.str.replace("|", " ; ")).to_csv("t.csv", index=False)
            return "t.csv", "tags", {"label_separator": ";"}
        case "lists as text":
            lists.to_csv("t.csv", index=False)
            return "t.csv", "tags", {"label_separator": ","}
        case "parquet":
            lists.to_parquet("t.parquet")
            return "t.parquet", "tags", {}
        case "json":
            lists.to_json("t.jsonl", orient="records", lines=True)
            return "t.jsonl", "tags", {}
        case "sets and gaps":
            return lists.assign(tags=[set(own) or None for own in lists.tags]), "tags", {}
        case "words":
            bare.join(pd.DataFrame(np.where(y, "Yes", "no"), columns=NAMES)).to_csv("t.csv", index=False)
            return "t.csv", NAMES, {}
    return bare.join(pd.DataFrame(y == 1, columns=NAMES)), NAMES, {}


@pytest.mark.parametrize("form", ["joined", "lists as text", "parquet", "json", "sets and gaps", "words", "booleans"])
def test_every_form_gives_the_same_indicators(form):
    frame, y = tickets(200)
    source, target, options = written(form, frame, y)
    found = prepared(source, target, **options)
    assert found.fitted.target.names == NAMES and found.fitted.encoder.inputs == [*"abcd", "desk"]
    assert (found.train.labels == y).all() and len(found.val.order) == 200  # rows without a label count too


@pytest.mark.parametrize(
    "form", [np.asarray, sparse.csr_matrix, np.ndarray.tolist, pd.DataFrame, lambda y: [*map(np.flatnonzero, y)]]
)
def test_arrays_take_a_matrix_or_lists(form):
    x, y, _ = tagged(200)
    assert (ImbalancedDataModule.from_arrays(x, form(y), verbose=False).prepared.train.labels == y).all()


def test_joined_labels_are_refused_with_the_option_by_every_way_in(capsys):
    frame = tickets()[0].replace("", "other")
    frame.to_csv("t.csv", index=False)
    for command in (["fit"], ["compare", "--output", "out"]):
        assert bsbs(*command, "--data.path", "t.csv", "--data.target", "tags") != 0
        assert "--data.label_separator '|'" in capsys.readouterr().err
    x = frame[list("abcd")]
    for way in (
        lambda: ImbalancedDataModule.from_arrays(x, frame.tags).prepared,
        lambda: BSBSClassifier().fit(x, frame.tags),
    ):
        with pytest.raises(UsageError, match=r"label_separator '\|'"):
            way()


@pytest.mark.parametrize(
    ("cells", "separator"),
    [
        (["a,b", "a,c", "b,c", "a,b,c", "c"], ","),  # no cell is made of other cells
        (["Married, spouse absent", "Married, spouse present", "Single"], None),
        (["old|f", "old|m", "mid|f", "mid|m", "young|f", "young|m"], None),
        (["hardware|mouse", "hardware|screen", "hardware", "other"], None),
        (["1,5", "2,5", "3,5", "2", "3"], None),
    ],
)
def test_classes_with_a_separator_in_their_names_are_not_taken_for_joined_labels(cells, separator):
    assert (joined_labels(cells) or [None])[-1] == separator


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"login": "maybe"}, {"target": NAMES}, "Line 1 has 'maybe' in column 'login'"),
        ({}, {"target": ["billing", "logn"]}, "Did you mean 'login'"),
        ({}, {"target": ["login", "login"]}, "different columns"),
        ({"tags": "one"}, {"label_separator": "|"}, "1 different labels"),
        ({}, {"label_separator": "|", "mix": 0.1}, "mix has no effect"),
    ],
)
def test_a_mistake_is_named(change, options, message):
    frame, y = tickets(50)
    with pytest.raises(UsageError, match=message):
        prepared(frame.join(pd.DataFrame(y, columns=NAMES)).assign(**change), **options)


def test_scarce_and_new_labels_are_named():
    frame, later = tickets()[0], tickets(seed=1)[0]
    frame.loc[:2, "tags"], later.loc[0, "tags"] = "lone", "LOGIN|novel"
    found = prepared(frame, label_separator="|", test_path=later)
    assert any("Too few rows to learn" in note and note.endswith(": lone.") for note in found.notes)
    assert any("not scored: 'novel'" in note for note in found.notes)
    assert found.fitted.target.spelled_labels(found.test.labels[:1])[0] == "login"


def test_rows_that_differ_in_a_common_label_are_no_copies():
    frame = tickets(300)[0]
    rare = frame[frame.tags.str.contains("refund") & ~frame.tags.str.contains("billing")]
    for more, kept in ((rare.assign(tags=rare.tags + "|billing"), len(rare)), (rare, 0)):
        assert len(prepared(pd.concat([frame, more]), label_separator="|").val.order) == 300 + kept


def test_a_target_survives_plain_storage():
    target = MultiLabelTarget.fit(pd.Series([[3, 10], [], [3]]))
    again = MultiLabelTarget.from_state(json.loads(json.dumps(target.state_dict())))
    assert again == target and again.encode(pd.Series(["10|3", None, "10"])).tolist() == [[1, 1], [0, 0], [0, 1]]


def test_folds_spread_each_rare_label_evenly_and_keep_groups_whole():
    rng = np.random.default_rng(0)
    y = (rng.random((2000, 40)) < np.geomspace(0.3, 0.004, 40)).astype(np.int8)
    y[:, -1] = np.arange(2000) == 7
    target = MultiLabelTarget.fit(pd.DataFrame(y))
    folds = target.folds(y, None, 5, 0)
    counts, rare = pd.DataFrame(y).groupby(folds).sum().drop(-1).to_numpy(), y.sum(0) < 60
    assert np.flatnonzero(folds < 0).tolist() == [7] and np.ptp(counts[:, rare], axis=0).max() <= 1
    assert np.ptp(np.bincount(folds[folds >= 0])) <= 20
    held = target.hold_out(y, None, 0.2, 0)
    assert np.abs(y[held].sum(0) - 0.2 * y.sum(0))[rare].max() <= 1
    groups = rng.integers(300, size=2000)
    assert pd.Series(target.folds(y, groups, 5, 0)).groupby(groups).nunique().max() == 1


def test_a_long_table_keeps_its_labels_shares_in_its_sample(monkeypatch):
    monkeypatch.setattr("lightning_bsbs.data.long_tables.reservoir.MOST_ROWS", 1000)
    frame, y = tickets(4000)
    found = prepared(written("sets and gaps", frame, y)[0])
    assert len(found.train) < 1200
    np.testing.assert_allclose(found.fitted.target.mix, y.mean(0), rtol=0.01)
