"""The default network for tables, and the recipe that it trains with."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from lightning_bsbs.errors import require
from lightning_bsbs.nets.base import FOLDS, DataSummary, Network, Recipe
from lightning_bsbs.nets.features import ONE_HOT_CATEGORIES, TableFeatures, find_spikes
from lightning_bsbs.nets.probes import NOISE, LinearProbes
from lightning_bsbs.nets.screening import column_evidence, column_gains
from lightning_bsbs.nets.target_encoder import LONG, TargetEncoder, encoding_width
from lightning_bsbs.nets.training_set import TrainingSet

Effort = Literal["fast", "normal", "best"]
EFFORTS = {"fast": (1, 0.5, 0.25), "normal": (4, 1.0, 1.0), "best": (12, 1.5, 4.0)}
"""For each effort: the most members to a fold, and the multiples of the normal epochs and of the normal work."""
WORK = 2.5e11
"""The multiply-adds, counted once for a forward and backward pass, that one core does in about 25 seconds."""
LARGE = 20_000
"""The rows from which a table needs less regularisation."""
MANY_ROWS = 300_000
"""Above so many rows there are fewer members, since each keeps a plan and a loss for every row."""
MANY_LOGITS = 10_000_000
"""Above so many rows times classes there are fewer members, since validation holds every member's logits."""
RATE, FAST_RATE, MANY_NUMBERS = 0.03, 0.08, 64
"""A long and wide table gets the fast rate and more patience: it improves late, once its scales have picked columns."""
EMBEDDING_WIDTH = 8
COST_OF_A_LABEL = 4
"""With several labels for a row, the features that cost as much as one label's output, loss and scores."""
RARE_ROWS_TO_A_CATEGORY = 50
"""The rare-class rows that a long table needs for each embedded category. An embedding would memorise fewer."""
CLEAR_SPIKE = 2.0
"""In a long table hundreds of values repeat by chance, and an indicator for each would slow every prediction."""
ROWS_TO_EQUAL_TEXT, MUTED = 2000, 0.1
"""With fewer rare rows, a weak column can overfit before the texts beside it are learnt. So half of the members
scale all such columns by `MUTED`, and are nearly linear models of the texts. Validation weighs the halves."""
ROWS_TO_SCREEN, ROWS_TO_CROSS = 50, 100
"""The rows that the average smaller class needs for screening, and for crosses. Fewer labels would mislead."""


