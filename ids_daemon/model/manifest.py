"""What a model file says about itself."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from ids_daemon.model.classes import ClassSpec

FORMAT_VERSION = 1
MAX_CLASSES = 256
MAX_INPUTS = 4096


class SourceFile(Struct, frozen=True):
    """A file that a model learned from. The name has no folder, so that models do not depend on the machine."""

    name: str
    sha256: str
    rows: int = 0


class TrainingData(Struct, frozen=True):
    files: list[SourceFile] = []
    rows_by_class: dict[str, int] = {}
    notes: dict[str, int] = {}
    """How many rows were skipped or repaired, by reason."""


class Card(Struct, frozen=True):
    """What a person should know before trusting a model."""

    summary: str = ""
    credit: str = ""
    cannot_see: str = ""


class Manifest(Struct, frozen=True, kw_only=True):
    format_version: int = FORMAT_VERSION
    name: str = ""
    method: str = ""
    feature_set: str
    columns: list[str]
    classes: Annotated[list[ClassSpec], Meta(min_length=2, max_length=MAX_CLASSES)]
    """The first is always NORMAL."""
    training_data: TrainingData = TrainingData()
    settings: dict[str, Any] = {}
    seed: int = 0
    scores: dict[str, dict[str, Any]] = {}
    """Figures by name, under what they were measured on."""
    card: Card = Card()

    @property
    def class_names(self) -> list[str]:
        return [spec.name for spec in self.classes]
