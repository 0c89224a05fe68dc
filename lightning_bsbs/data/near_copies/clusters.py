"""Finding clusters: sets of vectors that lie close together, and apart from all others."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

NEIGHBOURS = 16
APART, FAR_APART = 0.85, 0.6
"""A cluster's longest link is at most such a share of its distance to anything else."""
FEW, CLOSE, TIGHT = 12, 0.7, 0.4
"""As a share of the usual distance, a cluster of `FEW` has `CLOSE` links, and a larger one `TIGHT` ones."""
ALL_PAIRS, CELL, ROUNDS = 8192, 256, 4
"""Of more vectors than `ALL_PAIRS`, only those that share a cell in some round are compared."""


def clusters(vectors: np.ndarray, most: int, apart: float = APART) -> np.ndarray:
    """For each vector, the index of one in its cluster, or else its own. No cluster has over `most` vectors.

    The clusters are the largest ones of single linkage that are both tight and apart. Distances are those between
    directions from the mean, so they grow where all vectors are alike. A continuum has no gap, and is no cluster.
    """
    count = len(vectors)
    found = np.arange(count)
    if count < 3:
        return found
    points = torch.nn.functional.normalize(torch.from_numpy(vectors - vectors.mean(0, np.float32)).float())
    usual = float(torch.pdist(points[:: 1 + count // 500]).median())
    owner, members, longest = list(range(count)), {row: [row] for row in range(count)}, [0.0] * count

    def close(cluster: int, gap: float) -> None:
        rows, link = members[cluster], longest[cluster]
        if 1 < len(rows) <= most and link <= min(apart * gap, usual * (CLOSE if len(rows) <= FEW else TIGHT)):
            found[rows] = min(rows)

    for length, one, other in _spanning_tree(points):
        small, large = sorted((owner[one], owner[other]), key=lambda cluster: len(members[cluster]))
        close(small, length)
        close(large, length)
        for row in members[small]:
            owner[row] = large
        members[large] += members.pop(small)
        longest[large] = length
    for cluster in members:
        close(cluster, usual)
    return found


def _spanning_tree(points: Tensor) -> Iterator[tuple[float, int, int]]:
    """The lengths and ends of the links that span the graph of nearest neighbours, shortest first."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import minimum_spanning_tree

    lengths, one, other = (torch.cat(parts).numpy() for parts in zip(*_neighbours(points), strict=True))
    once = np.unique(one * len(points) + other, return_index=True)[1]
    graph = coo_array((lengths[once], (one[once], other[once])), (len(points),) * 2)
    tree = minimum_spanning_tree(graph).tocoo()
    return iter(sorted(zip(tree.data.tolist(), tree.row.tolist(), tree.col.tolist(), strict=True)))


def _neighbours(points: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """The lengths and ends of the links from each unit vector to its nearest ones, batch by batch."""
    for cell in _cells(points):
        own = points[cell]
        for rows in cell.split(1 + 2**24 // len(cell)):
            cosines, nearest = (points[rows] @ own.T).topk(min(len(cell), 1 + NEIGHBOURS))
            lengths = (2 - 2 * cosines).clamp(min=1e-5).sqrt()  # a length of 0 would be no link
            yield lengths.flatten(), rows.repeat_interleave(nearest.shape[1]), cell[nearest.flatten()]


def _cells(points: Tensor) -> Iterator[Tensor]:
    """Sets of rows to compare: all at once, or in each round those nearest to the same one of some random centres."""
    if len(points) <= ALL_PAIRS:
        yield torch.arange(len(points))
        return
    rng = np.random.default_rng(0)
    for _ in range(ROUNDS):
        centres = points[rng.choice(len(points), min(1024, len(points) // CELL), replace=False)]
        nearest = torch.cat([(batch @ centres.T).argmax(1) for batch in points.split(8192)])
        yield from nearest.argsort(stable=True).split(nearest.unique(return_counts=True)[1].tolist())
