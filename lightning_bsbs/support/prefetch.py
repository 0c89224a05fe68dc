"""Reading ahead in another thread."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor


def prefetched[T](items: Iterator[T]) -> Iterator[T]:
    """The items, none of which is None. The next one is made while the caller works on this one."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item
