import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from lightning_bsbs import BSBSCallback, BSBSSampler, ImbalancedClassifier, ImbalancedDataModule, log_losses
from lightning_bsbs.nets import MLP, DataSummary
from lightning_bsbs.nets.stack import SideBySide, StackedConv2d, StackedLinear, stack
from lightning_bsbs.nets.wrappers import Averaged
from tests.kit import Mine, Watch, numbered, skewed, small_net, trainer


class Alone(Mine):
    def training_step(self, batch, batch_idx):
        return log_losses(self, F.cross_entropy(self.net(batch[0]), batch[1], reduction="none"))


class Custom(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm, self.last = nn.Linear(4, 4), nn.LayerNorm(4), nn.Linear(4, 2)

    def forward(self, x):
        return self.last(x + self.norm(self.first(x)).tanh())


class Centring(Custom):
    def forward(self, x):
        return super().forward(x - x.mean(0))


@pytest.mark.parametrize("net", [MLP([8, 4]), Custom()])
@pytest.mark.parametrize("selection", [{"k": 0.2, "reenter_after": 1}, {"rule": "InfoBatch"}, {}])
def test_each_member_equals_the_same_network_trained_alone(net, selection):
    x, y = skewed(203)
    options = {"max_epochs": 4, "precision": "64-true", "gradient_clip_val": 0.3}
    model = ImbalancedClassifier(net, members=3, lr=0.01)
    data = ImbalancedDataModule.from_arrays(x, y, batch_size=16, seed=7)
    trainer(BSBSCallback(**selection), **options).fit(model, data)
    x, y = torch.from_numpy(x).double(), torch.from_numpy(y)
    together = model.predictor.infer([x])
    for member, rows in enumerate(data.prepared.training):
        alone = Alone(model.predictor.network.members(DataSummary([4], 2), [7000 + member]))
        dataset = TensorDataset(x[rows], y[rows])
        loader = DataLoader(dataset, 16, sampler=BSBSSampler(dataset, seed=7000 + member))
        trainer(BSBSCallback(**selection), **options).fit(alone, loader)
        torch.testing.assert_close(together[member], alone.net(x), rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize("options", [{}, {"stride": 2, "bias": False}, {"groups": 2, "padding": "same", "dilation": 2}])
def test_one_grouped_convolution_equals_each_members_own(options):
    layers, x = StackedConv2d(nn.Conv2d(4, 6, 3, **options) for _ in range(3)), torch.randn(15, 4, 9, 7)
    alone = torch.cat([layer(rows) for layer, rows in zip(layers, x.split(5), strict=True)])
    torch.testing.assert_close(layers.grouped(x), alone)


def test_averaged_weights_come_with_averaged_batch_statistics():
    net, x = Averaged(nn.Sequential(nn.BatchNorm1d(2, momentum=1.0)), decay=0.9), torch.randn(2, 50, 2) + 5
    for step, batch in enumerate(x, 1):
        net(batch)
        net.update(step)
    torch.testing.assert_close(net.average[0].running_mean, x.mean((0, 1)))


def test_a_members_noise_does_not_depend_on_the_others():
    def logits(members, seed):
        model = ImbalancedClassifier(MLP([8]), members=members)
        data = ImbalancedDataModule.from_arrays(*skewed(), val=skewed(seed=1), seed=seed)
        trainer(BSBSCallback(k=0.2, noise=0.5), max_epochs=3, precision="64-true").fit(model, data)
        return model.predictor.infer([torch.ones(1, 4)])

    torch.testing.assert_close(logits(3, seed=4)[0], logits(1, seed=4)[0], rtol=1e-8, atol=1e-9)


def test_the_members_probabilities_are_averaged():
    x, y = skewed()
    model = ImbalancedClassifier(small_net(), members=4, calibrate=False)
    trainer(max_epochs=2).fit(model, ImbalancedDataModule.from_arrays(x, y))
    members = model.predictor.infer([torch.from_numpy(x)]).softmax(-1)
    assert members.std(0).min() > 0
    torch.testing.assert_close(model.eval()(torch.from_numpy(x)).exp(), members.mean(0))


def test_a_member_never_trains_on_the_fold_that_it_scores():
    groups = np.minimum(np.arange(200) // 8, 17)  # one large group makes the folds unequal
    data, watch = ImbalancedDataModule.from_arrays(*numbered(200).tensors, groups=groups, batch_size=8), Watch()
    trainer(watch, max_epochs=1).fit(ImbalancedClassifier(small_net(1), members=5), data)
    trained = torch.cat([batch.view(5, -1) for batch in watch.epochs[0]], 1).long().tolist()
    for own, held in zip(trained, data.prepared.val.layout, strict=True):
        assert set(own) == set(range(200)) - set(held.tolist())
        assert not set(groups[own]) & set(groups[held[held >= 0]])
    assert sorted(data.prepared.val.order) == list(range(200))


def test_linear_layers_are_stacked_unless_the_network_mixes_rows():
    example = DataSummary([4], 2).example()
    assert isinstance(stack([Custom(), Custom()], example).first, StackedLinear)
    assert isinstance(stack([Centring(), Centring()], example), SideBySide)


def test_a_stacks_dropout_has_its_rate_and_differs_between_members():
    torch.manual_seed(0)
    net = stack([nn.Sequential(nn.Dropout(0.3), nn.PReLU()) for _ in range(2)], torch.ones(4, 7))
    first, second = net(torch.ones(6002, 7)).chunk(2)
    assert first.unique().tolist() == pytest.approx([0, 1 / 0.7])
    assert [(first == 0).float().mean(), (first == second).float().mean()] == pytest.approx([0.3, 0.58], abs=0.015)


def test_without_members_the_users_own_network_is_trained_in_place():
    net = small_net()
    before = net[0].weight.clone()
    trainer(max_epochs=1).fit(ImbalancedClassifier(net), ImbalancedDataModule.from_arrays(*skewed()))
    assert not torch.equal(net[0].weight, before)
