"""Made-up rows that have each column's usual values. New rows are compared with them, and explained against them."""

import numpy as np

from lightning_bsbs.data.parts import Part
from lightning_bsbs.inputs.encoder import Encoder
from lightning_bsbs.inputs.raw import RawEncoder, table_of
from lightning_bsbs.inputs.rows import TensorRows

MOST_ROWS, MOST_CELLS = 1000, 2**19


def usual_rows(part: Part, encoder: Encoder) -> np.ndarray:
    """Each column is drawn by itself, and a text or image is their mean, so no real row can be read from them."""
    encoder = encoder.frozen if isinstance(encoder, RawEncoder) else encoder
    rows, sources = table_of(part.rows), encoder.sources
    if not (sources and isinstance(rows, TensorRows)):
        return np.zeros((0, 0), np.float32)
    rng = np.random.default_rng(0)
    size = int(np.clip(MOST_CELLS // rows.x.shape[1], 32, MOST_ROWS))
    usual = rows.x[part.order[part.truth().drawn(size, rng)]].astype(np.float32)
    for places in sources.values():
        usual[:, places] = rng.permutation(usual[:, places])
    width = sum(block.width for block in encoder.blocks)
    usual[:, :width] = usual[:, :width].mean(0)
    return usual
