"""The one error that a user's mistake raises."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from difflib import get_close_matches
from functools import partial
from importlib.util import find_spec


class UsageError(ValueError):
    """A mistake that the user can mend. The command line prints it without a traceback."""


class NoRows(UsageError):
    """A table without any row of data."""


class NoEffect(UsageError):
    """An option that would be ignored."""

    def __init__(self, option: str, reason: str = "") -> None:
        super().__init__(option, reason)
        self.option, self.reason = option, reason

    def __str__(self) -> str:
        return f"{self.option} has no effect {self.reason}. Leave it out."


def suggest(name: object, known: Iterable[object]) -> str:
    """A sentence that offers the known names nearest to `name`, or else lists them."""
    spelled = {str(option).casefold(): str(option) for option in known}
    if near := get_close_matches(str(name).casefold(), spelled, n=3):
        return f"Did you mean {' or '.join(repr(spelled[match]) for match in near)}?"
    return f"Choose from {listed(map(repr, spelled.values()), 30)}."


def listed(items: Iterable[object], most: int = 10) -> str:
    shown = list(map(str, items))
    return ", ".join(shown[:most]) + ", ..." * (len(shown) > most)


def all_or_refuse[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item], threads: bool = False
) -> list[Result]:
    """The result for each item. If some are refused, one error names them all, a line for each."""
    results, faults = [], []
    with ThreadPoolExecutor(2) as pool:  # more would add to the memory
        for call in [pool.submit(work, item).result if threads else partial(work, item) for item in items]:
            try:
                results.append(call())
            except UsageError as fault:
                faults.append(str(fault))
    if faults:
        raise UsageError("\n".join(faults))
    return results


def require(holds: bool, option: str, found: object, allowed: str) -> None:
    """Refuse the value `found` for `option` unless the condition holds."""
    if not holds:
        raise UsageError(f"{option} must be {allowed}, but is {found!r}.")


def require_extra(extra: str, *modules: str) -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        raise UsageError(f'This needs {listed(missing)}. Install with: pip install "lightning-bsbs[{extra}]"')
