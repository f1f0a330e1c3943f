"""Telling which family a table belongs to, from its first lines."""

from pathlib import Path

from ids_daemon.features.sets import FEATURE_SETS
from ids_daemon.training.tables import cic, kdd, kyoto, unsw
from ids_daemon.training.tables.layout import Layout
from ids_daemon.training.tables.text import TextTable, UnknownTable

EXPECTED = (
    "a table of a known layout: KDD'99, NSL-KDD, Kyoto 2006+, UNSW-NB15, CICFlowMeter, "
    "or the output of `ids-daemon flows` with a label column"
)
_FEWEST_COLUMNS = 5

_PUBLIC = {layout.feature_set: layout for layout in (kdd.LAYOUT, kyoto.LAYOUT, unsw.LAYOUT, cic.LAYOUT)}
_LAYOUTS = [
    *_PUBLIC.values(),
    *(
        Layout(name, own.columns.names, [feature.name for feature in own.columns.features if feature.categories])
        for name, own in FEATURE_SETS.items()
        if name not in _PUBLIC
    ),
]


def layout_of(header: list[str]) -> Layout | None:
    """The layout that knows most of these columns; of two that know as many, the one with fewer to spare."""
    if len(header) < _FEWEST_COLUMNS:
        return None
    best = max(_LAYOUTS, key=lambda layout: (len(layout.places(header)), -len(layout.columns)))
    return best if len(best.places(header)) >= _FEWEST_COLUMNS else None


def is_parquet(path: Path) -> bool:
    with path.open("rb") as stream:
        return stream.read(4) == b"PAR1"


def open_text_table(path: Path) -> TextTable:
    return TextTable(path, lambda cells: layout_of(cells) is not None, EXPECTED, _names_for_row)


def is_feature_table(path: Path) -> bool:
    try:
        return is_parquet(path) or bool(open_text_table(path))
    except UnknownTable:
        return False


def _names_for_row(cells: list[str]) -> list[str] | None:
    return next((names for layout in _LAYOUTS if (names := layout.names_for_row(cells))), None)
