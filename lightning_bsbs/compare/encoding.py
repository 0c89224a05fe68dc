"""How texts and images are encoded in a comparison. The caller settles it, so that no worker's device or cache does."""

from dataclasses import dataclass, field
from typing import Any, Self

from lightning_bsbs import specs
from lightning_bsbs.compare.grid import Options
from lightning_bsbs.data.prepared import Prepared
from lightning_bsbs.data.schema import Schema
from lightning_bsbs.errors import UsageError
from lightning_bsbs.inputs.encoder import Encoder
from lightning_bsbs.inputs.needs import ALL_ROWS, Appetite
from lightning_bsbs.inputs.photos import Photos
from lightning_bsbs.nets import Network
from lightning_bsbs.training.datamodule import ImbalancedDataModule


@dataclass(frozen=True)
class Encoding:
    """The choices that every cell of one network follows."""

    digests: dict[str, str] = field(default_factory=dict)
    """The name of each pretrained encoder, with the digest of its files."""
    text: list[str] = field(default_factory=list)
    """The columns that a pretrained encoder reads as text."""
    image_size: int | None = None

    @classmethod
    def of(cls, encoder: Encoder) -> Self:
        vectors = encoder.pretrained
        return cls(
            {one.backbone.name: one.backbone.digest for one in vectors},
            [one.name for one in vectors if not isinstance(one, Photos)],
            next((one.side for one in vectors if isinstance(one, Photos)), None),
        )


class CellData(ImbalancedDataModule):
    """A cell's data module, which encodes as the comparison settled."""

    def __init__(self, settled: Encoding, options: Options) -> None:
        pinned: dict[str, Any] = {
            "text": [*specs.as_list(options.get("text")), *settled.text] or None,
            "image_size": settled.image_size or options.get("image_size"),
        }
        super().__init__(**options | pinned)
        self.settled = settled

    def prepare(
        self,
        network: Network | None = None,
        folds: int = 1,
        earlier: Schema | None = None,
        encoders: tuple[str, ...] = (),
        effort: str = "normal",
        appetite: Appetite = ALL_ROWS,
    ) -> Prepared:
        """Split and encode with the settled encoders alone: at effort fast, text gets none that is not named."""
        prepared = super().prepare(network, folds, earlier, tuple(self.settled.digests) or encoders, "fast", appetite)
        for name, digest in Encoding.of(prepared.schema.encoder).digests.items():
            if digest != self.settled.digests.get(name):
                raise UsageError(
                    f"A worker has other files for the encoder {name} than the machine that runs the comparison. "
                    "Give both the same folder, or the same revision in the Hugging Face cache."
                )
        return prepared
