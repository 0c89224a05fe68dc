"""Where the stacks train: in processes on this machine, or on a Dask cluster. Both run `train_stacks`."""

import pkgutil
import platform
import tempfile
import warnings
from collections.abc import Iterator
from concurrent.futures import CancelledError
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from multiprocessing import current_process
from pathlib import Path
from threading import Lock
from typing import Any

import joblib
import numpy as np
import torch

from lightning_bsbs.compare.cells import CellResult, Stack, train_stacks
from lightning_bsbs.errors import UsageError, require_extra
from lightning_bsbs.read.table import Table

STACKS_ON_A_GPU, STACK_BYTES = 8, 3 * 2**30
CONNECT_SECONDS = 15
_TRAINING = Lock()
"""A fit seeds its whole process, so a worker with several threads trains one stack at a time."""


@dataclass
class SharedInputs:
    """What all the stacks of a comparison share: the tables, each fold's split, and the training options."""

    sources: dict[str, Table]
    splits: list[np.ndarray | None]
    max_epochs: int | None
    accelerator: str

    def train(self, stacks: list[Stack], worker_index: int) -> list[CellResult]:
        """Train stacks of one fold. If this machine has GPUs, the `worker_index` chooses one."""
        gpus = 0 if self.accelerator == "cpu" else torch.cuda.device_count()
        if self.accelerator == "cuda" and not gpus:
            raise UsageError(f"--accelerator is cuda, but {platform.node()} has no GPU.")
        gpu = worker_index % gpus if gpus else None
        return train_stacks(stacks, self.sources, self.splits[stacks[0].fold], max_epochs=self.max_epochs, gpu=gpu)


@dataclass
class Machine:
    """Runs tasks, each a list of stacks, in `jobs` processes on this machine."""

    jobs: int

    @classmethod
    def fitting(cls, gpus: int, is_table: bool) -> Machine:
        """A machine with as many jobs as its cores and GPUs allow. A table's stacks leave a GPU idle, so share one."""
        if not gpus:
            return cls(joblib.cpu_count())
        room = torch.cuda.get_device_properties(0).total_memory // STACK_BYTES
        return cls(gpus * max(1, min(min(STACKS_ON_A_GPU, room) if is_table else 1, joblib.cpu_count() // gpus)))

    def run(self, study: SharedInputs, tasks: list[list[Stack]]) -> Iterator[list[CellResult]]:
        workers = joblib.Parallel(max(1, min(self.jobs, len(tasks))), return_as="generator_unordered", batch_size=1)
        return workers(joblib.delayed(_train_locally)(study, task) for task in tasks)


@dataclass
class Cluster:
    """Runs tasks, each a list of stacks, on the Dask cluster whose scheduler is at `address`."""

    address: str

    def __post_init__(self) -> None:
        require_extra("cluster", "distributed")

    def run(self, study: SharedInputs, tasks: list[list[Stack]]) -> Iterator[list[CellResult]]:
        """Each task's records, as it finishes. Dask gives the tasks of a worker that dies to the others."""
        from distributed import Client, KilledWorker, as_completed

        try:
            client = Client(self.address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise UsageError(f"--cluster: no Dask scheduler answers at {self.address} ({error}).") from None
        with client:
            try:
                client.run_on_scheduler(pkgutil.resolve_name, f"{__name__}:{PackedStudy.__name__}")
            except ImportError as error:
                raise UsageError(
                    f"--cluster: the scheduler at {self.address} cannot import lightning-bsbs ({error}). It unpacks "
                    "the tasks, so install the package there too, as on the workers."
                ) from None
            if not client.nthreads():
                print("The cluster has no workers yet. Waiting for one.", flush=True)
                client.wait_for_workers(1)
            # The result of a task is made again if it is lost, which scattered data is not.
            with warnings.catch_warnings(action="ignore"):  # of the graph's size
                packed = client.submit(PackedStudy.received, PackedStudy.of(study), pure=False)
            futures = [
                client.submit(_train_on_cluster, packed, task, pure=False, priority=-number)
                for number, task in enumerate(tasks)
            ]
            for future in as_completed(futures, loop=client.loop):
                try:
                    yield future.result()
                except (KilledWorker, CancelledError, ImportError) as error:
                    raise UsageError(
                        f"The cluster could not finish a stack: {error} Its workers need lightning-bsbs, and memory "
                        "for all of the data. The same command goes on from here."
                    ) from None


@dataclass
class PackedStudy:
    """A study and the bytes of its images, for workers that share no disk with this machine."""

    study: SharedInputs
    images: dict[str, bytes]
    release: str
    folder: Any = field(default=None, init=False)

    @classmethod
    def of(cls, study: SharedInputs) -> PackedStudy:
        files = {file for table in study.sources.values() for file in table.images}
        return cls(study, {file: Path(file).read_bytes() for file in sorted(files)}, version("lightning-bsbs"))

    def received(self) -> PackedStudy:
        """The object itself. Run as a Dask task, this puts it on a worker."""
        return self

    def opened(self) -> SharedInputs:
        """The study, with its images written to a temporary folder that lasts as long as this object."""
        if self.release != (own := version("lightning-bsbs")):
            raise UsageError(f"A worker has lightning-bsbs {own}, but this is {self.release}. Install the same on all.")
        fresh, self.folder = self.folder is None, self.folder or tempfile.TemporaryDirectory()
        paths = {file: Path(self.folder.name, f"{at}{Path(file).suffix}") for at, file in enumerate(self.images)}
        for file, content in self.images.items() if fresh else ():
            paths[file].write_bytes(content)
        sources = {
            name: replace(own, frame=own.frame.assign(**{own.image_column: [str(paths[file]) for file in own.images]}))
            for name, own in self.study.sources.items()
            if own.image_column
        }
        return replace(self.study, sources=self.study.sources | sources)

    def __reduce__(self) -> tuple[Any, ...]:
        return PackedStudy, (self.study, self.images, self.release)


def local_worker_index() -> int:
    """This process's number among joblib's workers, which is in its name."""
    return int("0" + "".join(filter(str.isdigit, current_process().name)))


def cluster_worker_index() -> int:
    """This Dask worker's number among the workers on its host."""
    from distributed import get_client, get_worker

    own = get_worker().address
    host = own.rpartition(":")[0]
    return sum(other < own for other in get_client().nthreads() if other.rpartition(":")[0] == host)


def _train_locally(study: SharedInputs, stacks: list[Stack]) -> list[CellResult]:
    return study.train(stacks, local_worker_index())


def _train_on_cluster(packed: PackedStudy, stacks: list[Stack]) -> list[CellResult]:
    with _TRAINING:
        return packed.opened().train(stacks, cluster_worker_index())
