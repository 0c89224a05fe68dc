"""Files that have no name, so that nothing is left of them however the run ends."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

import numpy as np

from lightning_bsbs.errors import UsageError


class Spool:
    """Gathers chunks of rows on disk, and gives them back as one array that is mapped into memory."""

    def __init__(self) -> None:
        self.file: IO[bytes] | None = None
        self.rows = 0

    def add(self, chunk: np.ndarray) -> None:
        with self._writing() as file:
            file.write(np.ascontiguousarray(chunk).data)
            file.flush()
        self.rows, self.row_shape, self.dtype = self.rows + len(chunk), chunk.shape[1:], chunk.dtype

    def array(self) -> np.ndarray:
        with self._writing() as file, file:
            return np.asarray(np.memmap(file, self.dtype, "r", shape=(self.rows, *self.row_shape)))

    @contextmanager
    def _writing(self) -> Iterator[IO[bytes]]:
        try:
            self.file = self.file or tempfile.TemporaryFile()  # noqa: SIM115
            yield self.file
        except OSError as error:
            with suppress(OSError, AttributeError):
                self.file.close()  # type: ignore[union-attr]
            raise UsageError(
                f"Cannot keep the encoded rows in {tempfile.gettempdir()}: {os.strerror(error.errno or 0)}. "
                "Make room there, or name another folder in TMPDIR."
            ) from None
