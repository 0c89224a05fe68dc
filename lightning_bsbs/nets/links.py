"""What a network's logits mean: one class of several, or a yes or a no for each label."""

from torch import Tensor


class Softmax:
    """The link for one class a row."""

    def classes(self, outputs: int) -> int:
        """The number of classes that the rows fall into, for a network with so many outputs."""
        return outputs

    def scale_shape(self, outputs: int) -> tuple[int, ...]:
        """The shape of the calibration's temperature."""
        return ()

    def prior(self, counts: Tensor) -> Tensor:
        """The logits of a model that knows only the target's `label_counts`."""
        return (counts.clamp(min=1) / counts.sum()).log()

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.softmax(-1)

    def pooled(self, logits: Tensor, log_weights: Tensor) -> Tensor:
        """The logits of several members together, which lie along the first axis."""
        return (logits.log_softmax(-1) + log_weights).logsumexp(0)


class Sigmoid(Softmax):
    """The link for several labels a row. A row's class is its rarest label, and rows without any are one more."""

    def classes(self, outputs: int) -> int:
        return outputs + 1

    def scale_shape(self, outputs: int) -> tuple[int, ...]:
        return (outputs,)

    def prior(self, counts: Tensor) -> Tensor:
        return counts.clamp(min=1).log().diff()[:, 0]

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def pooled(self, logits: Tensor, log_weights: Tensor) -> Tensor:
        return (logits * log_weights.exp()).mean(0)


LINKS = {"softmax": Softmax(), "sigmoid": Sigmoid()}
