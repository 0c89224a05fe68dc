"""The self-tuning rule: unbiased, as steady as plain training, and honest about what it saves."""

import logging
import re

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from lightning_bsbs import BSBSCallback, BSBSSampler, log_losses
from lightning_bsbs.selection import SpacedRepetition
from lightning_bsbs.selection.schedule import Member, Schedule
from tests.kit import Mine, Watch, trainer


def epochs_of(losses, epochs, batch=64, boost=True, seed=0, labels=None):
    """Each epoch's steps, as rows and weights, where a visit shows the row's entry in `losses`, a little changed."""
    members, random = [Member(np.arange(len(losses)), seed)], np.random.default_rng(seed)
    schedule = Schedule(members, [SpacedRepetition(boost)], length=len(losses), step=batch, labels=labels)
    for _ in range(epochs):
        steps = []
        for low in range(0, len(losses), batch):
            slots = schedule.window(low, min(low + batch, len(losses)))[0]
            steps.append((slots[slots >= 0], schedule.weights[0, low : low + batch][slots >= 0]))
            schedule.record(losses[schedule.rows_of(slots)][None] * random.uniform(0.99, 1.01, len(slots)))
            schedule.cursor += batch
            schedule.plan()
        yield steps
        schedule.advance()


def visits_of(steps, rows):
    return np.bincount(np.concatenate([own for own, _ in steps]), minlength=rows)


SKEWED = (np.random.default_rng(0).exponential(size=6400) ** 4 / 200).clip(max=6)
"""Mostly tiny, and a few as large as a cross-entropy gets."""


@given(st.integers(1, 300), st.sampled_from([1, 8, 32]), st.booleans(), st.booleans(), st.integers(0, 99))
def test_any_number_of_rows_gets_sound_plans(rows, batch, labelled, boost, seed):
    random = np.random.default_rng(seed)
    labels = random.integers(3, size=rows) if labelled else None
    for steps in epochs_of(random.exponential(size=rows) ** 4, 3, batch, boost, seed, labels):
        assert all(len(own) and (weights > 0).all() and weights.max() < 8.5 for own, weights in steps)
        assert visits_of(steps, rows).max() <= 3


@pytest.mark.parametrize("boost", [True, False])
def test_every_stretch_of_steps_is_unbiased_for_easy_and_for_hard_rows(boost):
    groups = np.digitize(SKEWED, np.quantile(SKEWED, [0.5, 0.9]))
    runs = ([step for steps in epochs_of(SKEWED, 4, boost=boost, seed=seed) for step in steps] for seed in range(30))
    shares = [[np.bincount(groups[rows], weights, 3) / len(rows) for rows, weights in run] for run in runs]
    for quarter in np.reshape(shares, (30, 16, 25, 3)).mean((0, 2)):
        assert quarter == pytest.approx([0.5, 0.4, 0.1], rel=0.06)


def test_a_batchs_classes_vary_as_much_as_in_plain_training():
    labels = np.arange(6400) % 4 == 0
    (steps,) = epochs_of(np.full(6400, 0.3), 1, labels=labels.astype(int))
    assert np.var([labels[rows].sum() for rows, _ in steps]) == pytest.approx(64 * 0.25 * 0.75, rel=0.35)


def test_smaller_batches_are_about_as_steady_as_full_ones_and_no_row_comes_more_often():
    errors, (first, *_, last) = -np.expm1(-SKEWED), epochs_of(SKEWED, 3)
    assert (visits_of(first, 6400) == 1).all()
    visits = visits_of(last, 6400)
    assert visits.mean() < 0.35 and visits[SKEWED > 2].mean() == pytest.approx(1, abs=0.03)
    variance = np.mean([np.square(weights * errors[rows] / len(rows)).sum() for rows, weights in last])
    assert 1 <= variance / (np.square(errors).mean() / 64) < 1.25


def test_batches_shrink_far_only_once_easy_rows_have_proved_easy_again():
    _, second = epochs_of(SKEWED, 2)
    assert len(second[0][0]) >= 48 and len(second[-1][0]) <= 24


@pytest.mark.parametrize("scale", [2.0**-80, 2.0**80])
def test_it_does_not_depend_on_the_scale_of_the_loss(scale):
    one, other = ([visits_of(steps, 640) for steps in epochs_of(SKEWED[:640] * own, 4)] for own in (1, scale))
    assert np.array_equal(one, other)


@pytest.mark.parametrize("loss", [0, -1, 0.3])
def test_equal_losses_are_plain_training(loss):
    for steps in epochs_of(np.full(640, loss), 5):
        assert (visits_of(steps, 640) == 1).all() and all(weights == pytest.approx(1) for _, weights in steps)


class Told(Mine):
    """A row's input is its index and its loss."""

    def training_step(self, batch, batch_idx):
        return log_losses(self, batch[0][:, 1] + 0 * self.net(batch[0])[:, 0])


def run(losses, *layers, rule=None, **loading):
    rows, watch = TensorDataset(torch.tensor(np.c_[np.arange(len(losses)), losses]).float()), Watch()
    loader = DataLoader(rows, 64, sampler=BSBSSampler(rows, seed=0), **loading)
    callback = BSBSCallback(rule=rule)
    trainer(callback, watch, max_epochs=3).fit(Told(nn.Sequential(*layers, nn.Linear(2, 1))), loader)
    return [list(map(len, batches)) for batches in watch.epochs.values()], callback


@pytest.mark.parametrize(("loading", "steps"), [({}, 32), ({"drop_last": True}, 31), ({"num_workers": 1}, 32)])
def test_a_users_run_keeps_its_steps_and_is_told_what_it_saved(loading, steps, caplog):
    with caplog.at_level(logging.INFO, "lightning.pytorch"):
        sizes, callback = run(SKEWED[:2000], **loading)
    assert list(map(len, sizes)) == [steps] * 3 and sizes[0][0] == 64 and max(sizes[2]) <= 24
    last = callback.steps.schedule.last
    assert np.isnan(last).mean() < 0.01 and last[last >= 0] == pytest.approx(SKEWED[:2000][last >= 0])
    share = int(re.search(r"trained on (\d+)% of the rows", callback.outcome)[1])
    assert share == pytest.approx(100 * np.sum(sizes) / 6000, abs=1.5) and callback.outcome in caplog.text


def test_it_says_so_where_there_is_nothing_to_gain():
    sizes, callback = run(np.linspace(0.6, 0.8, 640))
    assert np.all(np.equal(sizes, 64)) and "nothing to gain" in callback.outcome


def test_batch_normalisation_keeps_sixteen_rows_and_without_boost_all_stay():
    losses = np.where(np.arange(1280) % 100, 1e-4, 3)
    assert np.min(run(losses)[0]) == 12 and np.min(run(losses, nn.BatchNorm1d(2))[0]) == 16
    assert np.min(run(losses, rule=SpacedRepetition(boost=False))[0]) == 64
