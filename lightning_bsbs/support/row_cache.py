"""A cached vector for each text or image, found again by its content. Losing it only costs time.

Vectors are many and small, so they lie in SQLite, which finds a few among millions at once. The large arrays of
`cache.remember` are quicker to write and read as files.
"""

import sqlite3
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from threading import Lock

import numpy as np
from filelock import FileLock

from lightning_bsbs.support.cache import MAX_BYTES, cache_dir

MEMORY_BYTES = 2**29


class RowCache:
    """Keeps the latest vectors in this process, for runs that are to write no files."""

    _kept: OrderedDict[bytes, np.ndarray] = OrderedDict()  # noqa: RUF012
    _bytes, _lock = 0, Lock()

    def get(self, keys: Sequence[bytes]) -> dict[bytes, np.ndarray]:
        """The vectors of those keys that are cached."""
        with self._lock:
            return {key: self._kept[key] for key in keys if key in self._kept}

    def put(self, vectors: dict[bytes, np.ndarray]) -> None:
        """Cache the vectors, and forget the oldest ones once they take too much memory."""
        with self._lock:
            new = {key: vector.copy() for key, vector in vectors.items() if key not in self._kept}
            self._kept.update(new)
            RowCache._bytes += sum(vector.nbytes for vector in new.values())
            while RowCache._bytes > MEMORY_BYTES and self._kept:
                RowCache._bytes -= self._kept.popitem(last=False)[1].nbytes


class _OnDisk(RowCache):
    """Keeps the vectors in an SQLite file, up to `MAX_BYTES` of them."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self.database = database
        database.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB UNIQUE, vector BLOB)")

    def get(self, keys: Sequence[bytes]) -> dict[bytes, np.ndarray]:
        found = {}
        with suppress(sqlite3.Error):
            for key in keys:
                for (vector,) in self.database.execute("SELECT vector FROM vectors WHERE key = ?", [key]):
                    found[key] = np.frombuffer(vector, np.float16)
        return found

    def put(self, vectors: dict[bytes, np.ndarray]) -> None:
        rows = [(key, vector.tobytes()) for key, vector in vectors.items()]
        with suppress(sqlite3.Error), self.database:
            self.database.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?)", rows)
            oldest = "DELETE FROM vectors WHERE rowid <= (SELECT max(rowid) FROM vectors) - ?"
            self.database.execute(oldest, [MAX_BYTES // len(rows[0][1])])


@contextmanager
def row_cache(name: str, on_disk: bool) -> Iterator[RowCache]:
    """The cache of one encoder's float16 vectors. Processes take turns at its file, so only one of them encodes."""
    cache = RowCache()
    with ExitStack() as stack:
        if on_disk and (folder := cache_dir()):
            with suppress(OSError, sqlite3.Error):
                (folder / "vectors").mkdir(mode=0o700, exist_ok=True)
                stack.enter_context(FileLock(folder / "vectors" / f"{name}.lock"))
                cache = _OnDisk(stack.enter_context(closing(sqlite3.connect(folder / "vectors" / f"{name}.sqlite"))))
        yield cache
