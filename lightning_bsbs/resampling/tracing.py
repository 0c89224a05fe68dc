"""The real row behind each synthetic one.

imbalanced-learn does not report it, and searching for it would double SMOTE's time. So we watch the sampler work, and
search only if what we saw does not account for its output.
"""

from typing import Any

import numpy as np
from imblearn.over_sampling import ADASYN
from sklearn.neighbors import NearestNeighbors

from lightning_bsbs.resampling.internals import watch_starts
from lightning_bsbs.resampling.rows import find, nearest


def oversample(sampler: Any, z: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows that the sampler adds, and the index of each one's source. SMOTE variants must grow one class only."""
    label, goal = next(iter(sampler.sampling_strategy.items()))
    class_rows = np.flatnonzero(y == label)
    watched = watch_starts(sampler)
    if watch_adasyn := isinstance(sampler, ADASYN) and isinstance(sampler.n_neighbors, int):
        sampler.set_params(n_neighbors=_FirstSearch(n_neighbors=sampler.n_neighbors + 1))

    new = sampler.fit_resample(z, y)[0][len(z) :].astype(np.float32, copy=False)

    if hasattr(sampler, "sample_indices_"):
        return new, sampler.sample_indices_[len(z) :]
    starts = [
        class_rows[rows if len(pool) == len(class_rows) else find(pool, z[class_rows])[rows]]
        for pool, rows in watched
        if isinstance(pool, np.ndarray)
    ]
    if watch_adasyn:  # its rows come in the order of their sources, in proportion to each one's foreign neighbours
        foreign = (y[sampler.nn_.found_[:, 1:]] != label).mean(axis=1)
        starts = [np.repeat(class_rows, np.rint(foreign / foreign.sum() * (goal - len(class_rows))).astype(int))]
    source = np.concatenate([class_rows[:0], *starts])
    return new, source if len(source) == len(new) else class_rows[nearest(new, z[class_rows])]


def nearest_in_cluster(clusterer: Any, centroids: np.ndarray, z: np.ndarray) -> np.ndarray:
    """For each centroid, the nearest row of its own cluster."""
    source = np.full(len(centroids), -1)
    if (cluster := getattr(clusterer, "labels_", None)) is not None:
        offset = z - centroids[cluster]
        order = np.argsort(np.einsum("ij,ij->i", offset, offset), kind="stable")
        occupied, first = np.unique(cluster[order], return_index=True)
        source[occupied] = order[first]
    source[source < 0] = nearest(centroids[source < 0], z)
    return source


class _FirstSearch(NearestNeighbors):
    """Keeps the answer to its first query."""

    def kneighbors(self, *args: Any, **kwargs: Any) -> Any:
        found = super().kneighbors(*args, **kwargs)
        self.found_: Any = getattr(self, "found_", found)
        return found
