"""Made-up rows that have each column's usual values. New rows are compared with them, and explained against them."""

import numpy as np

from lightning_bsbs.data.rows import Rows

MOST_ROWS, MOST_CELLS = 1000, 2**19


def usual_rows(part: Rows) -> np.ndarray:
    """Made-up rows of usual values. Columns are drawn apart, and texts and images averaged, so no real row shows."""
    sources, width = part.encoder.sources, part.encoder.dense_width
    if not sources:
        return np.zeros((0, 0), np.float32)
    rng = np.random.default_rng(0)
    size = int(np.clip(MOST_CELLS // part.matrix.shape[1], 32, MOST_ROWS))
    size = min(size, len(part.order)) if width else size  # drift tells by their number how certain the mean is
    usual = part.matrix[part.order[part.truth().drawn(size, rng)]].astype(np.float32)
    for places in sources.values():
        usual[:, places] = rng.permutation(usual[:, places])
    usual[:, :width] = usual[:, :width].mean(0)
    return usual