@dataclass
class TableNet(Network):
    """The default for tables. Whatever is left at None is chosen from the table's size, width and class counts.

    Args:
        effort: How much time to trade for quality. Best differs from normal only on text and images.
        hidden: The widths of the hidden layers.
        bins: The pieces into which each number's range is cut.
        spikes: How many single values of numbers, such as a code of 999, get an indicator of their own.
        dropout: The dropout rate after each hidden layer.
        crosses: How many columns, pairs and triples get the class counts of their values as features.
        screening: Whether columns that show no link to the class are scaled down.
        embedded: A column of more categories than this gets no embedding, only class counts.
        ids: The columns of repeating IDs. They get class counts only, so that a new ID says nothing.
        column_dropout: The chance that a column of a training row gets its mean in place of its value.
        noise: The spread of the training noise on the features of texts and images, relative to their own.
        muted: Whether every second five of the members all but ignore the columns beside texts and images.
    """

    effort: Effort = "normal"
    hidden: list[int] | None = None
    bins: int | None = None
    spikes: int | None = None
    dropout: float | None = None
    crosses: int | None = None
    screening: bool | None = None
    embedded: int | None = None
    ids: list[int] | None = None
    column_dropout: float | None = None
    noise: float | None = None
    muted: bool | None = None

    reads_codes = repeats_rows = True
    folds = FOLDS

    def __post_init__(self) -> None:
        require(self.effort in EFFORTS, "effort", self.effort, "fast, normal or best")
        require((self.crosses or 0) >= 0, "crosses", self.crosses, "at least 0")
        require(0 <= (self.column_dropout or 0) < 1, "column_dropout", self.column_dropout, "at least 0 and below 1")

    def settled(self, summary: DataSummary) -> TableNet:
        beside_text, summary = bool(summary.blocks), summary.without_blocks()
        assert summary.x is not None and summary.counts is not None
        counts, rows, numbers = summary.counts[summary.counts > 0], summary.rows, _cardinalities(summary).count(0)
        large, scarce = rows >= LARGE, counts.min() < 500
        rare = (
            int(rows - counts.max()) // max(len(counts) - 1, 1)
            if summary.training_set and _cardinalities(summary)
            else 0
        )
        chosen: dict[str, Any] = {
            "hidden": [96, 32] if scarce and not large else [64, 64],
            "bins": max(
                4 if numbers <= 256 else 2, min(32 if large else 16, (256 if large else 768) // max(numbers, 1))
            ),
            "spikes": min(256, rows // 100, int(rows - counts.max()) // 8),
            "dropout": 0.3 if scarce else 0.1,
            "crosses": min(_affordable_crosses(summary), rare // 12) if rare >= ROWS_TO_CROSS else 0,
            "screening": rare >= ROWS_TO_SCREEN,
            "muted": beside_text and 0 < rare < ROWS_TO_EQUAL_TEXT,
        }
        if summary.link == "sigmoid":
            chosen |= _for_several_labels(summary, large)
        if summary.thinned and chosen["crosses"] and self.crosses is None:
            chosen["embedded"] = max(ONE_HOT_CATEGORIES, rare // RARE_ROWS_TO_A_CATEGORY)
            chosen["crosses"] += sum(count > chosen["embedded"] for count in _cardinalities(summary))
        if summary.training_set and summary.training_set.ids:
            chosen["ids"], chosen["crosses"] = (
                summary.training_set.ids,
                max(chosen["crosses"], 2 * len(summary.training_set.ids)),
            )
        chosen |= {name: value for name, value in vars(self).items() if value is not None}
        spikes = find_spikes(summary.x.flatten(1).float(), _cardinalities(summary), CLEAR_SPIKE * summary.thinned)
        chosen["spikes"] = min(chosen["spikes"], len(spikes))
        return replace(self, **chosen)

    def recipe(self, summary: DataSummary) -> Recipe:
        """A recipe with the epochs that the rows call for. What time is left goes to more members."""
        assert self.hidden and self.bins is not None and self.spikes is not None
        most, length, work = EFFORTS[self.effort if summary.blocks or self.effort == "fast" else "normal"]
        rows, cardinalities = summary.rows, _cardinalities(summary.without_blocks())
        codes = sum(max(count - 1, 0) if count <= ONE_HOT_CATEGORIES else EMBEDDING_WIDTH for count in cardinalities)
        codes += (self.crosses or 0) * encoding_width(summary.row_classes)
        codes += sum(block.width for block in summary.blocks)
        codes += COST_OF_A_LABEL * summary.classes * (summary.link == "sigmoid")
        # The later layers and the activations cost about as much as 200 more features.
        epoch = (
            0.8 * rows * (cardinalities.count(0) * (self.bins + 1) + codes + self.spikes + 200) * self.hidden[0] * FOLDS
        )
        affordable = work * WORK * max(1, rows / 100_000) / epoch
        epochs = max(3, round(min(length * min(100, 1100 / rows**0.4), affordable)))
        if summary.thinned or rows > MANY_ROWS or rows * summary.classes > MANY_LOGITS:
            most = max(1, most // 4)
        batch_size, every = min(1024, max(32 if summary.blocks else 128, 2 ** round(math.log2(3 * math.sqrt(rows))))), 1
        if (
            summary.blocks
        ):  # nearly linear members hardly differ, and a checkpoint is slow to write beside a short epoch
            most, every = max(1, most // 4), min(5, math.ceil(64 * batch_size / rows))
            epochs = every * math.ceil(min(epochs, 30) / every)
        sifts = batch_size == 1024 and cardinalities.count(0) >= MANY_NUMBERS
        return Recipe(
            members=FOLDS * max(1 + bool(self.muted), min(most, int(affordable / epochs + 0.25))),
            batch_size=batch_size,
            lr=FAST_RATE if sifts else RATE,
            betas=(0.9, 0.95),
            weight_decay=0.2 if summary.link == "sigmoid" and rows < LARGE else 0.02,
            averaging=0.99,
            epochs=epochs,
            patience=max(6 if sifts else 3, epochs // every // 5),
            validate_every=every,
            rule="Shuffle",
        )

    def second_kind(self, members: int) -> np.ndarray | None:
        return _is_muted(np.arange(members)) if self.muted and members > FOLDS else None

    def training_inputs(self, x: Tensor, unnoised: Tensor) -> tuple[Any, ...]:
        return x, 1, unnoised

    def refresh(self, net: nn.Module, training_set: TrainingSet) -> None:
        for target_encoder in _target_encoders_in(net):
            target_encoder.count(training_set.beyond(training_set.x.shape[1] - len(target_encoder.quartiles)))

    def build(self, summary: DataSummary) -> nn.Module:
        return self.members(summary, [torch.initial_seed()])

    def members(self, summary: DataSummary, seeds: Sequence[int]) -> nn.Module:
        assert self.bins is not None and self.spikes is not None
        whole, summary = summary, summary.without_blocks()
        cardinalities = _cardinalities(summary)
        features = TableFeatures(cardinalities, self.bins, self.spikes)
        target_encoder = TargetEncoder(len(cardinalities), self.crosses, summary.row_classes) if self.crosses else None
        net = TableMembers(features, target_encoder, whole, seeds, self)
        if net.probes and whole.x is not None:
            net.probes.fit(whole.x[:, : net.probes.width].float())
        if summary.x is not None and summary.counts is not None:
            features.fit(summary.x.flatten(1).float())
            features.gain[torch.isin(features.column, torch.tensor(self.ids or [], dtype=torch.long))] = 0
            net.log_prior[:, 0] = summary.log_prior
        if summary.earlier and target_encoder:
            target_encoder.load_state_dict(_target_encoders_in(summary.earlier)[0].state_dict())
        elif summary.training_set and target_encoder:
            target_encoder.fit(summary.training_set, cardinalities, summary.thinned)
        if summary.training_set and self.screening:
            net.screen(column_evidence(summary.training_set, cardinalities))
        if self.muted and net.relevance is not None:
            net.relevance[_is_muted(torch.tensor(seeds) - seeds[0])] *= MUTED
        return net


def _for_several_labels(summary: DataSummary, large: bool) -> dict[str, Any]:
    """The settings that differ where a row has several labels, most of which have few rows to learn many columns from.

    Screening and crosses go by a row's one class, which says too little of what each label needs.
    """
    chosen: dict[str, Any] = {"screening": False, "crosses": 0, "muted": False}
    chosen["noise"] = max(NOISE, min(1.7, 15 / summary.rows**0.25))
    if not large and (columns := len(_cardinalities(summary))):
        chosen |= {"hidden": [192, 128], "column_dropout": min(0.5, columns / 200)}
        chosen |= {"bins": 1} if _cardinalities(summary).count(0) > 256 else {}
    return chosen


def _is_muted(numbers: Any) -> Any:
    return numbers // FOLDS % 2 == 1


def _target_encoders_in(net: nn.Module) -> list[TargetEncoder]:
    return [module for module in net.modules() if isinstance(module, TargetEncoder)]


def _cardinalities(summary: DataSummary) -> list[int]:
    return summary.cardinalities or [0] * math.prod(summary.shape)


def _affordable_crosses(summary: DataSummary) -> int:
    """The most crosses. Training keeps each row's encodings, so a long table gets fewer, of values that repeat."""
    assert summary.x is not None
    most = min(128, max(16, 4_500_000 // summary.rows)) // encoding_width(summary.row_classes)
    if summary.rows < LONG and not summary.thinned:
        return most
    repeating = sum(len(column.unique()) < len(column) / 2 for column in summary.x.flatten(1).T)
    return min(most, repeating**2)


class TableMembers(nn.Module):
    """Independent networks over shared `TableFeatures`, and the `TargetEncoder` of their own training rows.

    Weights have unit scale and are divided by the root of their fan-in when used, so one learning rate suits all
    parameters and all tables. Every hidden layer feeds the output: the shallow path is the better one on few rows.
    """

    log_prior: Tensor
    number: Tensor
    power: Tensor
    relevance: Tensor | None
    wide: Tensor

    def __init__(
        self,
        features: TableFeatures,
        target_encoder: TargetEncoder | None,
        summary: DataSummary,
        seeds: Sequence[int],
        settings: TableNet,
    ) -> None:
        super().__init__()
        assert settings.hidden and settings.dropout is not None
        hidden, embedded = settings.hidden, math.inf if settings.embedded is None else settings.embedded
        cardinalities, classes = _cardinalities(summary.without_blocks()), summary.classes
        generators, members = [torch.Generator().manual_seed(seed) for seed in seeds], len(seeds)

        def normal(*shape: int) -> Tensor:
            return torch.stack([torch.randn(shape, generator=generator) for generator in generators])

        self.features, self.target_encoder, self.dropout = features, target_encoder, settings.dropout
        self.column_dropout = settings.column_dropout
        wide = [column for column, count in enumerate(cardinalities) if ONE_HOT_CATEGORIES < count <= embedded]
        wide = [column for column in wide if column not in (settings.ids or ())]
        self.register_buffer("wide", torch.tensor(wide, dtype=torch.long))
        # Zeros, so that a category that a member never trains on says nothing.
        self.embeddings = nn.ParameterList(
            torch.zeros(members, EMBEDDING_WIDTH, cardinalities[column]) for column in wide
        )
        inputs = len(features.column) + EMBEDDING_WIDTH * len(wide) + (target_encoder.width if target_encoder else 0)
        self.scale = nn.Parameter(torch.ones(members, 1, inputs))
        # A cubed scale lets a few features take over, as a tree's splits do; a plain one keeps many weak ones.
        sparse = torch.tensor([seed // FOLDS % 2 == 0 for seed in seeds])
        self.register_buffer("power", torch.where(sparse, 3.0, 1.0).view(-1, 1, 1))
        self.register_buffer(
            "relevance", torch.ones(members, 1, inputs) if settings.screening or settings.muted else None
        )
        self.register_buffer("number", torch.arange(members), persistent=False)
        self.weights = nn.ParameterList(normal(after, before) for before, after in pairwise([inputs, *hidden]))
        self.biases = nn.ParameterList(0.3 * normal(width, 1) for width in hidden)
        self.heads = nn.ParameterList(0.1 * normal(classes, width) for width in hidden)
        self.offset = nn.Parameter(torch.zeros(members, classes, 1))
        self.register_buffer("log_prior", torch.zeros(classes, 1))
        blocks, noise = summary.blocks, NOISE if settings.noise is None else settings.noise
        if summary.link == "sigmoid":  # a rare label lies in a text's weak directions
            blocks = [block._replace(power=min(block.power, 0), size=block.size**0.5) for block in blocks]
        self.probes = LinearProbes(blocks, classes, hidden[0], normal, noise) if blocks else None

    def screen(self, evidence: Tensor) -> None:
        """Scale each column's features by the `[folds, columns]` evidence that it bears on the class."""
        assert self.relevance is not None
        gains = column_gains(evidence[self.number % len(evidence)], strict=self.power[:, 0] > 1)
        columns = torch.cat([self.features.column, self.wide.repeat_interleave(EMBEDDING_WIDTH)])
        self.relevance[:, 0, : len(columns)] = gains[:, columns]

    def forward(self, x: Tensor, repeats: int = 1, unnoised: Tensor | None = None) -> Tensor:
        """The logits for `x` repeated so many times. Training rows are recognised by what they are `unnoised`."""
        x = x.flatten(1).to(self.scale.dtype)
        width = self.probes.width if self.probes else 0
        counted = x if unnoised is None else unnoised.flatten(1).to(x.dtype)
        h = self._first_layer(x[:, width:].detach(), counted[:, width:].detach(), repeats)
        logits = self.log_prior + 0.3 * self.offset
        if self.probes:
            direct, hidden = self.probes(x[:, :width], repeats)
            logits, h = logits + direct, h + hidden
        for depth, head in enumerate(self.heads):
            if depth:
                h = torch.baddbmm(self.biases[depth], self.weights[depth] * h.shape[1] ** -0.5, h)
            h = h.relu_()
            if self.training and self.dropout:
                # Members see different rows, so one mask serves them all, and drawing it is the costly part.
                h = h * ((torch.rand_like(h[0]) >= self.dropout).to(h.dtype) / (1 - self.dropout))
            logits = torch.baddbmm(logits, head * h.shape[1] ** -0.5, h)
        return logits.mT.flatten(0, 1)

    def alone(self, member: int, x: Tensor, weights: nn.Module | None = None) -> Tensor:
        """One member's logits, at the cost of one. They may be those under the `weights` of a copy."""
        buffers = {"number": self.number, "power": self.power, "relevance": self.relevance}
        stacked = dict((weights or self).named_parameters()) | buffers
        own = {name: value[member, None] for name, value in stacked.items() if value is not None}
        return torch.func.functional_call(self, own, x.to(self.scale.device))

    def _first_layer(self, x: Tensor, counted: Tensor, repeats: int) -> Tensor:
        """The first hidden layer before its activation, `[members, units, rows]`."""
        members, shared = len(self.scale), len(self.features.gain)
        gain = nn.functional.pad(self.features.gain, (0, self.scale.shape[2] - shared), value=0.5)
        gain = gain if self.relevance is None else gain * self.relevance
        # Scaling the weights, not the features, spares a gradient for every feature of every row.
        weight = self.weights[0] * (self.scale**self.power * (gain / math.sqrt(max(1, x.shape[1]))))
        h, private = self.biases[0], self._embedded(x, repeats)
        if self.target_encoder and self.target_encoder.has_counts:
            private.append(self.target_encoder(counted.unflatten(0, (members // repeats, -1)), self.number))
        # ONNX takes no empty matrix. But DDP wants every parameter used, and idle columns must still give each row.
        if shared or self.training or (x.shape[1] and not private):
            h = self._shared(x, repeats, weight[..., :shared] if shared < weight.shape[2] else weight)
        if not private:
            return h
        features = torch.cat(private, 1)
        return torch.baddbmm(h, weight[..., shared : shared + features.shape[1]], features)

    def _shared(self, x: Tensor, repeats: int, weight: Tensor) -> Tensor:
        sets = len(weight) // repeats
        features = self.features(x).unflatten(1, (sets, x.shape[0] // sets)).transpose(0, 1)
        if self.training and self.column_dropout:  # the features are centred, so 0 is their mean
            kept = torch.rand_like(x[: features.shape[2]].T) >= self.column_dropout
            features = features * (kept.to(x.dtype) / (1 - self.column_dropout))[self.features.column]
        if repeats == 1:
            return torch.baddbmm(self.biases[0], weight, features)
        joined = weight.unflatten(0, (repeats, -1)).transpose(0, 1).flatten(1, 2) @ features
        return joined.unflatten(1, (repeats, -1)).transpose(0, 1).flatten(0, 1).add_(self.biases[0])

    def _embedded(self, x: Tensor, repeats: int) -> list[Tensor]:
        """The embeddings, `[members, EMBEDDING_WIDTH, rows]`, of each column of many categories."""
        if not len(self.wide):
            return []
        codes = x[:, self.wide].T.long().repeat(1, repeats).view(len(self.wide), len(self.scale), 1, -1)
        pairs = zip(self.embeddings, codes.expand(-1, -1, EMBEDDING_WIDTH, -1), strict=True)
        return [table.gather(2, code) for table, code in pairs]
