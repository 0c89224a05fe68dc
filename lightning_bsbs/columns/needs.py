"""What a model needs of its rows, and which encoders that calls for."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from lightning_bsbs.errors import NoEffect, UsageError
from lightning_bsbs.nets import Network
from lightning_bsbs.nets.base import UserModule
from lightning_bsbs.pretrained import Backbone, fetch

NONE = "none"


@dataclass(frozen=True)
class Needs:
    """What the model that is about to train asks of the data."""

    network: Network | None = None
    """The network's settings, or None under a user's own LightningModule."""
    encoders: tuple[str, ...] = ()
    """The pretrained encoders that the user named."""
    effort: str = "normal"
    say: Callable[[str], None] = print
    folds: int = 1
    """How many folds its members can cross-fit. 0 where nothing validates."""
    all_rows_for: str | None = "A module of your own"
    """What needs all the rows of a long table in memory, if anything does."""
    rests: bool = False
    """Whether easy rows of a long table's commonest class may be left out, with the others standing for them."""
    plain: bool = False
    """Whether the rows are for a quick trial with trees, which reads no text."""

    @property
    def reads_photos(self) -> bool:
        """Whether images go through a pretrained encoder, rather than to the network as pixels."""
        return self.names_encoders or (self.reads_codes and not self.refuses_encoders)

    @property
    def reads_codes(self) -> bool:
        """Whether the network takes categories as codes, rather than as one-hot columns."""
        return self.network is not None and self.network.reads_codes

    @property
    def is_flexible(self) -> bool:
        """Whether the network is built for whatever width the rows turn out to have."""
        return self.names_encoders or not isinstance(self.network, UserModule | None)

    @property
    def refuses_encoders(self) -> bool:
        return NONE in map(str.casefold, self.encoders)

    @property
    def names_encoders(self) -> bool:
        return bool(self.encoders) and not self.refuses_encoders

    def named_for(self, tower: str) -> Backbone | None:
        """The named encoder for "text" or "vision". One that reads both gives way to one that reads only that."""
        able = [one for one in self.named if (one.tokenizer if tower == "text" else one.pixels)]
        for one in () if able else self.named:
            if f"{tower}_config" in one.config:
                lacking = "tokenizer" if tower == "text" else "preprocessor_config.json or processor_config.json"
                raise UsageError(
                    f"--model.encoder {one.name} has no {lacking}. Save its processor beside it, or name a second "
                    f"encoder for the {'text' if tower == 'text' else 'images'}."
                )
        return min(able, key=lambda one: bool(one.tokenizer and one.pixels), default=None)

    def refuse_text_encoders(self) -> None:
        """Stop at a named encoder that reads text alone. This is for data that has no text."""
        for one in self.named:
            if not (one.pixels or "vision_config" in one.config):
                raise NoEffect(f"--model.encoder {one.name}", "here: it reads text alone, and no column is text")

    def default(self, name: str, data: str) -> Backbone:
        """The default encoder `name` for "text" or "images", which no named encoder reads."""
        if name not in self._defaults:
            if self.named:
                self.say(f"No encoder in --model.encoder reads {data}. The default for that is {name}.")
            self._defaults[name] = fetch(name, self.say)
        return self._defaults[name]

    @cached_property
    def _defaults(self) -> dict[str, Backbone]:
        """The default encoders that have been fetched. The search for near copies asks before the fit does."""
        return {}

    @cached_property
    def named(self) -> list[Backbone]:
        return [fetch(name, self.say) for name in self.encoders] if self.names_encoders else []
