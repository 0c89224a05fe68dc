import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from lightning_bsbs import UsageError
from lightning_bsbs.selection import (
    BSBS,
    ClassBalanced,
    History,
    InfoBatch,
    Noise,
    OnlineBatchSelection,
    Submodular,
)
from lightning_bsbs.selection.noise import NoiseBank


def rng(seed=0):
    return np.random.default_rng(seed)


def add_noise(bank, x):
    bank.apply(x, bank.draw(torch.from_numpy(bank.offsets(rng().integers(2**32, size=len(x)), None))))
    return x


def history_of(losses, **fields):
    return History(np.array(losses, np.float32), **{"epoch": 1, **fields})


@given(st.integers(10, 80), st.floats(0, 0.5), st.sampled_from([None, 1, 2]), st.integers(0, 99))
def test_bsbs_follows_the_papers_update_epoch_after_epoch(n, k, reenter, seed):
    random, count = rng(seed), int(k * n + 1e-6)
    bl, ema, out_for = random.random(n).astype(np.float32), np.zeros(n), np.zeros(n, int)
    history, rule = history_of(bl), BSBS(k, 0.7, reenter)
    for _ in range(6):
        visits = np.bincount(rule.plan(history, n, random).rows, minlength=n)
        ema = 0.7 * ema + 0.3 * bl
        if reenter is not None:
            bl[out_for > reenter], out_for[out_for > reenter] = bl.mean(dtype=np.float64), 0
        if count and np.sort(bl)[count - 1] == np.sort(bl)[count]:
            return  # re-entered rows tie at the cut, and either may sit out
        expected = np.ones(n, int)
        expected[np.argsort(bl)[:count]] -= 1
        expected[np.argsort(-ema)[:count]] += 1
        assert visits.tolist() == expected.tolist()
        out_for = np.where(expected == 0, out_for + 1, 0)
        bl[visits > 0] = history.last[visits > 0] = random.random((visits > 0).sum()).astype(np.float32)


def test_ties_do_not_drop_the_first_rows_of_a_sorted_file():
    plan = BSBS(0.2).plan(history_of([0] * 800 + [1] * 200), 1000, rng())
    dropped = np.setdiff1d(np.arange(1000), plan.rows)
    assert len(dropped) == 200 and 330 < dropped.mean() < 470


def test_a_row_without_a_loss_is_neither_dropped_nor_repeated():
    losses = np.where(np.arange(100) < 50, np.nan, np.arange(100))
    visits = np.bincount(BSBS(0.2).plan(history_of(losses), 100, rng()).rows, minlength=100)
    assert visits.tolist() == [1] * 50 + [0] * 10 + [1] * 30 + [2] * 10


@pytest.mark.parametrize(("after", "epochs", "back"), [(2, None, 4), (0.2, 20, 6), (0.2, None, 4), (None, 20, None)])
def test_an_easy_row_reenters_after_its_time_out(after, epochs, back):
    history = history_of(np.arange(10), epochs=epochs)
    seen = [0 in BSBS(0.1, reenter_after=after).plan(history, 10, rng()).rows for _ in range(8)]
    assert (seen.index(True) + 1 if any(seen) else None) == back


def test_only_the_added_copies_are_marked_extra():
    plan = BSBS(0.2).plan(history_of(np.arange(10)), 10, rng())
    assert sorted(plan.rows[plan.extra]) == [8, 9] and sorted(plan.rows[~plan.extra]) == list(range(2, 10))


def test_online_batch_selection_draws_by_rank_under_a_decaying_pressure():
    history = history_of([0.1, 5, 2, 0.3], epoch=5, epochs=10)
    shares = np.bincount(OnlineBatchSelection(100, 1).plan(history, 200_000, rng()).rows) / 200_000
    expected = np.exp(-np.array([3, 0, 1, 2]) * np.log(10) / 4)
    assert shares == pytest.approx(expected / expected.sum(), abs=0.005)


def test_infobatch_halves_easy_rows_doubles_their_weight_and_ends_on_all_rows():
    history = history_of([0] * 900 + [5] * 100, epochs=16)
    plans = [InfoBatch().plan(history, 500, rng(seed)) for seed in range(110)]
    rows, weights = (np.concatenate([getattr(plan, name) for plan in plans]) for name in ("rows", "weights"))
    visits = np.bincount(rows)
    assert visits[:900].mean() / visits[900:].mean() == pytest.approx(0.5, abs=0.01) and np.ptp(visits[900:]) <= 1
    assert (weights == np.where(rows < 900, 2, 1)).all()
    history.epoch = 14
    assert sorted(InfoBatch().plan(history, 1000, rng()).rows) == list(range(1000))


def test_class_balanced_draws_each_class_equally_and_needs_labels():
    labels = np.repeat([0, 1, 2], [900, 90, 10])
    rows = ClassBalanced().plan(history_of(np.zeros(1000), labels=labels), 60_000, rng()).rows
    assert np.bincount(labels[rows]) / 60_000 == pytest.approx([1 / 3] * 3, abs=0.01)
    with pytest.raises(UsageError, match="labels="):
        ClassBalanced().plan(history_of([1, 2]), 2, rng())


def test_submodular_picks_the_candidate_with_the_greatest_gain():
    features, own, offers = rng().random((40, 5)), rng(1).random(40) / 20, np.arange(40).reshape(8, 5)
    batch = []
    for line in offers:
        nearest = [min((np.linalg.norm(features[row] - features[b]) for b in batch), default=0) for row in line]
        coverage = [np.sqrt(features[[*batch, row]].sum(0)).sum() for row in line]
        batch.append(line[np.argmax(own[line] + 0.1 * np.array(nearest) + 0.2 * np.array(coverage))])
    assert Submodular().fill(np.stack([offers[::-1], offers]), own, features)[1].tolist() == batch


def test_submodular_uses_each_row_once_an_epoch_and_uncertain_rows_first():
    p = np.linspace(0.001, 0.5, 200)
    history = history_of(
        np.zeros(200), batch_size=4, probe=lambda rows: (np.c_[p, 1 - p][rows], np.ones((len(rows), 1)))
    )
    rows = []
    for part in range(Submodular().parts(history)):
        history.part = part
        rows += Submodular().plan(history, 20, rng()).rows.tolist()
    assert sorted(rows) == list(range(200)) and np.mean(rows[:20]) > 160


@pytest.mark.parametrize(
    ("kind", "law"),
    [
        ("gaussian", stats.norm()),
        ("uniform", stats.uniform(-(3**0.5), 12**0.5)),
        ("laplace", stats.laplace(0, 0.5**0.5)),
    ],
)
def test_noise_has_its_law_in_each_features_own_spread(kind, law):
    x = torch.zeros(4000, 3)
    bank = NoiseBank(Noise(0.2, kind=kind, clean="none"), x, torch.tensor([1.0, 100.0, 0.0]))
    noised = add_noise(bank, x).numpy()
    assert (noised[:, :2] != 0).mean() == pytest.approx(0.5, abs=0.02) and not noised[:, 2].any()
    for column, spread in ((0, 0.2), (1, 20)):
        assert stats.kstest(noised[noised[:, column] != 0, column] / spread, law.cdf).pvalue > 0.001


def test_multiplied_noise_is_in_proportion_to_the_value():
    x = torch.tensor([[0.0, 50.0]]).repeat(4000, 1)
    bank = NoiseBank(Noise(0.2, 1, multiply=True, clean="none"), x, torch.tensor([3.0, 3.0]))
    noised = add_noise(bank, x)
    assert noised.std(0).tolist() == pytest.approx([0, 10], rel=0.05)
