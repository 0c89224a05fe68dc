"""Which rows `validate`, `test` and `predict` score, however the model and the data were put together."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

from lightning_bsbs import BSBSCallback, ImbalancedClassifier, ImbalancedDataModule, UsageError, predict
from lightning_bsbs.nets import MLP
from tests.columns.test_images import draw
from tests.kit import Indexed, Watch, finish, skewed, small_net, start, table, trainer


def fitted(data, net=None, **options):
    model, fitter = ImbalancedClassifier(net or MLP(), lr=0.02, **options), trainer(max_epochs=3)
    fitter.fit(model, data)
    fitter.save_checkpoint("model.ckpt")
    return model, fitter


def test_a_users_loader_after_a_fit_is_scored_against_its_own_labels():
    model, fitter = fitted(ImbalancedDataModule.from_arrays(*skewed(), seed=0), members=3)
    x, y = skewed(90, apart=9, seed=1)
    loader = DataLoader(TensorDataset(torch.from_numpy(x), torch.from_numpy(y)), batch_size=32)
    assert fitter.test(model, loader, verbose=False)[0]["test/roc_auc"] == 1
    np.testing.assert_allclose(torch.cat(fitter.predict(model, loader))[:, 1], predict(model, x).p_1, atol=1e-5)


def test_a_loaded_model_is_scored_on_the_rows_that_its_fit_held_out():
    data = ImbalancedDataModule(table(), "churn", test_size=0.2, seed=3)
    fitted(data)
    model = ImbalancedClassifier.load_from_checkpoint("model.ckpt")
    for stage, part in (("test", data.prepared.test), ("validate", data.prepared.val)):
        getattr(trainer(), stage)(model, ImbalancedDataModule(table(), "churn"), verbose=False)
        assert model.part.order.tolist() == part.order.tolist()


def test_of_a_training_file_that_has_grown_only_the_new_rows_are_tested():
    model, _ = fitted(ImbalancedDataModule(table(), "churn"))
    trainer().test(model, ImbalancedDataModule(pd.concat([table(), table(50, seed=1)]), "churn"), verbose=False)
    assert model.part.order.tolist() == list(range(400, 450))


def test_models_that_share_a_data_module_share_its_split():
    data, parts = ImbalancedDataModule(table(), "churn", test_size=0.2), []
    first, _ = fitted(data)
    parts.append(data.prepared.test.order.tolist())
    torch.manual_seed(99)
    fitted(data, members=3)
    trainer().test(first, data, verbose=False)
    assert parts[0] == data.prepared.test.order.tolist() == first.part.order.tolist()


def test_other_lazy_rows_with_the_same_labels_are_other_data():
    model, _ = fitted(ImbalancedDataModule(draw("photos")))
    trainer().test(model, ImbalancedDataModule(draw("later", seed=1)), verbose=False)
    assert len(model.outcomes[0].y) == 50
    x, y = map(torch.from_numpy, skewed())
    fitted(ImbalancedDataModule.from_datasets(TensorDataset(x, y)))
    with pytest.raises(UsageError, match="other data"):
        other = ImbalancedDataModule.from_datasets(TensorDataset(x + 1, y))
        trainer(max_epochs=4).fit(ImbalancedClassifier(MLP()), other, ckpt_path="model.ckpt")


def test_a_loaded_model_trains_further_or_refuses_other_columns():
    data = ImbalancedDataModule(table(), "churn", seed=0)
    fitted(data, "TableNet", members=5)
    model = ImbalancedClassifier.load_from_checkpoint("model.ckpt", lr=1e-6)
    before = model.net.live.scale.clone()
    trainer(max_epochs=1).fit(model, data)
    assert 0 < (model.net.live.scale - before).abs().max() < 1e-4
    with pytest.raises(UsageError, match="lacks"):
        trainer(max_epochs=1).fit(model, ImbalancedDataModule(table().drop(columns="a"), "churn"))


def test_a_users_dataset_need_not_hold_classes():
    rows, watch = TensorDataset(torch.arange(200.0)[:, None], torch.arange(200)), Watch()
    trainer(BSBSCallback(k=0.1), watch, max_epochs=2).fit(Indexed(), ImbalancedDataModule.from_datasets(rows))
    assert min(watch.rows(1)) == 20


def test_training_leaves_the_global_seed_as_it_was():
    net = small_net(seed=5)
    fitted(ImbalancedDataModule.from_arrays(*skewed()), net)
    assert torch.initial_seed() == 5


def test_forked_processes_hand_the_trained_model_back():
    script = (
        "from tests.kit import *; from lightning_bsbs import *\n"
        "model = ImbalancedClassifier('MLP', members=3, lr=0.02)\n"
        "fitter = trainer(max_epochs=4, strategy='ddp_fork', accelerator='cpu', devices=2)\n"
        "fitter.fit(model, ImbalancedDataModule(table(), 'churn'))\n"
        "new = table(seed=1); print('right:', (predict(model, new).prediction == new.churn).mean() > 0.88)"
    )
    assert "right: True" in finish(start("-c", script))
