"""scikit-learn's nearest neighbours within one table, several times as fast.

Each distance is computed once for both its rows, and in single precision. Wherever rounding or a tie could then change
the answer, scikit-learn is asked.
"""

import joblib
import numpy as np
from sklearn.neighbors import NearestNeighbors

TILE = 1024
ROWS_A_THREAD = 1024
"""The fewest rows for each thread in a query. With fewer, scikit-learn splits its work and breaks ties otherwise."""
ROUNDING = 4e-6
"""A bound on the error of a squared distance, as a share of it and the row's squared length together."""


class Neighbours:
    """The `most` nearest rows of each row of `z`, itself among them. They also answer for what is left of the table."""

    def __init__(self, z: np.ndarray, most: int) -> None:
        self.z, order = z, np.random.default_rng(0).permutation(len(z))  # in a sorted table, every tile would be nearer
        centred = z[order] - z.mean(0, np.float64).astype(np.float32)
        squares, back = np.einsum("ij,ij->i", centred, centred), order.argsort()
        nearest, distances = _search(centred, squares, most)
        self.nearest, self.distances, self.squares = order[nearest[back]], distances[back], squares[back]

    def of(self, rows: np.ndarray, pool: np.ndarray, count: int) -> np.ndarray:
        """The `count` rows of the `pool` that are nearest to each of the `rows`: the nearest, then the rest."""
        inside = np.isin(self.nearest[rows], pool, kind="table")
        places = np.argsort(~inside, axis=1, kind="stable")[:, : count + 1]
        found, distances = self.nearest[rows[:, None], places[:, :count]], self.distances[rows[:, None], places]
        clear = np.diff(distances) > 2 * ROUNDING * (self.squares[rows, None] + distances[:, 1:])
        sure = clear[:, 0] & clear[:, -1] & (inside.sum(1) > count)
        if not sure.all():
            asked = np.argsort(sure, kind="stable")[
                : max(np.count_nonzero(~sure), 1 + ROWS_A_THREAD * joblib.cpu_count())
            ]
            search = NearestNeighbors(n_neighbors=count).fit(self.z[pool])
            found[asked] = pool[search.kneighbors(self.z[rows[asked]], return_distance=False)]
        return found


def _search(z: np.ndarray, squares: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's nearest rows and their squared distances, in rising order."""
    ones = np.ones_like(squares)
    left, right = np.column_stack([z, squares, ones]), np.column_stack([-2 * z, ones, squares])
    nearest, distances = np.empty((len(z), most), np.int64), np.empty((len(z), most), np.float32)

    def offer(rows: np.ndarray, others: np.ndarray, offered: np.ndarray) -> None:
        own = np.unique(rows)
        rows, offered = np.append(own.repeat(most), rows), np.append(distances[own], offered)
        order = np.lexsort((offered, rows))
        best = order[np.searchsorted(rows[order], own)[:, None] + np.arange(most)]
        nearest[own], distances[own] = np.append(nearest[own], others)[best], offered[best]

    blocks = [
        slice(own[0], own[-1] + 1) for own in np.array_split(np.arange(len(z)), max(1, len(z) // max(TILE, most)))
    ]
    for block in blocks:
        tile = left[block] @ right[block].T
        first = tile.argpartition(range(most), axis=1)[:, :most]
        nearest[block], distances[block] = block.start + first, np.take_along_axis(tile, first, 1)
    for place, down in enumerate(blocks):
        for across in blocks[:place]:
            tile = left[down] @ right[across].T
            i, j = np.divmod(np.flatnonzero(tile < distances[down, -1:].copy()), tile.shape[1])
            offer(down.start + i, across.start + j, tile[i, j])
            i, j = np.divmod(np.flatnonzero(tile < distances[across, -1].copy()), tile.shape[1])
            offer(across.start + j, down.start + i, tile[i, j])
    return nearest, distances
