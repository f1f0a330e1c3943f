"""What the reader needs to know about one family of tables."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from ids_daemon.training.tables.text import name_key

LABEL_NAMES = ("attack_cat", "label", "labels", "class", "attack", "attack_type", "attack_name", "outcome", "target")
IDENTIFIERS = ("id", "index", "unnamed: 0", "start_time", "src_ip", "src_port", "dest_ip", "dest_port", "proto")


@dataclass(frozen=True)
class Layout:
    feature_set: str
    columns: Sequence[str]
    """Only these can become features."""
    categorical: Sequence[str] = ()
    ignored: Sequence[str] = ()
    """Identifiers, and columns that give the label away."""
    names_for_row: Callable[[list[str]], list[str] | None] = lambda cells: None
    """The column names, if these cells are a row of a file without a header."""
    key: Callable[[str], str] = name_key
    """Gives the same text for all spellings of a column's name."""
    differing: Callable[[list[str]], Mapping[str, str]] = lambda header: {}
    """For a header, the columns that do not mean what the sensor's do, each with the name that it gets instead."""
    classes: Mapping[str, str] = field(default_factory=dict)
    """The class of a label, where it is not the label itself."""

    def places(self, header: list[str]) -> dict[str, int]:
        """Where each of its columns first is in `header`."""
        spellings = {key(name): name for name in self.columns for key in (self.key, name_key)}
        found: dict[str, int] = {}
        for place, cell in enumerate(header):
            if name := spellings.get(name_key(cell)) or spellings.get(self.key(cell)):
                found.setdefault(name, place)
        return {name: found[name] for name in self.columns if name in found}

    def strangers(self, header: list[str]) -> list[str]:
        """The names in `header` that it knows nothing about."""
        names = (*self.columns, *self.ignored, *IDENTIFIERS, *LABEL_NAMES, "")
        known = {key(name) for name in names for key in (self.key, name_key)}
        return [cell for cell in header if name_key(cell) not in known and self.key(cell) not in known]


def label_place(header: list[str]) -> int | None:
    keys = [name_key(cell) for cell in header]
    return next((keys.index(name_key(name)) for name in LABEL_NAMES if name_key(name) in keys), None)
