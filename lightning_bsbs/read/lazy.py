"""Frames that are only a plan for computing rows."""

from lightning_bsbs.errors import UsageError

LAZY = {"dask.dataframe": ("Dask", "compute"), "polars.lazyframe": ("polars", "collect")}
"""The library of each lazy frame, and the method that gives its rows, by the module of its class."""


def refuse_lazy(source: object) -> None:
    """Stop at a lazy frame, which would pass for an array and lose its column names."""
    for module, (library, method) in LAZY.items():
        if type(source).__module__.startswith(module):
            raise UsageError(
                f"A {library} {type(source).__name__} is lazy, and cannot be read. Convert it with .{method}()."
            )
