import pytest
import torch
from torch import nn
from torchvision import models

from lightning_bsbs.nets import DataSummary, SmallCNN, TorchVision
from lightning_bsbs.nets.images import NORMALISATION

FILES = DataSummary([3, 32, 32], 2, normalised=True)


@pytest.mark.parametrize("name", ["resnet18", "squeezenet1_1", "googlenet", "mobilenet_v3_small"])
def test_a_model_fits_the_classes_and_small_grey_images(name):
    assert TorchVision(name).build(DataSummary([1, 16, 16], 3))(torch.rand(2, 1, 16, 16)).shape == (2, 3)


@pytest.mark.parametrize("name", ["mobilenet_v3_small", "mnasnet0_5"])
def test_a_model_predicts_what_it_learnt_in_a_few_steps(name):
    torch.manual_seed(0)
    y = torch.arange(32) % 2
    x = torch.randn(32, 3, 32, 32) / 4 + (2 * y - 1).view(-1, 1, 1, 1)
    net = TorchVision(name).build(DataSummary([3, 32, 32], 2, x=x, counts=y.bincount()))
    optimiser = torch.optim.Adam(net.parameters(), fused=True)
    for _ in range(10):
        optimiser.zero_grad()
        nn.functional.cross_entropy(net(x), y).backward()
        optimiser.step()
    assert (net.eval()(x).argmax(1) == y).sum() >= 29


def received(network, x):
    """What reaches torchvision's model."""
    with torch.device("meta"):
        original = network._original(download=False)
    network._original = lambda download: original
    net = network.build(DataSummary(list(x.shape[1:]), 2))
    net.net = nn.Identity()
    return net(x)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("name", ["efficientnet_v2_l", "inception_v3"])
def test_pretrained_weights_get_what_their_own_transforms_give(name, channels):
    image, (mean, std) = torch.full((1, channels, 40, 40), 0.8), NORMALISATION[channels]
    wanted = models.get_model_weights(name).DEFAULT.transforms()(image.expand(-1, 3, -1, -1))
    network = TorchVision(name, pretrained=True).settled(FILES)
    torch.testing.assert_close(received(network, (image - mean) / std), wanted)
    assert network.largest_side == wanted.shape[-1]


def test_a_checkpoint_that_stores_no_size_or_normalisation_gets_its_images_as_they_are():
    x = torch.rand(1, 3, 40, 40)
    assert torch.equal(received(TorchVision("efficientnet_v2_l", pretrained=True), x), x)


@pytest.mark.parametrize("name", ["vit_h_14", "googlenet", "inception_v3"])
def test_a_pretrained_model_is_rebuilt_in_the_shape_of_its_weights(name, monkeypatch):
    monkeypatch.setattr(models.WeightsEnum, "get_state_dict", lambda *_, **__: {})
    monkeypatch.setattr(nn.Module, "load_state_dict", lambda *_: None)
    network = TorchVision(name, pretrained=True).settled(FILES)
    with torch.device("meta"):
        nets = [network.build(DataSummary([3, 32, 32], 2, x=x)) for x in (torch.zeros(2, 3, 32, 32), None)]
    trained, rebuilt = ({key: value.shape for key, value in net.state_dict().items()} for net in nets)
    assert trained == rebuilt and nets[0].side == nets[1].side == network.side


@pytest.mark.parametrize("mps", [False, True])
def test_channels_come_last_only_where_there_is_no_mps(mps, monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    assert SmallCNN().build(DataSummary([3, 16, 16], 2))[0].weight.is_contiguous() == mps
