import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import average_precision_score, roc_auc_score
from torch import nn

from lightning_bsbs import BSBSClassifier, ImbalancedClassifier, ImbalancedDataModule
from lightning_bsbs.columns.context import FitContext
from lightning_bsbs.columns.encoder import Encoder
from lightning_bsbs.columns.kinds import sentences
from lightning_bsbs.columns.kinds.sentences import ENGLISH, MULTILINGUAL, Sentences
from lightning_bsbs.columns.kinds.text import Text
from lightning_bsbs.columns.needs import Needs
from lightning_bsbs.compare import compare
from lightning_bsbs.nets import TableNet
from lightning_bsbs.pretrained import Backbone, fetch
from lightning_bsbs.pretrained.language import is_english
from lightning_bsbs.read.options import DataOptions
from lightning_bsbs.read.text import is_prose, texts_of
from tests.encoders import messages
from tests.frames import as_table, encoded
from tests.kit import bsbs, fit, predicted, same_weights, table, trainer

QUIET = DataOptions(cache=False, verbose=False)


def fit_on(root, frame, *args):
    frame.to_csv("texts.csv", index=False)
    return fit(root, "--data.path", "texts.csv", "--data.target", "label", "--trainer.max_epochs", 10, *args)


@pytest.mark.parametrize(
    ("language", "name"), [("english", ENGLISH), ("russian", MULTILINGUAL), ("chinese", MULTILINGUAL)]
)
def test_a_file_of_messages_in_any_script_needs_no_option(tmp_path, downloads, language, name):
    run, new = fit_on(tmp_path, messages(language=language)), messages(seed=1, language=language)
    assert roc_auc_score(new.label == "complaint", predicted(run, new).p_complaint) > 0.97
    assert downloads == [name]  # and predict asked for nothing


@pytest.mark.parametrize("option", [["--model.encoder", "none"], ["--model.effort", "fast"]])
def test_n_grams_alone_need_no_download(tmp_path, downloads, option):
    run = fit_on(tmp_path, messages(), *option)
    assert json.loads((run / "metrics.json").read_text())["val/roc_auc"] > 0.97 and not downloads


def reviews(german):
    english = ["it came today and the size is right", "we sent this back", "great dress", "lol u r gr8 thx m8"]
    others = ["das Paket kam heute an", "die Farbe war leider anders als im Bild gezeigt", "ich bin sehr zufrieden"]
    return pd.Series([f"{others[row % 3] if row < german else english[row % 4]} {row}" for row in range(100)])


@pytest.mark.parametrize(("german", "name"), [(0, ENGLISH), (5, ENGLISH), (30, MULTILINGUAL), (60, MULTILINGUAL)])
def test_the_language_is_judged_text_by_text(downloads, german, name):
    Encoder.fit(FitContext(as_table(reviews(german).to_frame("review")), QUIET, Needs(TableNet())))
    assert downloads == [name]


def test_one_foreign_column_among_many_counts():
    assert not is_english([reviews(german).tolist() for german in (0, 0, 0, 0, 60)])


@pytest.mark.parametrize("name", ["banking77", "clothing_reviews", "hate_speech", "screening_depression", "sms_spam"])
def test_short_and_slangy_english_stays_english(real_data, name):
    frame = pd.read_csv(real_data / f"text/{name}.csv.gz", nrows=3000).select_dtypes(exclude="number")
    columns = [texts_of(column) for _, column in frame.items() if is_prose(column)]
    assert columns and is_english(columns)


def test_too_much_text_for_a_cpu_gets_n_grams_and_says_so(monkeypatch, downloads, capsys):
    monkeypatch.setitem(sentences.MOST_ON_A_CPU, "normal", 1000)
    ImbalancedDataModule(messages(), "label").prepare(Needs(TableNet()))
    assert not downloads and f"--model.encoder {ENGLISH}" in capsys.readouterr().out


def test_n_grams_keep_the_similarities_of_scikit_learns_tf_idf():
    column = messages(60).message.drop_duplicates()
    x = encoded(Text.fit("message", column.tolist(), False), column, QUIET)
    kinds = {"ngram_range": (1, 2)}, {"ngram_range": (1, 5), "analyzer": "char_wb"}
    oracle = scipy.sparse.hstack(
        [TfidfVectorizer(sublinear_tf=True, min_df=2, **own).fit_transform(column) for own in kinds]
    )
    np.testing.assert_allclose(x @ x.T / x.shape[1], (oracle @ oracle.T).toarray() / 2, atol=0.02)


@pytest.fixture(scope="module")
def vectors(encoder):
    column = messages().message
    return Text.fit("message", column.tolist(), False), Sentences.fit(column, fetch(str(encoder("text")), print), QUIET)


def test_an_embedding_is_the_mean_token_of_transformers_own_model(vectors, encoder):
    from transformers import AutoModel, PreTrainedTokenizerFast

    cells, tokenizer = ["good", "not a bad price", ""], PreTrainedTokenizerFast.from_pretrained(encoder("text"))
    model = AutoModel.from_pretrained(encoder("text"))
    means = torch.cat([model(**tokenizer(cell, return_tensors="pt"))[0].mean(1) for cell in cells]).detach()
    found = encoded(vectors[1], pd.Series(cells), QUIET)
    np.testing.assert_allclose(found, nn.functional.normalize(means) * 32**0.5, atol=0.1)


