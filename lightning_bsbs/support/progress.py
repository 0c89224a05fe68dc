"""Showing how far a long job has got, and the time that is left."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

SHOWN_AFTER, LINE_EVERY = 2.0, 10.0
"""The seconds before anything shows, and between the lines that replace the bar where there is no terminal."""


@contextmanager
def progress(label: str | None) -> Iterator[Callable[[float], None]]:
    """Gives a function to call with the share that is done. A short job, or one without a label, shows nothing."""
    start = said = time.monotonic()
    bar = None

    def reach(done: float) -> None:
        nonlocal bar, said
        now = time.monotonic()
        if label is None or not 0 < done < 1 or now - start < SHOWN_AFTER:
            return
        left = f"{about((now - start) * (1 - done) / done)} left"
        if bar is None:
            from rich.progress import BarColumn, Progress, TaskProgressColumn

            bar = Progress(label, BarColumn(), TaskProgressColumn(), "{task.description}", transient=True)
            bar.add_task(left, total=1)
        if bar.console.is_terminal:
            bar.update(bar.task_ids[0], completed=done, description=left)
            bar.start()
        elif said == start or now - said > LINE_EVERY:
            said = now
            print(f"{label}: {done:.0%}, {left}", flush=True)

    try:
        yield reach
    finally:
        if bar is not None and bar.console.is_terminal:
            bar.stop()


def about(seconds: float) -> str:
    """A rough duration in words, such as "about 3 minutes"."""
    if seconds < 100:
        return f"about {seconds:.0f} s"
    return f"about {seconds / 60:.0f} minutes" if seconds < 6000 else f"about {seconds / 3600:.1f} hours"
