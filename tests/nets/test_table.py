import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lightning_bsbs import BSBSClassifier, ImbalancedClassifier, ImbalancedDataModule
from lightning_bsbs.nets import DataSummary, TableNet
from lightning_bsbs.nets.base import FeatureBlock
from tests.kit import skewed, trainer

CARDINALITIES = [0, 0, 4, 500]


def rows(count):
    generator = torch.Generator().manual_seed(count)
    codes = [torch.randint(cardinality, (count, 1), generator=generator) for cardinality in CARDINALITIES[2:]]
    return torch.cat([torch.randn(count, 2, generator=generator), *codes], 1)


def members(seeds):
    summary = DataSummary([4], 2, CARDINALITIES, rows(1000), torch.tensor([900, 100]))
    net = TableNet().settled(summary).members(summary, seeds).eval()
    for table, seed in zip(net.embeddings[0].data, seeds, strict=True):
        table.normal_(generator=torch.Generator().manual_seed(seed))
    return net


@pytest.mark.parametrize("repeats", [2, 10])
def test_sharing_rows_among_members_equals_repeating_them(repeats):
    net, x = members(range(10)), rows(35)
    torch.testing.assert_close(net(x, repeats), net(x.repeat(repeats, 1)))


@given(st.integers(0, 10**6))
def test_a_member_is_the_network_of_its_own_seed(seed):
    x, seeds = rows(6), range(seed, seed + 7)
    torch.testing.assert_close(members(seeds)(x, 7)[36:], members(seeds[6:])(x))
    torch.testing.assert_close(members(seeds).alone(6, x), members(seeds[6:])(x))


def test_the_scale_of_a_column_does_not_matter_and_outliers_stay_finite():
    x = np.random.default_rng(0).lognormal(size=(600, 2))
    y, wild = x[:, 0] > 3, np.array([[3e38, -3e38], [0, 0]])
    plain, scaled = (BSBSClassifier("fast", max_epochs=10, random_state=0).fit(own, y) for own in (x, 1024 * x))
    np.testing.assert_allclose(plain.predict_proba(x), scaled.predict_proba(1024 * x), atol=1e-3)
    assert plain.predict(wild).tolist() == [True, False]


def test_it_finds_a_single_telling_value_among_others():
    rng = np.random.default_rng(0)
    amount = np.where(rng.random(3000) < 0.1, 5000, rng.integers(10_000, size=3000))
    frame = pd.DataFrame({"amount": amount, "noise": rng.normal(size=3000)})
    model = BSBSClassifier("fast", random_state=0).fit(frame, amount == 5000)
    assert model.predict(pd.DataFrame({"amount": [4990, 5000, 5010], "noise": 0.0})).tolist() == [False, True, False]


@pytest.mark.parametrize("count", [50, 5_000, 5_000_000])
@pytest.mark.parametrize("blocks", [[], [FeatureBlock(20)]])
def test_more_effort_is_never_less_work_and_best_is_more_only_on_text_and_images(count, blocks):
    summary = DataSummary([30], 2, None, torch.zeros(9, 30), torch.tensor([count, count // 10]), blocks=blocks)
    recipes = [TableNet(effort).settled(summary).recipe(summary) for effort in ("fast", "normal", "best")]
    work = [recipe.members * recipe.epochs for recipe in recipes]
    assert work == sorted(work) and all(recipe.members % 5 == 0 for recipe in recipes)
    assert (work[0] < work[2] or count > 1e6) and (blocks or recipes[1] == recipes[2])


def test_only_the_spikes_that_the_rows_have_are_built():
    x = rows(1000)
    x[:50, 0] = 999
    assert TableNet().settled(DataSummary([4], 2, CARDINALITIES, x, torch.tensor([900, 100]))).spikes == 1


def test_the_effort_applies_to_a_named_table_network():
    model = ImbalancedClassifier(TableNet("best"), effort="fast")
    trainer(max_steps=1).fit(model, ImbalancedDataModule.from_arrays(*skewed()))
    assert model.predictor.members == 5