@given(
    st.lists(
        st.one_of(st.text(), st.none(), st.floats(), st.integers(), st.binary(), st.lists(st.integers())),
        min_size=1,
        max_size=4,
    )
)
def test_any_cell_gives_finite_numbers_whatever_stands_beside_it(vectors, cells):
    for vector in vectors:
        x = encoded(vector, pd.Series(cells, dtype=object), QUIET)
        assert x.shape == (len(cells), vector.width) and np.isfinite(x).all()
        np.testing.assert_allclose(x[:1], encoded(vector, pd.Series(cells[:1], dtype=object), QUIET), atol=1e-4)


def test_texts_that_differ_after_a_nul_stay_apart(vectors):
    cells = pd.Series(["my\0refund", "my\0order"], dtype=object)
    for vector in vectors:
        alone = [encoded(vector, cells[at : at + 1], QUIET)[0] for at in (0, 1)]
        np.testing.assert_allclose(encoded(vector, cells, QUIET), alone, atol=1e-4)
        assert len(set(vector.hashes(cells))) == 2


def test_any_cell_gets_a_prediction_and_a_reason():
    odd = ["a refund \ud83d", "\udcff", b"\xff\xfe refund", "my\0refund", "\0", b"", "\ufeff\u200d"]
    frame, cells = messages(100), pd.Series(odd, dtype=object)
    assert is_prose(pd.concat([cells, frame.message.astype(object)]))
    assert len(encoded(Text.fit("message", texts_of(cells), False), cells, QUIET)) == len(odd)
    model = BSBSClassifier(max_epochs=1).fit(frame[["message"]], frame.label).model_
    found = model.predict(cells.to_frame("message"), reasons=1)
    assert np.isfinite(found.p_1).all() and found.reason_1.str.startswith("message").all()


@pytest.mark.parametrize("sign", ["😡", "👎🏽", "🤦\u200d♀️", "🇩🇪", ":(", "404"])
def test_a_reason_names_the_emoji_sign_or_number_that_decides(sign):
    frame = messages(300).replace({"message": {"refund|broken": sign}}, regex=True)
    model = BSBSClassifier("fast", random_state=0).fit(frame[["message"]], frame.label).model_
    reasons = model.predict(frame[frame.label == "complaint"][:5], reasons=1).reason_1
    assert reasons.str.startswith(f"message has '{sign}'").all()


def test_spellings_of_one_cell_agree(vectors):
    for cells in ([None, "", " ", "N/A", np.nan], ["my  order\r\n", "my order"], [12, 12.0, "12"], ["é", "e\u0301"]):
        for vector in vectors:
            assert len(np.unique(encoded(vector, pd.Series(cells, dtype=object), QUIET), axis=0)) == 1


@pytest.mark.parametrize("length", [30, 3000, 40_000])
def test_the_end_of_a_long_text_counts(vectors, length):
    for vector in vectors:
        one, other = encoded(vector, pd.Series(["my order " * length + end for end in ("refund", "today")]), QUIET)
        assert (one != other).any()


def test_a_huge_cell_is_named():
    frame = messages()
    frame.loc[6, "message"] = "my order " * 20_000
    notes = ImbalancedDataModule(frame, "label").prepare(Needs(TableNet(), encoders=("none",))).notes
    assert any("over 100,000 characters, first in line 7" in note for note in notes)


def test_text_and_other_columns_both_count():
    def mixed(seed):
        frame = messages(600, seed).assign(
            amount=np.random.default_rng(seed + 9).normal(size=600), plan=["a", "b"] * 300
        )
        return frame.drop(columns="label"), (frame.label == "complaint") | (frame.amount > 1)

    model, (x, y) = BSBSClassifier(random_state=0).fit(*mixed(0)), mixed(1)
    assert roc_auc_score(y, model.predict_proba(x)[:, 1]) > 0.97


def test_a_column_that_looks_like_ids_is_text_on_request(tmp_path, capsys):
    frame = messages().assign(message=lambda rows: rows.message.str.replace(" ", "-"))
    frame.to_csv("texts.csv", index=False)
    assert bsbs("fit", "--data.path", "texts.csv", "--data.target", "label") != 0
    assert "--data.text" in capsys.readouterr().err
    run = fit_on(tmp_path, frame, "--data.text", "Message")
    assert json.loads((run / "metrics.json").read_text())["val/roc_auc"] > 0.95


def test_a_network_of_a_fixed_width_gets_no_text_unasked(downloads):
    frame = table(200).drop(columns="plan").assign(note=messages().message)
    trainer(max_epochs=1).fit(ImbalancedClassifier(nn.Linear(3, 2)), ImbalancedDataModule(frame, "churn"))
    assert not downloads


