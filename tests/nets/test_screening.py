import numpy as np
import torch

from lightning_bsbs.nets.screening import column_evidence, column_gains
from lightning_bsbs.nets.training_set import TrainingSet


def test_evidence_singles_out_a_trend_a_tail_and_a_category():
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.normal(size=(3000, 40)), rng.integers(100, size=3000) % 5])
    y = (rng.logistic(size=3000) < x[:, 0] + 2 * (abs(x[:, 1]) > 1.5) + (x[:, 40] == 3) - 3).astype(int)
    evidence = column_evidence(TrainingSet(x, y, [np.arange(3000)]), [0] * 40 + [5])[0]
    assert (evidence > 5).nonzero()[:, 0].tolist() == [0, 1, 40]


def test_columns_are_turned_down_only_where_few_of_them_tell():
    few, most = torch.zeros(2, 2, 100)
    few[:, :3], most[:, :90] = 20, 20
    strict = torch.tensor([[True], [False]])
    gains = column_gains(few, strict)
    assert 0 < gains[0, -1] < gains[1, -1] < 0.1 * gains[1, 0]
    assert column_gains(most, strict).min() > 0.9
