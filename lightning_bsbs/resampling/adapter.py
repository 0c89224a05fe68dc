"""Run a chain of resamplers, and keep track of where each row came from."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache as once
from functools import partial
from importlib import import_module
from math import prod
from multiprocessing import current_process
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from lightning_bsbs.errors import UsageError
from lightning_bsbs.resampling import planning
from lightning_bsbs.resampling.rows import DistanceSpace, Resampled, require_finite, width
from lightning_bsbs.resampling.specs import Step, parse
from lightning_bsbs.support.cache import remember

if TYPE_CHECKING:
    from lightning_bsbs.resampling.job import Job

WORTH_PROCESSES = 30.0
"""The estimated seconds from which worker processes pay. Starting them takes several."""
SLEEPING_THREADS = {"OMP_WAIT_POLICY": "passive", "OPENBLAS_THREAD_TIMEOUT": "4"}
"""The workers' environment. They keep all their threads, whose number decides rounding, so idle ones must sleep."""
Request = tuple[np.ndarray, list[Step], int]
"""The indices of some rows, the steps to run on them, and a seed."""


def resample_each(x: np.ndarray | None, y: np.ndarray, requests: Sequence[Request], **options: Any) -> list[Resampled]:
    """The result of `resample` for each request. Slow ones run side by side, in processes."""
    columns = 0 if x is None else width(prod(x.shape[1:]), options.get("cardinalities"))
    jobs = _jobs([(steps, np.bincount(y[rows])) for rows, steps, _ in requests], columns, options.get("names"))
    run = partial(_resample_request, x, y, options)
    if jobs == 1:
        return list(map(run, requests))
    from joblib.externals.loky import ProcessPoolExecutor

    workers = ProcessPoolExecutor(jobs, env=SLEEPING_THREADS)
    try:
        return list(workers.map(run, requests))
    finally:
        workers.shutdown(kill_workers=True)


def _resample_request(x: np.ndarray | None, y: np.ndarray, options: dict[str, Any], request: Request) -> Resampled:
    rows, steps, seed = request
    return resample(None if x is None else x[rows], y[rows], steps, seed=seed, **options)


def _jobs(chains: list[tuple[list[Step], np.ndarray]], columns: int, names: Sequence[object] | None) -> int:
    """How many of these chains, each with its class counts, are to run at once."""
    import joblib

    seconds, memory = 0.0, 0.0
    for steps, counts in chains:
        parts = [part for step in steps for part in _parts(step)]
        if np.count_nonzero(counts) < 2 or not all(planning.is_known(part.sampler) for part in parts):
            return 1  # a user's resampler may keep state
        for _, own_seconds, own_memory in _costs(parts, counts, columns, _names(counts, names)):
            seconds, memory = seconds + own_seconds, max(memory, own_memory)
    if seconds <= WORTH_PROCESSES or current_process().name != "MainProcess":  # a comparison has the cores already
        return 1
    return int(np.clip(planning.free_memory() / (2 * memory + 2**29), 1, min(len(chains), joblib.cpu_count())))


def resample(
    x: np.ndarray | None,
    y: np.ndarray,
    spec: Any,
    *,
    seed: int,
    cardinalities: Sequence[int] | None = None,
    interpolate: bool = False,
    names: Sequence[object] | None = None,
    cache: bool = True,
) -> Resampled:
    """Resample training rows.

    Args:
        x: The rows, of any shape, or None for lazy data, which only the random samplers can resample.
        y: Class codes from 0.
        spec: Anything that `parse` takes.
        seed: Seeds each resampler that has no `random_state` of its own.
        cardinalities: For each column, its number of category codes, or 0 for a number. By default, the columns with
            only two values are categories.
        interpolate: Give `x` to the resampler as it is, and let it interpolate categories, as the paper does.
        names: The classes' names, for messages.
        cache: Whether slow results are kept on disk.
    """
    y = np.asarray(y, np.int64)
    shape = (0,) if x is None else x.shape[1:]
    flat = np.empty((len(y), 0), np.float32) if x is None else x.reshape(len(x), int(np.prod(shape)))
    if len(flat) != len(y) or (x is not None and cardinalities is not None and len(cardinalities) != flat.shape[1]):
        raise UsageError(
            f"x has shape {flat.shape}, which must match the {len(y)} labels and the cardinalities {cardinalities}."
        )
    counts = np.bincount(y)
    names = _names(counts, names)
    steps = [part for step in parse(spec) for part in _parts(step)]
    result = Resampled(np.arange(len(y)), np.empty((0, flat.shape[1]), np.float32), y[:0], y[:0], [])
    if steps and np.count_nonzero(counts) < 2:
        result, steps = replace(result, notes=["Nothing was resampled: there is only one class."]), []
    columns = flat.shape[1] if interpolate else width(flat.shape[1], cardinalities)
    _refuse_what_cannot_work(steps, flat, counts, columns, names)

    @once
    def space(scaled: bool) -> DistanceSpace:
        return DistanceSpace(flat, cardinalities, scaled and len(shape) == 1)

    for position, step in enumerate(steps):
        from lightning_bsbs.resampling.job import Job

        rows, labels = flat, y
        if position:
            rows, labels = np.concatenate([flat[result.kept], result.x]), np.concatenate([y[result.kept], result.y])
        # SMOTENC and SMOTEN name their categories by column, so they get the columns as they are.
        scaled = type(step.sampler).__name__ not in ("SMOTENC", "SMOTEN")
        blind = interpolate or planning.by_index(step.sampler)
        job = Job(step, rows, labels, None if blind else space(scaled), names, (seed + position) % 2**32)
        slow = cache and planning.is_known(step.sampler) and job.seconds(columns) > 0.05 + 3e-8 * rows.nbytes
        outcome = _remembered(job) if slow else job.run()
        result = _compose(result, outcome) if position else outcome
    return replace(result, x=result.x.reshape(len(result.y), *shape))


