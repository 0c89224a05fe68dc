import numpy as np
import pytest
import torch
import torch.nn.functional as F
from lightning.pytorch.tuner import Tuner
from torch import nn
from torch.utils.data import BatchSampler, DataLoader, IterableDataset, TensorDataset

from lightning_bsbs import BSBSCallback, BSBSSampler, ImbalancedClassifier, ImbalancedDataModule, UsageError, log_losses
from lightning_bsbs.selection import Noise, Plan, Rule
from tests.kit import Indexed, Mine, OneCycle, Pooled, Watch, numbered, same_weights, skewed, small_net, trainer

SECOND_EPOCH = sorted([*range(10, 50), *range(40, 50)])


def as_dict(rows):
    return {"name": "x", "x": torch.stack([x for x, _ in rows]), "label": torch.stack([y for _, y in rows])}


def own_loader(dataset, **options):
    return DataLoader(dataset, batch_size=8, sampler=BSBSSampler(dataset, seed=0), **options)


@pytest.mark.parametrize(
    "data",
    [
        lambda rows: {"train_dataloaders": own_loader(rows)},
        lambda rows: {"train_dataloaders": own_loader(rows, collate_fn=as_dict)},
        lambda rows: {"train_dataloaders": own_loader(rows, num_workers=2, persistent_workers=True)},
        lambda rows: {"train_dataloaders": DataLoader(rows, batch_sampler=BatchSampler(BSBSSampler(rows), 8, False))},
        lambda rows: {"datamodule": ImbalancedDataModule.from_datasets(rows, batch_size=8)},
        lambda rows: {"datamodule": ImbalancedDataModule.from_datasets(rows, batch_size=8, num_workers=2)},
        lambda rows: {"datamodule": ImbalancedDataModule.from_datasets(rows, batch_size=8, collate_fn=as_dict)},
        lambda rows: {"datamodule": ImbalancedDataModule.from_arrays(*rows.tensors, batch_size=8)},
    ],
)
def test_the_easiest_rows_sit_out_and_the_hardest_are_seen_twice(data):
    watch = Watch()
    trainer(BSBSCallback(k=0.2), watch, max_epochs=2).fit(Indexed(), **data(numbered(50)))
    assert sorted(watch.rows(0)) == list(range(50)) != watch.rows(0)
    assert sorted(watch.rows(1)) == SECOND_EPOCH


def test_a_loader_made_anew_each_epoch_keeps_the_history():
    class Reloading(Indexed):
        def train_dataloader(self):
            return own_loader(numbered(50))

    watch = Watch()
    trainer(BSBSCallback(k=0.2), watch, max_epochs=2, reload_dataloaders_every_n_epochs=1).fit(Reloading())
    assert sorted(watch.rows(1)) == SECOND_EPOCH


class Plain(Indexed):
    def training_step(self, batch, batch_idx):
        return self.net(batch[0]).mean()


@pytest.mark.parametrize(("module", "callbacks"), [(Plain, []), (Indexed, [BSBSCallback(k=0)])])
def test_without_selection_each_epoch_is_a_new_shuffle(module, callbacks):
    watch = Watch()
    trainer(*callbacks, watch, max_epochs=2).fit(module(), own_loader(numbered(50)))
    assert sorted(watch.rows(0)) == sorted(watch.rows(1)) == list(range(50)) and watch.rows(0) != watch.rows(1)


