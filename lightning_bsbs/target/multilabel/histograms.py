"""Each label's held-out logits as a histogram, which is all that calibration and thresholds need of the rows."""

from typing import NamedTuple

import numpy as np

from lightning_bsbs.target.truth import Truth

LOWEST, WIDTH, BINS = -12.0, 0.08, 400
EDGES = LOWEST + WIDTH * np.arange(BINS + 1)
"""The bins' edges, as distances of a logit from the log odds of its label's share."""
CENTRES = EDGES[:-1] + WIDTH / 2
LABELS_AT_ONCE = 16


class Histograms(NamedTuple):
    """The rows in each bin of each label. With a further first axis, each fold has its own."""

    absent: np.ndarray
    """The weight of the rows without the label, `[labels, bins]`."""
    present: np.ndarray
    """The weight of the rows with the label, `[labels, bins]`."""
    positives: np.ndarray
    """The number of rows with each label."""

    @classmethod
    def by_fold(cls, logits: np.ndarray, anchor: np.ndarray, truth: Truth, folds: np.ndarray) -> Histograms:
        """The histograms of each fold's `[rows, labels]` logits, around the log odds `anchor`."""
        assert truth.indicators is not None
        count, labels = int(folds.max()) + 1, logits.shape[1]
        sums, positives = np.empty((3, count, labels, BINS), np.float32), np.empty((count, labels), np.float32)
        for low in range(0, labels, LABELS_AT_ONCE):
            some = slice(low, low + LABELS_AT_ONCE)
            answers, width = truth.indicators[:, some], len(anchor[some])
            bins = ((logits[:, some] - (anchor[some] + LOWEST)) / WIDTH).clip(0, BINS - 1).astype(np.intp)
            lines = ((answers.astype(np.intp) + 1) * count + folds[:, None]) * width + np.arange(width)
            found = np.bincount((lines * BINS + bins).ravel(), truth.weights.repeat(width), 3 * count * width * BINS)
            sums[:, :, some] = found.reshape(3, count, width, BINS)
            positives[:, some] = np.bincount(lines.ravel(), minlength=3 * count * width).reshape(3, count, width)[2]
        return cls(sums[1].copy(), sums[2].copy(), positives)

    def summed(self, without: int | None = None) -> Histograms:
        """The histograms of all folds together, or of all but one."""
        kept = np.arange(len(self.positives)) != without
        return Histograms._make(own[kept].sum(0, dtype=float) for own in self)

    def in_rows(self) -> Histograms:
        """The histograms on a scale where a label's average row weighs 1, since the evidence lies in those rows."""
        weights = self.present.sum(1)
        usual = weights.sum() / self.positives.sum() if weights.any() else 1
        unit = np.where(weights > 0, weights / self.positives.clip(1), usual)[:, None]
        return Histograms(self.absent / unit, self.present / unit, self.positives)


def from_top(weights: np.ndarray) -> np.ndarray:
    """The weight above each of the `EDGES`, from that in each bin."""
    return np.concatenate([weights[..., ::-1].cumsum(-1)[..., ::-1], np.zeros((*weights.shape[:-1], 1))], -1)
