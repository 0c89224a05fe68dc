import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch import Callback

from lightning_bsbs import BSBSClassifier, ImbalancedClassifier, load
from lightning_bsbs.columns.kinds.sentences import Sentences
from lightning_bsbs.data.loader import scoring_loader
from lightning_bsbs.data.new_rows import read_rows
from lightning_bsbs.nets import TableNet
from lightning_bsbs.nets.tuned import Tuned
from lightning_bsbs.pretrained import Backbone, fetch
from lightning_bsbs.pretrained.adapters import Adapters
from lightning_bsbs.pretrained.backbone import in_float32
from lightning_bsbs.read.options import DataOptions
from lightning_bsbs.training.best import BestEpoch
from lightning_bsbs.training.fine_tuning import tunable
from tests.encoders import messages, pictures
from tests.kit import bsbs, finish, fit, latest_run, same_weights, start

BEST = "--model.effort", "best"


def orders(rows=400, seed=0):
    """Only the order of two words decides."""
    rng = np.random.default_rng(seed)
    y, fill = rng.random(rows) < 0.3, [" ".join(rng.choice(list("abcdefgh"), 3)) for _ in range(rows)]
    texts = [
        ("x good {} bad x" if own else "x bad {} good x").format(words) for own, words in zip(y, fill, strict=True)
    ]
    return pd.DataFrame({"text": texts, "label": y})


def pace(monkeypatch, lr):
    recipe = Tuned.recipe
    monkeypatch.setattr(Tuned, "recipe", lambda self, task: replace(recipe(self, task), lr=lr, batch_size=32))


def options(frame, *more):
    frame.to_csv("texts.csv", index=False)
    return "--data.path", "texts.csv", "--data.target", "label", *BEST, "--trainer.max_epochs", 3, *more


def brier(run):
    return json.loads((run / "metrics.json").read_text())["val/brier"]


def test_it_starts_from_the_frozen_models_probabilities(monkeypatch):
    frame = messages().assign(title=messages(seed=1).message, size=np.arange(200) % 7)
    x = frame.drop(columns="label")
    frozen = BSBSClassifier(resampler="SMOTE", members=10, max_epochs=2).fit(x, frame.label).model_
    tuned = tunable(frozen, on_gpu=False)
    np.testing.assert_allclose(tuned.predict(x).p_1, frozen.predict(x).p_1, atol=0.01)


def test_it_is_kept_where_validation_improves_and_new_rows_get_that(tmp_path, monkeypatch, capsys, downloads):
    pace(monkeypatch, 0.01)
    with monkeypatch.context() as patch:
        patch.setattr("lightning_bsbs.training.fine_tuning.is_tuned", lambda predictor: True)
        frozen = fit(tmp_path, *options(orders(), "--data.resampler", "SMOTE"))
    tuned = fit(tmp_path, *options(orders(), "--data.resampler", "SMOTE"))
    assert "so it is kept" in capsys.readouterr().out and brier(tuned) < brier(frozen)
    downloads.clear()
    model, new = load(tuned / "checkpoints/best.ckpt"), orders(seed=1)
    assert isinstance(model.network, Tuned) and not downloads
    assert len(np.unique(model.fitted.usual, axis=0)) == 1  # the texts' mean, and no text's own vector
    assert ((model.predict(new).p_True - new.label) ** 2).mean() < brier(frozen)


