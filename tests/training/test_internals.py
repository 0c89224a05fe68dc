"""The private parts of Lightning and torch still do what the package relies on."""

import pytest
import torch
from lightning.pytorch import Callback
from torch.utils.data import DataLoader

from lightning_bsbs.support.torch_internals import keep_local, with_samplers
from lightning_bsbs.training import lightning_internals
from lightning_bsbs.training.optimiser import LeanAdam
from tests.kit import Indexed, Watch, numbered, same_weights, small_net, trainer


def in_order(rows=8, **options):
    return DataLoader(numbered(rows), 2, **options)


def test_a_loader_is_replaced_until_that_is_undone():
    for undone, rows in ((False, 4), (True, 8)):
        watch = Watch()
        fitter = trainer(watch, max_epochs=1)
        lightning_internals.intercept_loader(fitter, lambda loader: in_order(4))
        if undone:
            lightning_internals.intercept_loader(fitter, None)
        fitter.fit(Indexed(), in_order())
        assert watch.rows(0) == list(range(rows))


def test_a_restarted_loader_forgets_what_it_prefetched():
    order, watch = [0, 1, 2, 3], Watch()

    class Reversing(Callback):
        def on_train_start(self, trainer, module):
            order.reverse()
            lightning_internals.restart_loader(trainer)

    trainer(Reversing(), watch, max_epochs=1).fit(Indexed(), in_order(sampler=order, num_workers=1))
    assert watch.rows(0) == [3, 2, 1, 0]


def test_an_epoch_that_was_cut_short_goes_on_from_the_given_step():
    steps = []

    class Rewinding(Callback):
        def on_load_checkpoint(self, trainer, module, checkpoint):
            lightning_internals.reopen_epoch(checkpoint, 1)

        def on_train_start(self, trainer, module):
            lightning_internals.rewind(trainer, 1, 2)

        def on_train_batch_start(self, trainer, module, batch, batch_idx):
            steps.append((trainer.current_epoch, batch_idx))

    fitter = trainer(max_steps=5)
    fitter.fit(Indexed(), in_order())
    fitter.save_checkpoint("cut.ckpt")
    trainer(Rewinding(), max_epochs=2).fit(Indexed(), in_order(), ckpt_path="cut.ckpt")
    assert steps == [(1, 2), (1, 3)]


@pytest.mark.parametrize("steps", [2, 6])
def test_an_epoch_ends_and_validates_at_the_marked_step(steps):
    validated = []

    class Understated(DataLoader):
        def __len__(self):
            return 4

    class Marking(Indexed):
        def on_train_batch_start(self, batch, batch_idx):
            lightning_internals.mark_step(self.trainer, batch_idx + 1 == steps, 4)

        def validation_step(self, batch, batch_idx):
            validated.append(self.global_step)

    trainer(max_epochs=2).fit(Marking(), Understated(numbered(20), 2), in_order(2))
    assert validated == [steps, 2 * steps]


def test_a_copy_of_a_loader_draws_from_its_own_batch_sampler():
    loader = in_order(4, num_workers=1, persistent_workers=True)
    for each, rows in ((lambda: loader, [0, 1]), (lambda: with_samplers(loader, None, [[3, 0, 1]]), [3, 0, 1])):
        assert next(iter(each()))[0].flatten().tolist() == rows


def test_the_fused_kernel_takes_the_steps_of_adamw():
    models = []
    for kind in (LeanAdam, torch.optim.AdamW):
        models.append(torch.nn.ModuleDict({"net": small_net()}))
        optimiser = kind(models[-1].parameters(), 0.01, betas=(0.8, 0.9), weight_decay=0.1, fused=True)
        for _ in range(5):
            optimiser.zero_grad()
            models[-1].net(torch.randn(8, 4)).square().sum().backward()
            optimiser.step()
    assert same_weights(*models)


def test_ddp_leaves_local_buffers_alone():
    net = torch.nn.Sequential(
        torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2), torch.nn.InstanceNorm1d(2, track_running_stats=True)
    )
    keep_local(net, torch.nn.BatchNorm1d)
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    try:
        sent = torch.nn.parallel.DistributedDataParallel(net).named_module_buffers
    finally:
        torch.distributed.destroy_process_group()
    assert {name[0] for name in sent} == {"2"}
