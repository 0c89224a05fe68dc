"""How texts and images are encoded in a comparison. The caller settles it, so that no worker's device or cache does."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

from lightning_bsbs import specs
from lightning_bsbs.columns.encoder import Encoder
from lightning_bsbs.columns.kinds.photo import Photo
from lightning_bsbs.columns.needs import Needs
from lightning_bsbs.compare.grid import Options
from lightning_bsbs.data.fitted import FittedData
from lightning_bsbs.data.prepared import Prepared
from lightning_bsbs.errors import UsageError
from lightning_bsbs.training.datamodule import ImbalancedDataModule


@dataclass(frozen=True)
class EncoderChoices:
    """The pretrained encoders, text columns and image size that every cell of one network must use."""

    digests: dict[str, str] = field(default_factory=dict)
    """The name of each pretrained encoder, with the digest of its files."""
    text: list[str] = field(default_factory=list)
    """The columns that a pretrained encoder reads as text."""
    image_size: int | None = None

    @classmethod
    def of(cls, encoder: Encoder) -> Self:
        """The choices that a fitted encoder made."""
        embeddings = encoder.embeddings
        return cls(
            {one.backbone.name: one.backbone.digest for one in embeddings},
            [one.name for one in embeddings if not isinstance(one, Photo)],
            next((one.side for one in embeddings if isinstance(one, Photo)), None),
        )


class CellData(ImbalancedDataModule):
    """A cell's data module, which encodes as the comparison settled."""

    def __init__(self, settled: EncoderChoices, options: Options) -> None:
        pinned: dict[str, Any] = {
            "text": [*specs.as_list(options.get("text")), *settled.text] or None,
            "image_size": settled.image_size or options.get("image_size"),
        }
        super().__init__(**options | pinned)
        self.settled = settled

    def prepare(self, needs: Needs | None = None, earlier: FittedData | None = None) -> Prepared:
        """Split and encode with the settled encoders alone: at effort fast, text gets none that is not named."""
        needs = needs or Needs()
        needs = replace(needs, encoders=tuple(self.settled.digests) or needs.encoders, effort="fast")
        prepared = super().prepare(needs, earlier)
        for name, digest in EncoderChoices.of(prepared.fitted.encoder).digests.items():
            if digest != self.settled.digests.get(name):
                raise UsageError(
                    f"A worker has other files for the encoder {name} than the machine that runs the comparison. "
                    "Give both the same folder, or the same revision in the Hugging Face cache."
                )
        return prepared