@pytest.mark.parametrize("on_gpu", [False, True])
def test_new_rows_are_encoded_once_and_get_what_a_test_of_them_gets(tmp_path, monkeypatch, on_gpu):
    files = sorted(pictures("photos").rglob("*.png"))
    (frame := messages(52).assign(file=files)).to_csv("data.csv", index=False)
    data = "--data.path", "data.csv", "--data.target", "label", "--data.image", "file", "--data.image_size", 84
    tuned = tunable(frozen := load(fit(tmp_path, *data) / "checkpoints/best.ckpt"), on_gpu)
    generator, runs, run = torch.Generator().manual_seed(0), [], Backbone.run
    for name, weights in tuned.net.adapters.named_parameters():  # the same in every fold, so that their mean is too
        weights.data[:] = torch.randn(weights.shape[1:], generator=generator) * (0.1 if ".up." in name else 0.2)
    part = read_rows(frame, tuned.fitted, DataOptions(cache=False))
    by_fold = tuned.infer(scoring_loader(part.only(np.tile(part.order, (5, 1)))), 5)
    monkeypatch.setattr(Backbone, "run", lambda *args, **inputs: runs.append(inputs) or run(*args, **inputs))
    found = tuned.predict(frame).p_fine
    assert sum(len(inputs.get("pixel_values", ())) for inputs in runs) == len(files)
    np.testing.assert_allclose(found, tuned.calibrator.log_probs(by_fold).exp()[:, 1], atol=0.005)
    np.testing.assert_allclose(found, np.exp(tuned.assess(part).log_probs[:, 1]), atol=0.005)
    assert abs(found - frozen.predict(frame).p_fine).max() > 0.05


def hedged(seed):
    """As `orders`, but with another word around the two, so that no pair of words tells the class either."""
    frame = orders(seed=seed)
    order = frame.label.map({True: "not good not bad not", False: "not bad not good not"})
    letters = np.random.default_rng(seed).choice(list("abcdefgh"), (len(frame), 4))
    return pd.DataFrame(
        {"text": [f"{a} {b} {own} {c} {d}" for own, (a, b, c, d) in zip(order, letters, strict=True)]}
    ), frame.label


def test_the_default_recipe_improves_on_the_frozen_model_for_new_rows(monkeypatch):
    frozen = []
    monkeypatch.setattr("lightning_bsbs.training.fit.tunable", lambda *args: frozen.append(args[0]) or tunable(*args))
    tuned, (x, y) = BSBSClassifier("best", max_epochs=10, random_state=0).fit(*hedged(0)).model_, hedged(1)
    before, after = (((model.predict(x).p_1 - y) ** 2).mean() for model in (*frozen, tuned))
    assert isinstance(tuned.network, Tuned) and after < 0.8 * before