@pytest.mark.parametrize(
    "remedy",
    [
        "--data.resampler SMOTE",
        "--model.ensemble RUSBoost",
        "--model.net MLP --model.lr 0.01",
        "--bsbs.k 0.2 --bsbs.noise 0.1 --model.loss Focal",
    ],
)
def test_remedies_work_on_text(tmp_path, remedy):
    run = fit_on(
        tmp_path,
        messages().assign(size=np.arange(200) % 7),
        "--trainer.max_epochs",
        30 if "Boost" in remedy else 10,
        *remedy.split(),
    )
    assert json.loads((run / "metrics.json").read_text())["val/roc_auc"] > 0.85


def test_texts_without_a_label_are_not_encoded_for_training(monkeypatch):
    frame, asked, encode = messages(seed=6), [], Sentences.encode
    frame.loc[100:, "label"] = None
    monkeypatch.setattr(
        Sentences, "encode", lambda own, cells, *rest: asked.append(len(cells)) or encode(own, cells, *rest)
    )
    ImbalancedDataModule(frame, "label").prepare(Needs(TableNet()))
    assert asked == [100]


def test_a_second_fit_and_every_cell_of_a_comparison_encode_nothing(tmp_path, monkeypatch):
    frame = messages(seed=5)
    first = fit_on(tmp_path, frame)
    monkeypatch.delattr(Backbone, "run")
    again = fit_on(tmp_path, frame)
    assert same_weights(*(torch.load(run / "checkpoints/best.ckpt")["state_dict"] for run in (first, again)))
    settings = {"grid": {"resampler": ["SMOTE"]}, "folds": 2, "max_epochs": 3, "jobs": 1}
    ranking = compare({"path": frame[::-1], "target": "label"}, "out", **settings)
    assert len(ranking) == 2 and not any(
        json.loads(cell.read_text())["error"] for cell in Path("out/cells").glob("*_0.json")
    )


@pytest.mark.parametrize("effort", ["fast", "best"])
def test_a_comparison_encodes_at_the_users_effort_and_does_not_fine_tune(monkeypatch, downloads, effort):
    monkeypatch.delattr("lightning_bsbs.training.fit.tuner_for")
    compare({"path": messages(), "target": "label"}, "out", {"effort": effort}, grid={}, folds=2, max_epochs=1, jobs=1)
    assert bool(downloads) == (effort == "best")


def test_the_estimator_takes_a_series_of_texts():
    frame = messages()
    model = BSBSClassifier(effort="fast", random_state=0).fit(frame.message, frame.label)
    assert model.score(messages(seed=1).message, messages(seed=1).label) > 0.9


def test_a_damaged_cache_only_costs_time(tmp_path, monkeypatch):
    monkeypatch.setenv("BSBS_CACHE", "cache")
    x = ImbalancedDataModule(messages(), "label").prepare(Needs(TableNet())).train.matrix
    for file in Path("cache").rglob("*.*"):
        file.write_bytes(b"damage" * 999)
    np.testing.assert_array_equal(ImbalancedDataModule(messages(), "label").prepare(Needs(TableNet())).train.matrix, x)


def test_a_run_resumes_exactly_and_knows_its_rows_with_no_hub_and_no_cache(tmp_path, monkeypatch, downloads, capsys):
    whole, half = fit_on(tmp_path, messages()), fit_on(tmp_path, messages(), "--trainer.max_epochs", 2)
    monkeypatch.setenv("BSBS_CACHE", "")
    downloads.clear()
    resumed = fit_on(tmp_path, messages(), "--ckpt_path", half / "checkpoints/last.ckpt")
    assert same_weights(*(torch.load(run / "checkpoints/last.ckpt")["state_dict"] for run in (whole, resumed)))
    pd.concat([messages()[:150], messages(50, seed=1)]).to_csv("later.csv", index=False)
    assert bsbs("test", "--ckpt_path", resumed / "checkpoints/best.ckpt", "--data.path", "later.csv") == 0
    assert "150 of 200 validation or test rows are training rows" in capsys.readouterr().out and not downloads


@pytest.mark.parametrize("columns", [300, 5000])
def test_the_estimator_takes_a_sparse_matrix(columns):
    frame = messages(400)
    x = TfidfVectorizer().fit_transform(frame.message)
    x = scipy.sparse.hstack([scipy.sparse.random(400, columns, 3 / columns, random_state=0) / 9, x], "csr")
    model = BSBSClassifier(random_state=0).fit(x[:300].tocoo(), frame.label[:300])
    assert roc_auc_score(frame.label[300:], model.predict_proba(x[300:])[:, 1]) > 0.97
    with pytest.raises(ValueError, match="features"):
        model.predict(x[:, 1:])


def test_a_text_that_says_nothing_costs_a_tables_columns_little():
    x = pd.DataFrame(np.random.default_rng(0).normal(size=(3000, 6)), columns=list("abcdef"))
    y, scores = (abs(x.a) > 1.9) | ((x.b > 1) & (x.c > 1)), []
    for own in (x, x.assign(note=messages(3000).message)):
        model = BSBSClassifier(encoder="none" if "note" in own else None, random_state=0).fit(own[:1000], y[:1000])
        scores.append(average_precision_score(y[1000:], model.predict_proba(own[1000:])[:, 1]))
    assert scores[1] > scores[0] - 0.05
