"""What an epoch's plan did, for TensorBoard."""

from typing import Any

import numpy as np

from lightning_bsbs.selection.schedule import Schedule

MOST_CLASSES, LITTLE_WORTH = 30, 1.1


def closing_line(schedule: Schedule) -> str | None:
    """What selection was worth in the run so far, if the rule can tell."""
    rows, full, worth = schedule.totals
    if not rows:
        return None
    if worth / rows < LITTLE_WORTH:
        return "Selection had nothing to gain here: it found the rows about equally hard, and trained almost plainly."
    saved = f"trained on {rows / full:.0%} of the rows, in smaller batches, and " if rows < full else ""
    return f"Selection {saved}made each row worth about {worth / rows:.1f} plain ones."


def summarise(schedule: Schedule, classes: list[Any]) -> dict[str, float]:
    """Figures of the epoch's plan and losses, as means over the members."""
    members = len(schedule.members)
    visits = np.bincount(schedule.slots[schedule.slots >= 0], minlength=len(schedule.rows))
    total, count = schedule.loss_sums
    figures = {
        "loss": (total / count.clip(1)).mean(),
        "dropped": np.count_nonzero(visits == 0) / members,
        "repeated": np.count_nonzero(visits > 1) / members,
    }
    for name in schedule.figures[0]:
        figures[name] = np.mean([own[name] for own in schedule.figures if name in own])
    if schedule.labels is not None and len(classes) <= MOST_CLASSES:
        shares = np.bincount(schedule.labels[schedule.rows], visits, len(classes)) / visits.sum()
        figures |= {f"share/{name}": share for name, share in zip(classes, shares, strict=True)}
    return {f"bsbs/{name}": float(value) for name, value in figures.items()}