@pytest.mark.parametrize(("loader", "limit"), [({"drop_last": True}, None), ({}, 3)])
def test_rows_that_an_epoch_did_not_reach_do_not_rank_as_easy(loader, limit):
    watch, callback = Watch(), BSBSCallback(k=0.25)
    trainer(callback, watch, max_epochs=1, limit_train_batches=limit).fit(Indexed(), own_loader(numbered(50), **loader))
    seen = sorted(watch.rows(0))
    dropped = set(range(50)) - set(callback.steps.schedule.window(0, 50)[0].tolist())
    assert sorted(dropped) == seen[: len(seen) // 4]


def test_accumulation_does_not_scale_the_recorded_losses():
    callback = BSBSCallback(k=0)
    trainer(callback, max_epochs=1, accumulate_grad_batches=3).fit(Indexed(), own_loader(numbered(50)))
    assert callback.steps.schedule.last.tolist() == list(range(50))


def test_the_step_is_the_weighted_mean_and_the_ranking_is_unweighted():
    class Doubling(Rule):
        def plan(self, history, size, rng):
            return Plan(np.arange(size), np.where(np.arange(size) < 4, 2.0, 0.5))

    class Weighted(Indexed):
        def training_step(self, batch, batch_idx):
            weights = torch.arange(8.0, device=self.device)
            self.loss = log_losses(self, batch[0][:, 0] + 0 * self.net(batch[0])[:, 0], weights)
            return self.loss

    model, callback = Weighted(), BSBSCallback(rule=Doubling())
    trainer(callback, max_epochs=1).fit(model, own_loader(numbered(8)))
    assert model.loss.item() == pytest.approx(np.mean(np.arange(8) ** 2 * np.repeat([2, 0.5], 4)))
    assert callback.steps.schedule.last.tolist() == list(range(8))


def test_a_module_that_drops_the_weighted_loss_is_stopped_where_that_would_bias_it():
    class Dropping(Indexed):
        def training_step(self, batch, batch_idx):
            log_losses(self, losses := self.net(batch[0])[:, 0].square())
            return losses.mean()

    trainer(BSBSCallback(k=0.2), max_epochs=2).fit(Dropping(), own_loader(numbered(32)))
    with pytest.raises(UsageError, match="must be optimised"):
        trainer(BSBSCallback(), max_epochs=1).fit(Dropping(), own_loader(numbered(32)))


def test_a_nan_loss_is_reported_and_does_not_take_over_the_plan():
    class Faulty(Indexed):
        def training_step(self, batch, batch_idx):
            x = batch[0][:, 0]
            return log_losses(self, torch.where(x == 20, torch.nan, x) + 0 * self.net(batch[0])[:, 0])

    watch = Watch()
    with pytest.warns(UserWarning, match="NaN"):
        trainer(BSBSCallback(k=0.2), watch, max_epochs=2).fit(Faulty(), own_loader(numbered(50)))
    assert watch.rows(1).count(20) == 1 and watch.rows(1).count(49) == 2


@pytest.mark.parametrize("own", [False, True])
def test_noise_starts_in_the_second_epoch_and_spares_categories_and_the_dataset(own):
    x = torch.stack([torch.arange(400.0), torch.arange(400) % 2], 1)
    dataset, watch = TensorDataset(x.clone(), (torch.arange(400) % 5 == 0).long()), Watch()
    data = own_loader(dataset) if own else ImbalancedDataModule.from_arrays(*dataset.tensors)
    trainer(BSBSCallback(k=0, noise=0.2), watch, max_epochs=2).fit(Mine(small_net(2)), data)
    first, second = (torch.cat(watch.epochs[epoch]) for epoch in (0, 1))
    assert (first % 1 == 0).all() and (second[:, 1] % 1 == 0).all() and torch.equal(dataset.tensors[0], x)
    assert (second[:, 0] % 1 != 0).float().mean() == pytest.approx(0.4, abs=0.08)


@pytest.mark.parametrize(("clean", "hard_copies_clean"), [("extra", True), ("random", False)])
def test_only_the_papers_noise_tells_hard_rows_from_others(clean, hard_copies_clean):
    class Labelled(Indexed):
        def training_step(self, batch, batch_idx):
            return log_losses(self, batch[0][:, 0].round() + 0 * self.net(batch[0])[:, 0])

    watch, noise = Watch(), Noise(1e-4, probability=1, clean=clean)
    data = ImbalancedDataModule.from_arrays(*numbered(500).tensors)
    trainer(BSBSCallback(k=0.2, noise=noise), watch, max_epochs=2).fit(Labelled(), data)
    x = torch.cat(watch.epochs[1])[:, 0]
    hard_share = (x[x % 1 == 0] >= 400).float().mean().item()
    assert hard_share == pytest.approx(1 if hard_copies_clean else 0.4, abs=0.15)


def test_noise_goes_to_the_named_key():
    def collate(rows):
        return {"weight": torch.arange(len(rows)).float()[:, None], **as_dict(rows)}

    watch = Watch()
    trainer(BSBSCallback(k=0, noise=Noise(key="x")), watch, max_epochs=2).fit(
        Indexed(), own_loader(numbered(48), collate_fn=collate)
    )
    assert (torch.cat(watch.epochs[1]) % 1 != 0).any()


@pytest.mark.parametrize("rule", ["InfoBatch", "OnlineBatchSelection", "SpacedRepetition"])
def test_loader_workers_do_not_change_a_rule_that_plans_within_the_epoch(rule):
    dataset, models = TensorDataset(*map(torch.from_numpy, skewed(600))), []
    for workers in (0, 2):
        models.append(Mine(small_net()))
        trainer(BSBSCallback(rule=rule), max_epochs=3).fit(models[-1], own_loader(dataset, num_workers=workers))
    assert same_weights(*models)


def test_nor_do_they_when_the_optimiser_asks_for_the_number_of_steps():
    dataset, models = TensorDataset(*map(torch.from_numpy, skewed(80))), []
    for workers in (0, 2):
        models.append(OneCycle(small_net()))
        trainer(BSBSCallback(), max_epochs=2).fit(models[-1], own_loader(dataset, num_workers=workers))
    assert same_weights(*models)


def test_a_second_fit_of_the_same_trainer_goes_on_with_the_history():
    watch, loader, model = Watch(), own_loader(numbered(50), num_workers=1), Indexed()
    fitter = trainer(BSBSCallback(k=0.2), watch, max_epochs=1)
    fitter.fit(model, loader)
    fitter.fit_loop.max_epochs = 2
    fitter.fit(model, loader)
    assert sorted(watch.rows(1)) == SECOND_EPOCH


def test_the_lr_finder_leaves_no_losses_behind():
    models = []
    for finds in (False, True):
        model, data = ImbalancedClassifier(small_net()), ImbalancedDataModule.from_arrays(*skewed(), seed=0)
        fitter = trainer(BSBSCallback(k=0.2), max_epochs=2)
        if finds:
            found = Tuner(fitter).lr_find(model, datamodule=data, num_training=30, update_attr=False)
            assert len(found.results["loss"]) >= 10
        fitter.fit(model, datamodule=data)
        models.append(model)
    assert same_weights(*models)


@pytest.mark.parametrize("members", [None, 3])
def test_mixed_precision_with_clipping_and_accumulation_learns(members):
    fitter = trainer(
        BSBSCallback(k=0.2, noise=0.1),
        max_epochs=8,
        precision="bf16-mixed",
        gradient_clip_val=1.0,
        accumulate_grad_batches=2,
    )
    model = ImbalancedClassifier(small_net(), members=members, lr=0.03)
    fitter.fit(model, ImbalancedDataModule.from_arrays(*skewed(800), seed=0))
    assert fitter.callback_metrics["val/roc_auc"] > 0.9


def test_a_last_batch_of_one_row_does_not_break_batch_normalisation():
    net = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 2))
    callback = BSBSCallback(k=0)
    trainer(callback, max_epochs=1).fit(Mine(net), ImbalancedDataModule.from_arrays(*skewed(65), batch_size=64))
    assert np.isfinite(callback.steps.schedule.last).sum() == 65


