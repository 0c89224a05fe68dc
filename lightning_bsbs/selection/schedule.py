"""The plans of all members for one epoch, and how far they have been trained."""

import warnings
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from math import ceil
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_bsbs.errors import UsageError
from lightning_bsbs.selection.rule import History, Plan, Rule
from lightning_bsbs.support.processes import interleave, world

MemberProbe = Callable[[int, np.ndarray], tuple[np.ndarray, np.ndarray]]
"""Gives one member's present class probabilities and last hidden features for some rows."""


SHRUNK_ROWS = 4


@dataclass
class Member:
    """The rows, seed and weights of one member: one of the networks that train side by side."""

    rows: np.ndarray
    """The member's rows, as indices into the dataset that all members share. A row may be listed twice."""
    seed: int
    weights: np.ndarray | None = None
    losses: np.ndarray | None = None
    """The loss of each of its `rows` under an earlier or cheaper model, or NaN, so that selection starts at once."""


class StepShare(NamedTuple):
    """What this process trains of one step."""

    places: int
    """How many places the step covers, over all processes."""
    own: slice
    """Which of the step's places this process takes."""
    rows: int
    """How many places `own` picks."""
    idle: bool = False
    """Whether no batch is left for this process. It then loads another's, with no weight, as DDP needs all to step."""


