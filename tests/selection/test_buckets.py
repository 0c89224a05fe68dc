from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import BatchSampler, DataLoader, TensorDataset

from lightning_bsbs import BSBSCallback, BSBSSampler, UsageError, log_losses
from lightning_bsbs.selection import Plan, Rule
from tests.kit import Budget, Indexed, Mine, OneCycle, Pooled, Watch, numbered, same_weights, skewed, small_net, trainer


class Validated(Mine):
    def __init__(self):
        super().__init__(small_net(dropout=0.3))
        self.validated = []

    def validation_step(self, batch, batch_idx):
        if self.trainer.is_last_batch:
            self.validated.append(self.global_step)


class Scheduled(Validated, OneCycle):
    pass


def bucketed(rows, batcher, **options):
    return DataLoader(rows, batch_sampler=batcher(BSBSSampler(rows, seed=0)), **options)


def run(batcher, *callbacks, rows=40, workers=0, model=Validated, ckpt_path=None, **options):
    data, model = TensorDataset(*map(torch.from_numpy, skewed(rows, (0.7, 0.3)))), model()
    fitter = trainer(BSBSCallback(noise=0.2), *callbacks, **{"max_epochs": 3, **options})
    fitter.fit(model, bucketed(data, batcher, num_workers=workers), DataLoader(data, rows), ckpt_path=ckpt_path)
    return model, fitter


@pytest.mark.parametrize("batcher", [Pooled, Budget])
@pytest.mark.parametrize("options", [{}, {"num_workers": 2, "persistent_workers": True}])
def test_the_easiest_rows_sit_out_and_the_hardest_are_seen_twice(batcher, options):
    watch = Watch()
    trainer(BSBSCallback(k=0.2), watch, max_epochs=2).fit(Indexed(), bucketed(numbered(50), batcher, **options))
    assert sorted(watch.rows(0)) == list(range(50))
    assert Counter(watch.rows(1)) == Counter([*range(10, 50), *range(40, 50)])
    assert all((batch[:, 0].diff() >= 0).all() for batch in watch.epochs[1])


@pytest.mark.parametrize("batcher", [Pooled, Budget])
def test_each_weight_and_loss_reaches_its_row_under_a_rule_that_plans_in_parts(batcher):
    planned = []

    class ByRow(Rule):
        def parts(self, history):
            return 7

        def plan(self, history, size, rng):
            rows = rng.integers(200, size=size)
            planned.extend(rows.tolist())
            return Plan(rows, rows + 1.0)

    class Checking(Indexed):
        def training_step(self, batch, batch_idx):
            rows = batch[0][:, 0]
            loss = log_losses(self, rows + 0 * self.net(batch[0])[:, 0])
            assert loss.item() == pytest.approx((rows * (rows + 1)).mean().item(), rel=1e-5)
            return loss

    watch, callback = Watch(), BSBSCallback(rule=ByRow())
    trainer(callback, watch, max_epochs=2).fit(Checking(), bucketed(numbered(200), batcher))
    assert Counter(watch.rows(0) + watch.rows(1)) == Counter(planned)
    assert (callback.steps.schedule.last[planned] == planned).all()


@pytest.mark.parametrize(("drop_last", "sizes"), [(False, {4: 25, 2: 1}), (True, {4: 25})])
def test_batches_of_one_size_stay_whole_across_the_parts_of_an_epoch(drop_last, sizes):
    class Sorted(BatchSampler):
        def __iter__(self):
            return map(sorted, super().__iter__())

    watch = Watch()
    trainer(BSBSCallback(), watch, max_epochs=2).fit(
        Indexed(), bucketed(numbered(102), lambda rows: Sorted(rows, 4, drop_last))
    )
    assert [Counter(map(len, batches)) for batches in watch.epochs.values()] == [sizes] * 2