@pytest.mark.parametrize("k", [-0.1, 0.51, float("nan")])
def test_k_outside_its_range_is_refused(k):
    with pytest.raises(UsageError, match=r"k must be .* 0 to 0\.5"):
        BSBSCallback(k=k)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda self, logits, y: log_losses(self, F.cross_entropy(logits, y)), "not a scalar"),
        (
            lambda self, logits, y: log_losses(self, F.cross_entropy(logits, y, reduction="none")[1:]),
            "7 losses .* 8 rows",
        ),
        (lambda self, logits, y: F.cross_entropy(logits, y), "must call log_losses"),
    ],
)
def test_a_wrong_training_step_fails_on_the_first_batch(step, message):
    class Wrong(Mine):
        def training_step(self, batch, batch_idx):
            assert batch_idx == 0
            return step(self, self.net(batch[0]), batch[1])

    with pytest.raises(UsageError, match=message):
        trainer(BSBSCallback(), max_epochs=1).fit(Wrong(small_net(1)), own_loader(numbered(50)))


def test_a_loader_without_the_sampler_shows_the_line_to_change():
    with pytest.raises(UsageError, match=r"sampler=BSBSSampler\(dataset\)"):
        trainer(BSBSCallback(), max_epochs=1).fit(Indexed(), DataLoader(numbered(50), 8, shuffle=True))


