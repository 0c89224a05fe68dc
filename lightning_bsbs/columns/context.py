"""What a column may know while it is fitted."""

from dataclasses import dataclass
from functools import cached_property

from lightning_bsbs.columns.needs import Needs
from lightning_bsbs.errors import UsageError
from lightning_bsbs.read.layout import find_column
from lightning_bsbs.read.options import DataOptions, columns_in
from lightning_bsbs.read.reading import Reading
from lightning_bsbs.read.table import Table


@dataclass(frozen=True)
class FitContext:
    """The training rows, what the user said of them, and what the model needs."""

    table: Table
    options: DataOptions
    needs: Needs

    @property
    def reading(self) -> Reading:
        return self.options.reading

    @property
    def time_column(self) -> str | None:
        """The column that dates the rows. A network of a fixed width gets no features from that role."""
        return self.table.time_column if self.needs.is_flexible or self.needs.plain else None

    @property
    def id_columns(self) -> tuple[str, ...]:
        return self.table.id_columns if self.needs.is_flexible else ()

    @cached_property
    def dropped(self) -> set[str]:
        """The columns to leave out: those in --data.drop, and the named time under a network of a fixed width."""
        untimed = "time" in self.options.roles and not self.needs.is_flexible and self.table.time_column
        return self._named("drop") | set(self.table.no_features) | ({untimed} if untimed else set())

    @cached_property
    def categorical(self) -> set[str]:
        """The columns in --data.categorical, and the entities, whose numbers are names."""
        return self._named("categorical") | self._named("entity") - self.dropped

    @cached_property
    def text(self) -> set[str]:
        """The columns in --data.text."""
        return self._named("text")

    @cached_property
    def declared(self) -> set[str]:
        """The columns whose kind the user has named."""
        return self.dropped | self.categorical | self.text

    def check_names(self) -> None:
        """Refuse a name in the options that is no column's, or that stands for two kinds."""
        for name in self.declared & self.text & self.categorical:
            raise UsageError(f"Column {name!r} is named in both --data.text and --data.categorical. Keep one.")

    def _named(self, option: str) -> set[str]:
        frame = self.table.without_images
        names = columns_in(frame, getattr(self.options, option))
        return {find_column(frame, name, f"--data.{option}") for name in names}