@pytest.mark.parametrize(("option", "size"), [((), 8), (("--data.batch_size", 20), 20)])
def test_the_users_batch_size_holds_for_fine_tuning_too(tmp_path, monkeypatch, option, size):
    sizes, step = [], ImbalancedClassifier.training_step

    def watched(module, batch, index):
        if isinstance(module.predictor.network, Tuned):
            sizes.append(len(batch[1]) // module.predictor.members)
        return step(module, batch, index)

    monkeypatch.setattr(ImbalancedClassifier, "training_step", watched)
    fit(tmp_path, *options(orders(100), "--trainer.max_epochs", 1, *option))
    assert max(sizes) == size


@pytest.mark.parametrize("first", [0, 1])
def test_a_steps_memory_is_bounded_and_its_gradients_are_the_same(monkeypatch, encoder, first):
    backbone, quiet = fetch(str(encoder("text")), print), DataOptions(cache=False)
    vector = Sentences.fit(messages().message, backbone, quiet)
    adapters = Adapters(backbone.layers("text"), first, [0, 1])
    for weight in adapters.up.values():
        torch.nn.init.normal_(weight, std=0.1, generator=torch.Generator().manual_seed(0))

    def step(rows, bound):
        monkeypatch.setattr("lightning_bsbs.columns.embedding.TRAINED_TOKENS", bound)
        items, held = vector.items([f"{row} " + "my order " * (20 + row % 3 * 20) for row in range(rows)], quiet), []
        with (
            in_float32(),
            torch.autograd.graph.saved_tensors_hooks(lambda x: held.append(x.nbytes) or x, lambda x: x),
        ):
            vectors = adapters(vector.embed, items, torch.arange(rows) % 2)
        return torch.autograd.grad(vectors.sin().sum(), list(adapters.parameters())), sum(held)

    (plain, unbounded), (gradients, bounded), (_, doubled) = step(24, 10**9), step(24, 1024), step(48, 1024)
    torch.testing.assert_close(gradients, plain)
    assert all(gradient.any() for gradient in plain) and max(bounded, doubled) < unbounded / 5


def test_selection_starts_from_the_frozen_models_losses_and_an_epoch_is_part_of_a_pass(monkeypatch):
    frame, found, step = messages(400), {}, ImbalancedClassifier.training_step
    frame.loc[:19, "label"] = np.where(frame.label[:20] == "fine", "complaint", "fine")

    def watched(module, batch, index):
        if isinstance(module.predictor.network, Tuned) and not found:
            schedule = module.trainer.datamodule.sampler.schedule
            found.update(losses=pd.Series(schedule.last).groupby(schedule.rows < 20).mean(), length=schedule.length)
        return step(module, batch, index)

    monkeypatch.setattr(ImbalancedClassifier, "training_step", watched)
    BSBSClassifier("best", max_epochs=8, random_state=0).fit(frame[["message"]], frame.label)
    assert found["losses"][True] > 3 * found["losses"][False] and found["length"] == 160


def test_the_frozen_model_stays_where_it_is_better(tmp_path, monkeypatch, capsys):
    start_from = BestEpoch.start_from
    monkeypatch.setattr(BestEpoch, "start_from", lambda best, loss: start_from(best, 0.0))
    run = fit(
        tmp_path,
        "--data.path",
        pictures("photos"),
        *BEST,
        "--bsbs.noise",
        0.3,
        "--data.test_size",
        0.2,
        "--trainer.max_epochs",
        3,
    )
    output = capsys.readouterr().out
    assert "the frozen model stays" in output and output.count("out-of-fold rows") == 1
    assert isinstance(load(run / "checkpoints/best.ckpt").network, TableNet)
    assert json.loads((run / "metrics.json").read_text())["test/roc_auc"] > 0.95


class Stop(Callback):
    def __init__(self, tuning: bool):
        self.tuning = tuning

    def on_train_epoch_start(self, trainer, module):
        if (
            trainer.current_epoch == (1 if self.tuning else 5)
            and isinstance(module.predictor.network, Tuned) == self.tuning
        ):
            raise MemoryError


@pytest.mark.parametrize("tuning", [False, True])
def test_a_run_that_is_stopped_in_either_stage_ends_the_same(tmp_path, monkeypatch, tuning):
    pace(monkeypatch, 0.01)
    args = options(orders(150), "--trainer.max_epochs", 6)
    whole = fit(tmp_path, *args)
    stop = json.dumps([{"class_path": f"{__name__}.Stop", "init_args": {"tuning": tuning}}])
    with pytest.raises(MemoryError):
        fit(tmp_path, *args, "--trainer.callbacks", stop)
    resumed = fit(tmp_path, *args, "--ckpt_path", latest_run(tmp_path) / "checkpoints/last.ckpt")
    for name in ("best", "last"):
        assert same_weights(*(torch.load(run / f"checkpoints/{name}.ckpt")["state_dict"] for run in (whole, resumed)))


@pytest.mark.xdist_group("processes")
def test_two_processes_encode_train_and_fine_tune(tmp_path, encoder):
    several = "--trainer.devices", 2, "--trainer.accelerator", "cpu", "--model.encoder", encoder("text")
    args = options(messages(101), *several)
    output = finish(start("-m", "lightning_bsbs", "fit", *args, env={"GLOO_SOCKET_IFNAME": "lo"}))
    run = latest_run(tmp_path)
    assert output.count("Brier score, so") == 1 and len(list(Path("lightning_logs").iterdir())) == 1
    assert bsbs("validate", "--ckpt_path", run / "checkpoints/best.ckpt", "--data.path", "texts.csv") == 0
    assert brier(latest_run(tmp_path)) == pytest.approx(brier(run), abs=1e-3)