@pytest.mark.parametrize(
    "data",
    [
        own_loader,
        lambda rows: DataLoader(rows, batch_sampler=Pooled(BSBSSampler(rows))),
        lambda rows: ImbalancedDataModule.from_datasets(rows, batch_size=8),
    ],
)
def test_a_missing_callback_shows_the_line_to_add_before_the_first_step(data):
    fitter = trainer(max_epochs=1)
    with pytest.raises(UsageError, match=r"callbacks=\[BSBSCallback\(\)\]"):
        fitter.fit(Indexed(), data(numbered(50)))
    assert fitter.global_step == 0


def test_log_losses_is_a_plain_mean_without_the_sampler_and_outside_training():
    class Validating(Indexed):
        def validation_step(self, batch, batch_idx):
            self.log("loss", self.training_step(batch, batch_idx))

    fitter, model = trainer(max_epochs=1), Validating()
    assert log_losses(model, torch.arange(4.0)) == 1.5
    fitter.fit(model, DataLoader(numbered(50), 10))
    assert fitter.global_step == 5
    assert fitter.validate(model, own_loader(numbered(50)), verbose=False) == [{"loss": pytest.approx(24.5)}]


def test_an_iterable_dataset_is_refused_wherever_it_comes_in():
    class Stream(IterableDataset):
        def __iter__(self):
            yield from numbered(8)

    for attempt in (
        lambda: BSBSSampler(Stream()),
        lambda: ImbalancedDataModule.from_datasets(Stream()),
        lambda: trainer(BSBSCallback(), max_epochs=1).fit(Indexed(), DataLoader(Stream(), 4)),
    ):
        with pytest.raises(UsageError, match="iterable dataset"):
            attempt()


def test_the_rule_leaves_the_other_terms_of_a_users_loss_alone():
    class WithPenalty(Indexed):
        def training_step(self, batch, batch_idx):
            return log_losses(self, (batch[0][:, 0] > 75) + 0 * self.net(batch[0])[:, 0]) + self.net.bias.sum()

        def on_after_backward(self):
            assert self.net.bias.grad.item() == 1

    trainer(BSBSCallback(), max_epochs=3).fit(WithPenalty(), own_loader(numbered(80)))


@pytest.mark.parametrize("kind", [list, np.array, lambda losses: torch.tensor(losses).bfloat16().requires_grad_()])
@pytest.mark.parametrize("bucketed", [False, True])
def test_starting_losses_stand_in_for_the_first_epoch(kind, bucketed):
    rows, watch = numbered(50), Watch()
    sampler = BSBSSampler(rows, losses=kind(range(50)))
    loader = DataLoader(rows, batch_sampler=Pooled(sampler)) if bucketed else DataLoader(rows, 8, sampler=sampler)
    trainer(BSBSCallback(k=0.2), watch, max_epochs=1).fit(Indexed(), loader)
    assert sorted(watch.rows(0)) == SECOND_EPOCH


@pytest.mark.parametrize("rule", ["SpacedRepetition", "OnlineBatchSelection", "InfoBatch"])
def test_with_starting_losses_hard_rows_come_first_even_if_some_losses_are_unknown(rule):
    rows, watch = numbered(800), Watch()
    losses = np.select([np.arange(800) < 80, np.arange(800) < 760], [2, 0.01], np.nan)
    loader = DataLoader(rows, 20, sampler=BSBSSampler(rows, losses=losses, seed=0))
    trainer(BSBSCallback(rule=rule), watch, max_steps=15).fit(Indexed(), loader)
    assert np.mean(np.array(watch.rows(0)) < 80) > 0.14


@pytest.mark.parametrize(
    ("losses", "message"),
    [
        ([1, 2], "one for each of the 3 rows"),
        ([1, -2, 3], r"losses\[1\] is -2"),
        ([1, 2, np.inf], r"losses\[2\] is inf"),
        (["a", "b", "c"], "a number"),
    ],
)
def test_wrong_starting_losses_are_named(losses, message):
    with pytest.raises(UsageError, match=message):
        BSBSSampler(numbered(3), losses=losses)