def test_epochs_of_varying_length_train_all_their_rows_and_end_in_a_validation():
    watch = Watch()
    model, _ = run(Budget, watch, rows=200, max_epochs=5)
    steps = [len(batches) for batches in watch.epochs.values()]
    assert len(set(steps)) > 1 and model.validated == np.cumsum(steps).tolist()
    assert {len(watch.rows(epoch)) for epoch in watch.epochs} == {200}


@pytest.mark.parametrize(("limit", "steps"), [(3, 3), (0.5, 5)])
def test_a_limit_on_the_batches_holds(limit, steps):
    assert run(Pooled, limit_train_batches=limit)[0].validated == [steps, 2 * steps, 3 * steps]


@pytest.mark.parametrize("batcher", [Pooled, Budget])
def test_workers_do_not_change_the_model(batcher):
    assert same_weights(*(run(batcher, rows=300, workers=workers, max_epochs=2)[0] for workers in (0, 2)))


@pytest.mark.parametrize("when", [{"every_n_train_steps": 1}, {"save_on_train_epoch_end": False}, {}])
@pytest.mark.parametrize("options", [{}, {"reload_dataloaders_every_n_epochs": 1, "accumulate_grad_batches": 2}])
def test_a_resumed_run_ends_with_the_same_weights(when, options):
    whole, _ = run(Budget, ModelCheckpoint("saved", "{step}", save_top_k=-1, **when), **options)
    for path in Path("saved").iterdir():
        assert same_weights(run(Budget, ckpt_path=path, **options)[0], whole), path


def test_so_does_one_that_was_cut_short_with_parts_still_to_plan():
    whole, _ = run(Budget, rows=300, max_epochs=2)
    for step in (7, 100):
        run(Budget, rows=300, max_steps=step)[1].save_checkpoint("cut.ckpt")
        assert same_weights(run(Budget, rows=300, max_epochs=2, workers=1, ckpt_path="cut.ckpt")[0], whole), step


def test_a_run_may_take_up_bucketing_when_it_resumes():
    rows, before, after = numbered(50), Watch(), Watch()
    fitter = trainer(BSBSCallback(k=0.2), before, max_steps=3)
    fitter.fit(Indexed(), DataLoader(rows, 4, sampler=BSBSSampler(rows)))
    fitter.save_checkpoint("cut.ckpt")
    trainer(BSBSCallback(k=0.2), after, max_epochs=1).fit(Indexed(), bucketed(rows, Budget), ckpt_path="cut.ckpt")
    assert sorted(before.rows(0) + after.rows(0)) == list(range(50))


def test_the_steps_of_a_run_are_counted_exactly_or_not_at_all():
    _, fitter = run(Pooled, model=Scheduled)
    assert fitter.global_step == fitter.lr_scheduler_configs[0].scheduler.total_steps == 30
    with pytest.raises(UsageError, match="max_steps"):
        run(Budget, model=Scheduled)
    assert run(Budget, model=Scheduled, max_epochs=None, max_steps=25)[1].global_step == 25


class Precomputed:
    def __init__(self, sampler):
        self.sampler, self.batches = sampler, list(Pooled(sampler))

    def __iter__(self):
        return iter(self.batches)


class Padding(Pooled):
    def __iter__(self):
        return (batch + batch[: 4 - len(batch)] for batch in super().__iter__())


@pytest.mark.parametrize(
    ("batcher", "message"),
    [
        (Precomputed, "must read the BSBSSampler anew"),
        (Padding, "not that often"),
        (lambda sampler: list(Pooled(sampler)), "keep its BSBSSampler in an attribute"),
    ],
)
def test_a_batch_sampler_that_cannot_follow_a_plan_is_refused_before_the_first_step(batcher, message):
    fitter = trainer(BSBSCallback(k=0.2), max_epochs=2)
    with pytest.raises(UsageError, match=message):
        fitter.fit(Indexed(), bucketed(numbered(50), batcher))
    assert fitter.global_step == 0