def _parts(step: Step) -> list[Step]:
    """SMOTEENN and SMOTETomek as the chains that they are, so that each half is adapted and its rows are traced."""
    whole = step.sampler
    if type(whole).__name__ not in ("SMOTEENN", "SMOTETomek") or not planning.is_known(whole):
        return [step]
    from imblearn.over_sampling import SMOTE
    from imblearn.under_sampling import EditedNearestNeighbours, TomekLinks

    smote = whole.smote or SMOTE(sampling_strategy=whole.sampling_strategy, random_state=whole.random_state)
    if hasattr(whole, "enn"):
        name, cleaner = "ENN", whole.enn or EditedNearestNeighbours(sampling_strategy="all", n_jobs=whole.n_jobs)
    else:
        name, cleaner = "Tomek", whole.tomek or TomekLinks(sampling_strategy="all", n_jobs=whole.n_jobs)
    return [Step(f"SMOTE in {step.name}", smote, step.ratio), Step(f"{name} in {step.name}", cleaner)]


def _refuse_what_cannot_work(
    steps: list[Step], x: np.ndarray, counts: np.ndarray, width: int, names: list[str]
) -> None:
    if reader := next((step for step in steps if not planning.by_index(step.sampler)), None):
        if not x.shape[1]:
            raise UsageError(
                f"{reader.name} needs every row in memory as numbers, but this data is read lazily. "
                "Use ROS or RUS, which work by index, or class weights."
            )
        require_finite(x, reader.name)
    for step, seconds, memory in _costs(steps, counts, width, names):
        planning.refuse_if_too_big(step, seconds, memory)


def _costs(steps: list[Step], counts: np.ndarray, width: int, names: list[str]) -> Iterator[tuple[Step, float, float]]:
    """Each step of a chain, with its seconds and its bytes."""
    for step in steps:
        sizes, _ = planning.goals(step, counts, names)
        sizes = counts if sizes is None else sizes
        yield step, *planning.cost(step.sampler, counts, sizes, width)
        counts = sizes


def _names(counts: np.ndarray, names: Sequence[object] | None) -> list[str]:
    return [str(name) for name in (range(len(counts)) if names is None else names)]


def _compose(first: Resampled, then: Resampled) -> Resampled:
    """Restate `then`, which indexes the output of `first`, in terms of the original rows."""
    origin = np.concatenate([first.kept, first.source])
    real = then.kept < len(first.kept)
    carried = then.kept[~real] - len(first.kept)
    return Resampled(
        kept=first.kept[then.kept[real]],
        x=np.concatenate([first.x[carried], then.x]),
        y=np.concatenate([first.y[carried], then.y]),
        source=np.concatenate([first.source[carried], origin[then.source]]),
        notes=first.notes + then.notes,
    )


def _remembered(job: Job) -> Resampled:
    """The job's result from the disk cache, or else from running it."""
    import joblib

    libraries = ["numpy", "scipy", "sklearn", "imblearn"] + ["torch"] * hasattr(job.sampler, "steps")
    versions = [import_module(name).__version__ for name in libraries]
    code = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
    try:
        digest = joblib.hash((job, versions, code), "sha1")
    except Exception:  # a setting that cannot be pickled has no content to look up
        return job.run()
    arrays = remember(digest, lambda: {name: np.asarray(value) for name, value in vars(job.run()).items()})
    return Resampled(arrays["kept"], arrays["x"], arrays["y"], arrays["source"], arrays["notes"].tolist())