class Schedule:
    """An epoch is a grid of places, `[members, length]`, that rules fill and a cursor crosses.

    A place holds a slot: an index into all the members' rows, laid end to end. A member with fewer rows than `length`
    has fillers in its other places, stored as `~slot`. They are loaded like rows, but weigh nothing and leave no loss.
    A rule that shrinks the batch leaves fillers at the end of each step. Those that all members share are not loaded.
    Every process holds the same schedule.
    """

    def __init__(
        self,
        members: Sequence[Member],
        rules: Sequence[Rule],
        *,
        length: int,
        step: int,
        labels: np.ndarray | None = None,
        probe: MemberProbe | None = None,
        epochs: int | None = None,
    ) -> None:
        """Start the first epoch. One batch covers `step` places, over all processes. `epochs` is the run's length."""
        self.rules, self.length, self.step = rules, length, step
        self.rank, self.size = world()
        self.labels, self.probe, self.epochs = labels, probe, epochs
        self.prefetch, self.least_rows = 0, 1
        self.shrunk_rows = SHRUNK_ROWS
        """The fewest rows that a rule may shrink a process's batch to."""
        self.shrinks = any(type(rule).batch_share is not Rule.batch_share for rule in rules)
        """Whether a step can have fewer rows than it has places."""
        self.epoch = -1
        self.totals = np.zeros(3)
        """Over the plans that know their worth: their rows, the rows of full batches, and the worth of their rows."""
        self.assign(members)

    def assign(self, members: Sequence[Member]) -> None:
        """Start the next epoch on these rows, with no history but their starting losses."""
        self.members = members
        self.seeds = [member.seed for member in members]
        self.starts = np.cumsum([0, *(len(member.rows) for member in members)])
        self.rows = np.concatenate([member.rows for member in members], dtype=np.int32)
        known = [np.full(len(member.rows), np.nan) if member.losses is None else member.losses for member in members]
        self.last = np.concatenate(known, dtype=np.float32)
        self.histories = [self._history(index) for index in range(len(members))]
        self.advance()

    def advance(self) -> None:
        """Start the next epoch."""
        self.epoch += 1
        self.cursor = self.recorded = 0
        self.slots = np.repeat(~self.starts[:-1, None].astype(np.int32), self.length, axis=1)
        self.weights: np.ndarray | None = None
        self.extra: np.ndarray | None = None
        self.figures: list[dict[str, float]] = [{} for _ in self.members]
        self.loss_sums = np.zeros((2, len(self.members)))
        for history in self.histories:
            history.epoch, history.part = history.epoch + 1, 0
        self.due: float = 0
        self.planned: float = 0

    @property
    def finished(self) -> bool:
        return self.cursor >= self.length

    @property
    def end(self) -> int:
        """The place at which the loader's batches end."""
        return self.length

    def share(self, low: int) -> StepShare:
        """This process's share of the step that starts at place `low`. The processes take turns row by row."""
        rows = min(self.step // self.size, max(ceil((self.length - low) / self.size), self.least_rows))
        used = int(self._used_rows(low, 1, rows)[0]) if self.shrinks else rows
        return StepShare(rows * self.size, slice(self.rank, used * self.size, self.size), used)

    def alike(self, share: StepShare) -> int:
        """How many steps from the cursor on are planned, and shaped as the first."""
        steps = int(min(self.planned, self.length) - self.cursor) // share.places
        if not self.shrinks:
            return steps
        return int(np.cumprod(self._used_rows(self.cursor, steps, share.places // self.size) == share.rows).sum())

    def steps_done(self) -> int:
        return ceil(self.length / self.step) - ceil((self.length - self.cursor) / self.step)

    def plan(self, until: int = 0) -> None:
        """Plan each part that starts before `until`, or within its rule's lag of the cursor."""
        if self.cursor < self.due and until <= self.planned:
            return
        due, planned = [np.inf], [np.inf]
        for index, (rule, history) in enumerate(zip(self.rules, self.histories, strict=True)):
            rows = len(history.last)
            history.batch_size, history.passes = self.step, self.epoch * min(self.length, rows) // max(rows, 1)
            parts, lag = min(rule.parts(history), rows), max(rule.lag, self.prefetch)
            while history.part < parts and rows * history.part // parts < self.length:
                low, high = (rows * part // parts for part in (history.part, history.part + 1))
                start = self._place(rows, low)
                if self._due(start, lag) > self.cursor and start >= until:
                    due.append(self._due(start, lag))
                    planned.append(start)
                    break
                if len(positions := self._positions(rule, history, low, high)):
                    rng = np.random.default_rng([self.seeds[index], self.epoch, history.part])
                    self._write(index, positions, plan := rule.plan(history, len(positions), rng))
                    if worth := plan.figures.get("worth"):
                        self.totals += len(positions), high - low, len(positions) * worth
                history.part += 1
        self.due, self.planned = min(due), min(planned)

    def window(self, low: int, high: int) -> np.ndarray:
        """The slots in these places, with fillers past the end."""
        self.plan(high)
        slots = self.slots[:, low:high]
        if high <= self.length:
            return slots
        first = self.slots[:, np.arange(high - self.length) % self.length]
        return np.concatenate([slots, np.where(first < 0, first, ~first)], axis=1)

    def rows_of(self, slots: np.ndarray) -> np.ndarray:
        """The dataset's row for each slot or filler."""
        return self.rows.take(np.where(slots < 0, ~slots, slots))

    def gather(self, held: Sequence[tuple[StepShare, Tensor]]) -> np.ndarray:
        """The losses of all processes, `[members, places]`, from those that this process has `held` for some steps."""
        members, steps = len(self.members), [losses for _, losses in held]
        losses = torch.cat(steps)[None] if members == 1 else torch.cat([one.view(members, -1) for one in steps], 1)
        found = interleave(losses.float().cpu().numpy())
        if not self.shrinks:
            return found
        places, rows = np.array([(share.places, share.rows) for share, _ in held]).T
        used = np.arange(places.sum()) < np.repeat(places.cumsum() - places + rows * self.size, places)
        spread = np.zeros((members, len(used)), found.dtype)
        spread[:, used] = found
        return spread

    def record(self, losses: np.ndarray) -> None:
        """Take the `[members, places]` losses since the last call. A row seen twice keeps its later one."""
        slots = self.slots[:, self.recorded : self.recorded + losses.shape[1]]
        self.recorded += losses.shape[1]
        losses = losses[:, : slots.shape[1]]
        good = np.isfinite(losses)
        if not good.all():
            warnings.warn("Some rows' losses are NaN or infinite. Selection ignores those losses.", stacklevel=2)
        good &= slots >= 0
        self.last[slots[good]] = losses[good]
        self.loss_sums += losses.sum(1, np.float64, where=good), good.sum(1)

    def state_dict(self) -> dict[str, Any]:
        """The schedule as tensors and plain values. Every loss up to the cursor must have been recorded."""
        histories = [_saved_history(history) for history in self.histories]
        state = {name: _saved(getattr(self, name)) for name in _SAVED}
        return state | {"histories": histories, "sizes": np.diff(self.starts).tolist(), "totals": _saved(self.totals)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["sizes"] != (sizes := np.diff(self.starts).tolist()):
            raise UsageError(
                f"The checkpoint is from other data: its members trained on {state['sizes']} rows, "
                f"and this run's have {sizes}. Resume with the same data and settings, or start a new run."
            )
        for name in _SAVED:
            setattr(self, name, _loaded(state[name]))
        self.histories = [self._history(index) for index in range(len(self.members))]
        for history, saved in zip(self.histories, state["histories"], strict=True):
            history.epoch, history.part = saved["epoch"], saved["part"]
            history.smooth[:], history.rest[:] = _loaded(saved.get("smooth", 0)), _loaded(saved.get("rest", 0))
            history.kept = {name: _loaded(array) for name, array in saved.get("kept", {}).items()}
        self.totals = _loaded(state["totals"]) if "totals" in state else np.zeros(3)
        self.recorded, self.due, self.planned = self.cursor, 0, 0
        if self.finished:  # saved after the last step, but before `on_train_epoch_end`
            self.advance()

    def _history(self, index: int) -> History:
        own = slice(*self.starts[index : index + 2])
        labels = None if self.labels is None else self.labels[self.rows[own]]
        probe = None if self.probe is None else partial(self._probe, self.probe, index)
        past = int(self.members[index].losses is not None)
        return History(self.last[own], labels, past - 1, epochs=self.epochs and self.epochs + past, probe=probe)

    def _probe(self, probe: MemberProbe, index: int, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return probe(index, self.members[index].rows[rows])

    def _due(self, start: int, lag: int) -> int:
        """The cursor at which a part that starts at place `start` is planned."""
        return start - lag * self.step

    def _place(self, rows: int, position: Any) -> Any:
        """The place of a position in a member's plan. A member with too few rows spreads them evenly over all steps."""
        return position if rows > (self.length - 1) // self.step * self.step else position * self.length // rows

    def _positions(self, rule: Rule, history: History, low: int, high: int) -> np.ndarray:
        """Those of a part's positions that the rule fills: all, or the first ones of each step."""
        positions, whole = np.arange(low, high), self.step // self.size
        share = rule.batch_share(history) if self.shrinks and whole > self.shrunk_rows else None
        rows = max(ceil(share * whole), self.shrunk_rows) if share else whole
        history.batch_share = share and rows / whole
        if rows == whole:
            return positions
        return positions[self._place(len(history.last), positions) % self.step < rows * self.size]

    def _used_rows(self, low: int, steps: int, rows: int) -> np.ndarray:
        """How many of its `rows` each process needs in each of these steps, to reach the last place that is filled."""
        filled = (self.window(low, low + steps * rows * self.size) >= 0).any(0).reshape(steps, rows * self.size)
        return np.maximum(rows - filled[:, ::-1].argmax(1) // self.size, min(rows, self.least_rows))

    def _write(self, index: int, positions: np.ndarray, plan: Plan) -> None:
        places = self._place(len(self.members[index].rows), positions[: len(plan.rows)])
        count = int(places.searchsorted(self.length))  # an epoch may be shorter than a pass
        plan, dense = plan.first(count), count and places[count - 1] - places[0] == count - 1
        places = slice(places[0], places[0] + count) if dense else places[:count]
        self.slots[index, places] = plan.rows + int(self.starts[index]) if index else plan.rows
        own = self.members[index].weights
        for weights in (plan.weights, None if own is None else own[plan.rows]):
            if weights is not None:
                self.weights = np.ones(self.slots.shape, np.float32) if self.weights is None else self.weights
                self.weights[index, places] *= weights
        if plan.extra is not None:
            self.extra = np.zeros(self.slots.shape, bool) if self.extra is None else self.extra
            self.extra[index, places] = plan.extra
        self.figures[index] = {name: float(value) for name, value in plan.figures.items()}


_SAVED = ("seeds", "epoch", "cursor", "last", "slots", "weights", "extra", "figures", "loss_sums")


def _saved_history(history: History) -> dict[str, Any]:
    arrays: dict[str, np.ndarray] = {"smooth": history.smooth, "rest": history.rest}
    used = {name: _saved(array) for name, array in arrays.items() if array.any()}
    kept = {name: _saved(array) for name, array in history.kept.items()}
    return {"epoch": history.epoch, "part": history.part, **used, "kept": kept}


def _saved(value: Any) -> Any:
    return torch.from_numpy(value.copy()) if isinstance(value, np.ndarray) else deepcopy(value)


def _loaded(value: Any) -> Any:
    return value.cpu().numpy().copy() if isinstance(value, Tensor) else deepcopy(value)
