"""One run of the convergence protocol: a budget of rows, and a learning rate that anneals to it."""

from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

import lightning_bsbs
from benchmarks import tasks
from benchmarks.store import BENCHMARKS, cells
from lightning_bsbs.nets.stack import stack
from lightning_bsbs.selection import InfoBatch, Shuffle, SpacedRepetition
from lightning_bsbs.selection.sampler import MemberSampler, seeded
from lightning_bsbs.selection.schedule import Member
from lightning_bsbs.selection.steps import Steps

RULES = {
    "plain": Shuffle(),
    "self-tuning": SpacedRepetition(),
    "InfoBatch": InfoBatch(),
}
cell = cells(
    Path(lightning_bsbs.__file__).parent,
    *(BENCHMARKS / f"{name}.py" for name in ("budgeted", "tasks", "finetuning", "activations", "set_aside")),
)
loaded = lru_cache(1)(tasks.load)


class GroupedCNN(nn.Module):
    """The CNNs of several seeds as one, which is twice as quick as running them side by side."""

    def __init__(self, nets):
        super().__init__()
        self.members, self.convolutions = len(nets), nn.Sequential()
        for layers in zip(*(net[:4:2] for net in nets), strict=True):
            sizes = (len(nets) * size for size in (layers[0].in_channels, layers[0].out_channels))
            joint = nn.Conv2d(*sizes, layers[0].kernel_size, layers[0].stride, groups=len(nets))
            joint.load_state_dict({key: torch.cat([getattr(own, key) for own in layers]) for key in ("weight", "bias")})
            self.convolutions.extend([joint.to(memory_format=torch.channels_last), nn.ReLU(inplace=True)])
        self.heads = stack([net[5:] for net in nets], torch.ones(4, nets[0][5].in_features))

    def forward(self, x):
        x = x.view(self.members, -1, *x.shape[2:]).transpose(0, 1).contiguous(memory_format=torch.channels_last)
        return self.heads(
            self.convolutions(x).unflatten(1, (self.members, -1)).transpose(0, 1).flatten(2).flatten(0, 1)
        )


def annealed(steps):
    """The factor on the rate at each step: up over the first 5% of them, then down to 0."""
    return lambda step: max(0, min((step + 1) / (0.05 * steps), (steps - step) / (0.95 * steps), 1))


def run(name, rule, passes, rate, seeds, flip=0.0, batch=None):
    """For each seed: the validation score, the test score and log loss, the rows trained in passes, and their worth."""
    # Only small networks stack well. The seeds that pick a rate go apart, so that the others can wait for the pick.
    groups = (
        [[seed] for seed in seeds]
        if name in tasks.LAYERS
        else [seeds]
        if name in tasks.WIDTHS
        else [seeds[:2], seeds[2:]]
    )
    label = f"convergence/{name}/{rule}_{passes:.3f}_{rate:.3g}_{flip}_{batch}"
    jobs = {
        f"{label}_{group}": partial(_train, name, rule, passes, rate, group, flip, batch)
        for group in map(list, groups)
        if group
    }
    return np.concatenate([cell(*job) for job in jobs.items()])


def _train(name, rule, passes, rate, seeds, flip, batch=None):
    """The seeds are the members of one run. The package plans and weights it as under `BSBSCallback`."""
    torch.set_flush_denormal(True)
    (x, y), val, test = loaded(name, flip)
    nets, members = [], []
    for seed in seeds:
        with seeded(seed):
            nets.append(tasks.network(name, flip))
        members.append(Member(np.arange(len(y)), seed, losses=getattr(nets[-1], "losses", None)))
    net = GroupedCNN(nets) if x.ndim == 4 else stack(nets, x[:4]) if len(nets) > 1 else nets[0]
    sampler = MemberSampler(members, len(y), batch or tasks.batch_size(name), y.numpy(), y.unique().tolist())
    schedule = sampler.new_schedule([RULES[rule]], passes)
    sampler.follow(schedule, prefetch=0)
    steps, total = Steps(schedule, None, [False]), round(passes * len(sampler))
    optimiser = torch.optim.Adam(net.parameters(), rate, fused=True)
    rates = torch.optim.lr_scheduler.LambdaLR(optimiser, annealed(total))
    draws = (draw for _ in range(total) for draw in sampler.draws())
    trained = np.zeros(len(seeds))
    for _, draw in zip(range(total), draws, strict=False):
        trained += (schedule.slots[:, schedule.cursor : schedule.cursor + schedule.step] >= 0).sum(1)
        rows = torch.from_numpy(draw.rows)
        steps.begin(None, x.device)
        losses = F.cross_entropy(net(x.index_select(0, rows)), y.index_select(0, rows), reduction="none")
        steps.reduce(losses, None).backward()
        optimiser.step()
        optimiser.zero_grad()
        rates.step()
        steps.end(last=schedule.cursor + steps.share.places >= schedule.length)

    with torch.no_grad():
        logits = [
            torch.cat([net(torch.cat([part] * len(seeds))).view(len(seeds), len(part), -1) for part in x.split(128)], 1)
            for x, _ in (val, test)
        ]
    score = partial(tasks.score, name, prior=y.bincount() / len(y))
    worth = schedule.totals[2] / schedule.totals[0] if schedule.totals[0] else 1
    return [
        [score(one, val[1]), score(other, test[1]), F.cross_entropy(other, test[1]).item(), rows / len(y), worth]
        for one, other, rows in zip(*logits, trained, strict=True)
    ]
