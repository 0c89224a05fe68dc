"""However a dataset's rows are fetched, they are those that a plain `DataLoader` gives."""

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, DataLoader, Subset, TensorDataset, default_collate

from lightning_bsbs import BSBSCallback, BSBSSampler
from lightning_bsbs.read.datasets import BatchedDataset
from lightning_bsbs.selection.loaders import with_bsbs_sampler
from lightning_bsbs.selection.sampler import Draw
from lightning_bsbs.support.batches import labels_of
from tests.kit import Mine, same_weights, small_net, trainer

X, Y = torch.arange(400.0).view(100, 4) / 400, torch.arange(100) % 2
WHOLE = TensorDataset(X, Y)


class Doubled(TensorDataset):
    def __getitem__(self, row):
        return 2 * X[row], Y[row]


class Fetching:
    """It fetches several rows at once, and counts those that it is asked for alone."""

    alone = 0

    def __init__(self, form):
        self.form = form

    def __len__(self):
        return len(X)

    def __getitem__(self, row):
        self.alone += 1
        return WHOLE[row]

    def __getitems__(self, rows):
        return [WHOLE[row] for row in rows] if self.form == "rows" else self.form(WHOLE[rows])


DATASETS = {
    "tensors": WHOLE,
    "a list of indices": Subset(WHOLE, [*range(99, 50, -1), -3]),
    "tensor, array and range": Subset(Subset(Subset(WHOLE, range(5, 95)), np.arange(80)[::-1]), torch.arange(9, 70)),
    "joined": ConcatDataset([Subset(WHOLE, range(30, 60)), Subset(WHOLE, []), WHOLE, TensorDataset(-X, Y)]),
    "a subset of joined ones": Subset(ConcatDataset([WHOLE, TensorDataset(-X, Y)]), range(-1, -200, -3)),
    "a subclass": Doubled(X, Y),
    "joined with a subclass": ConcatDataset([WHOLE, Doubled(X, Y)]),
}


@pytest.mark.parametrize("name", DATASETS)
def test_a_batch_equals_its_rows_collated(name):
    dataset = DATASETS[name]
    for size in (1, 2, 150):
        rows = np.random.default_rng(size).integers(len(dataset), size=size, dtype=np.int32)
        expected = default_collate([dataset[row] for row in rows.tolist()])
        torch.testing.assert_close(BatchedDataset(dataset)[Draw(rows)], expected, rtol=0, atol=0)
    assert BatchedDataset(dataset).gathers == ("subclass" not in name)


def test_a_collate_fn_still_gets_single_rows():
    assert BatchedDataset(WHOLE, len)[Draw(np.arange(7))] == 7


@pytest.mark.parametrize("form", ["rows", tuple, list, lambda batch: [part.numpy() for part in batch]])
def test_a_dataset_that_fetches_several_rows_is_never_asked_for_one(form):
    dataset = Subset(fetching := Fetching(form), range(1, 100))
    for rows in ([4], [4, 1], [4, 1, 9]):
        x, y = BatchedDataset(dataset)[Draw(np.array(rows))]
        assert x.equal(X[1:][rows]) and y.equal(Y[1:][rows])
    assert labels_of(dataset).tolist() == Y[1:].tolist() and not fetching.alone


def test_a_batch_in_a_form_of_its_own_goes_to_the_collate_fn_or_is_done_without():
    dataset, draw = Fetching(lambda batch: {"x": batch[0].tolist(), "y": batch[1].tolist()}), Draw(np.arange(3))
    assert BatchedDataset(dataset, lambda batch: batch["y"])[draw] == [0, 1, 0]
    assert BatchedDataset(dataset)[draw][0].equal(X[:3]) and labels_of(dataset).tolist() == Y.tolist()


def test_an_own_loader_of_tensors_trains_as_one_that_goes_row_by_row():
    models = []
    for collate in (None, lambda rows: default_collate(rows)):
        loader = DataLoader(WHOLE, 16, sampler=BSBSSampler(WHOLE, seed=0), collate_fn=collate, drop_last=True)
        assert (type(with_bsbs_sampler(loader)) is DataLoader) == bool(collate)
        models.append(Mine(small_net()))
        fitter = trainer(BSBSCallback(k=0.2, noise=0.1), max_epochs=3)
        fitter.fit(models[-1], loader)
        assert type(loader) is DataLoader and fitter.train_dataloader.dataset is WHOLE
    assert same_weights(*models) and X.equal(torch.arange(400.0).view(100, 4) / 400)
