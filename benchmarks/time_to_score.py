"""Time to tuned plain training's score, in an own module: `python -m benchmarks.time_to_score [TASK ...]`.

The budget that each side needs comes from `benchmarks.convergence`.
"""

import sys
from functools import partial

import torch.nn.functional as F
from torch.utils.data import DataLoader, TensorDataset

from benchmarks import convergence, tasks
from benchmarks.baseline import alternate, default_trainer, ratio
from lightning_bsbs import BSBSCallback, BSBSSampler, log_losses
from lightning_bsbs.cli.check import Plain


class Selecting(Plain):
    def training_step(self, batch, batch_idx):
        loss = log_losses(self, F.cross_entropy(self.net(batch[0]), batch[1], reduction="none"))
        self.log("loss", loss)
        return loss


def one_pass(name, rows, select):
    net = tasks.network(name)
    order = {"sampler": BSBSSampler(rows, losses=getattr(net, "losses", None))} if select else {"shuffle": True}
    with default_trainer(max_epochs=1, callbacks=[BSBSCallback()] if select else []) as trainer:
        trainer.fit((Selecting if select else Plain)(net), DataLoader(rows, tasks.batch_size(name), **order))


if __name__ == "__main__":
    for name in sys.argv[1:] or tasks.TASKS:
        job = partial(one_pass, name, TensorDataset(*tasks.load(name)[0]))
        seconds = alternate({"plain": partial(job, False), "ours": partial(job, True)})
        cost, times = ratio(seconds, "ours", "plain"), convergence.saving(name, convergence.OURS)[0]
        sooner = f"{times / cost:.1f}x sooner" if times else "it never gets there"
        print(f"{name}: a pass takes {cost:.2f}x plain Lightning's; {sooner}")
