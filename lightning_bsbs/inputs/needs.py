"""What a model needs of its rows, and which encoders that calls for."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from lightning_bsbs.nets import Network
from lightning_bsbs.nets.base import Given
from lightning_bsbs.pretrained import Backbone, fetch

NONE = "none"


@dataclass(frozen=True)
class Appetite:
    """How much a model needs of a long table."""

    all_for: str | None = "A module of your own"
    """What needs all its rows in memory, if anything does."""
    rests: bool = False
    """Whether the easy rows of the commonest class may rest."""


ALL_ROWS = Appetite()


@dataclass(frozen=True)
class Needs:
    network: Network | None = None
    """None under a user's own module."""
    encoders: tuple[str, ...] = ()
    """Those that the user named."""
    effort: str = "normal"
    say: Callable[[str], None] = print
    rests: bool = False

    @property
    def reads_codes(self) -> bool:
        return self.network is not None and self.network.reads_codes

    @property
    def is_flexible(self) -> bool:
        """Whether the network is built for whatever width the rows turn out to have."""
        return self.names_encoders or not isinstance(self.network, Given | None)

    @property
    def refuses_encoders(self) -> bool:
        return NONE in map(str.casefold, self.encoders)

    @property
    def names_encoders(self) -> bool:
        return bool(self.encoders) and not self.refuses_encoders

    @cached_property
    def named(self) -> list[Backbone]:
        return [fetch(name, self.say) for name in self.encoders] if self.names_encoders else []
